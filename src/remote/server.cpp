#include "remote/server.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <system_error>

#include "artifact/plan.hpp"
#include "base/arithmetic.hpp"
#include "base/interruption.hpp"
#include "remote/block_store.hpp"
#include "remote/frames.hpp"
#include "runtime/clock.hpp"
#include "target/host.hpp"

namespace strop::remote {
namespace {

using Clock = std::chrono::steady_clock;

DeviceFacts facts_of(const runtime::Device& device) {
  return {device.id,       device.name,   device.driver,     device.memory_bytes, device.default_threads,
          device.features, host_target(), device.is_unified, device.gpu};
}

std::vector<runtime::TensorView> views_of(const std::vector<Array>& arrays) {
  std::vector<runtime::TensorView> views;
  for (const auto& [dtype, shape, bytes] : arrays) {
    int64_t size = size_of(dtype);
    for (const int64_t extent : shape) size = checked_multiply(size, extent);
    if (size != std::ssize(bytes.span())) refuse(Fault::input, "an array's bytes do not fit its shape");
    views.push_back({bytes.writable(), dtype, shape});
  }
  return views;
}

Bytes borrowed(const void* data, int64_t size) {
  return {nullptr, {static_cast<const std::byte*>(data), static_cast<size_t>(size)}};
}

// Copies that lie one after another, as in a file, since kernels prefetch from one block into the next.
std::vector<Bytes> in_one_piece(std::vector<Bytes> blocks) {
  const auto room_for = [](const Bytes& block) {
    return static_cast<size_t>(round_up(std::ssize(block.span()), 64));
  };
  size_t total = 0;
  for (const Bytes& block : blocks) total += room_for(block);

  const Bytes all = Bytes::allocate(total);
  for (size_t offset = 0; Bytes& block : blocks) {
    std::ranges::copy(block.span(), all.writable() + offset);
    block = all.slice(offset, block.size());
    offset += room_for(block);
  }
  return blocks;
}

void check_pace(const timing::Pace& pace) {
  const auto is_plain = [](double number) { return std::isfinite(number) && number >= 0; };
  if (!is_plain(pace.warm_up) || !is_plain(pace.seconds) || !is_plain(pace.fps) || pace.concurrency < 1 ||
      pace.concurrency > timing::most_streams) {
    refuse(Fault::input, "a pace is out of range");
  }
}

[[noreturn]] void stop_run() { refuse(Fault::input, "the run was stopped"); }

class Server {
 public:
  explicit Server(const Conversation& client) : client_(client) {}

  std::optional<Message> answer(const Message& request) {
    if (std::holds_alternative<Stop>(request)) return std::nullopt;
    Interruptible work([&] {
      if (client_.has_spoken()) stop_run();
    });
    if (const auto* describe = std::get_if<Describe>(&request)) return reply_to(*describe);
    if (const auto* load = std::get_if<Load>(&request)) return reply_to(*load);
    if (const auto* run = std::get_if<Run>(&request)) return reply_to(*run);
    if (const auto* time = std::get_if<Time>(&request)) return reply_to(*time);
    const auto* release = std::get_if<Release>(&request);
    if (release == nullptr) throw MalformedFrame("it is no request");
    for (const Handle handle : release->handles) {
      rigs_.erase(handle);
      models_.erase(handle);
    }
    return std::nullopt;
  }

 private:
  struct HeldModel {
    std::map<Hash, Bytes> blocks;
    std::shared_ptr<const runtime::Model> model;
    std::unique_ptr<runtime::Context> context;
  };
  struct HeldRig {
    std::shared_ptr<HeldModel> model;
    std::vector<Array> inputs;
    std::vector<runtime::TensorView> views;
    std::unique_ptr<timing::Rig> rig;
  };
  struct Incomplete : std::exception {
    Lacking lacking;
  };

  [[nodiscard]] const std::shared_ptr<HeldModel>& model_of(Handle handle) const {
    const auto found = models_.find(handle);
    if (found == models_.end()) refuse(Fault::input, "the agent has no model {}", handle);
    return found->second;
  }

  static Described reply_to(const Describe& request) {
    if (request.device) return {{facts_of(runtime::find_device(*request.device))}};
    Described all{.missing = runtime::missing_backends()};
    for (const runtime::Device& device : runtime::devices()) all.devices.push_back(facts_of(device));
    return all;
  }

  [[nodiscard]] std::optional<Bytes> find_held(const Hash& hash) const {
    for (const auto& [handle, held] : models_) {
      if (const auto found = held->blocks.find(hash); found != held->blocks.end()) return found->second;
    }
    return std::nullopt;
  }

  // Throws `Incomplete` unless each is given, held for another model, or on disk.
  [[nodiscard]] std::vector<Bytes> gather_blocks(const Load& request,
                                                 const std::vector<artifact::Block>& listed) const {
    std::map<Hash, Bytes> given;
    for (const Bytes& block : request.blocks) given[hash_of(block.span())] = block;

    std::vector<Bytes> blocks;
    Incomplete incomplete;
    for (const artifact::Block& block : listed) {
      std::optional<Bytes> found = given.contains(block.hash) ? given[block.hash] : find_held(block.hash);
      if (!found && request.keeps_blocks) found = find_block(block.hash);
      if (!found) incomplete.lacking.blocks.push_back(blocks.size());
      blocks.push_back(found.value_or(Bytes()));
    }
    if (!incomplete.lacking.blocks.empty()) throw Incomplete(incomplete);

    if (request.keeps_blocks && !given.empty()) {
      for (const auto& [hash, contents] : given) keep_block(hash, contents);
      trim_blocks();
    }
    return blocks;
  }

  Message reply_to(const Load& request) {
    const Clock::time_point start = Clock::now();
    auto held = std::make_shared<HeldModel>();
    artifact::Artifact artifact;
    try {
      artifact = artifact::decode_plan(request.plan, [&](const std::vector<artifact::Block>& listed) {
        std::vector<Bytes> blocks = in_one_piece(gather_blocks(request, listed));
        for (size_t i = 0; i < listed.size(); ++i) held->blocks[listed[i].hash] = blocks[i];
        return blocks;
      });
    } catch (const Incomplete& incomplete) {
      return incomplete.lacking;
    }
    held->model = std::make_shared<const runtime::Model>(
        std::move(artifact), runtime::LoadOptions{request.device, request.threads}, request.name);
    held->context = std::make_unique<runtime::Context>(held->model);
    models_[request.model] = held;
    const runtime::Model& model = *held->model;
    return Loaded{static_cast<uint64_t>(&model.program() - model.artifact().programs.data()), model.threads(),
                  runtime::seconds_since(start)};
  }

  void report(const runtime::Observation& ended, const artifact::Launch& launch) const {
    Ended message{ended.launch, ended.seconds, {}, {ended.symbols.begin(), ended.symbols.end()}};
    for (size_t i = 0; i < ended.arguments.size(); ++i) {
      const artifact::Argument& argument = launch.arguments[i];
      message.arguments.push_back(borrowed(ended.arguments[i], argument.written ? argument.bytes : 0));
    }
    client_.say(message);
    const Message answer = client_.hear();
    if (std::holds_alternative<Stop>(answer)) stop_run();
    if (!std::holds_alternative<Resume>(answer)) throw MalformedFrame("it does not resume the run");
  }

  Ran reply_to(const Run& request) {
    runtime::Context& context = *model_of(request.model)->context;
    const runtime::Model& model = context.model();
    const std::vector<runtime::TensorView> inputs = views_of(request.inputs);
    const std::vector<Extents> shapes = model.output_shapes(inputs);
    std::vector<Bytes> memory;
    std::vector<runtime::TensorView> outputs;
    for (const artifact::Port& port : model.artifact().outputs) {
      // A launch's argument has its greatest size, and is sent whole when it is observed.
      memory.push_back(Bytes::reserve(static_cast<size_t>(largest_byte_count(port.type))));
      outputs.push_back({memory.back().writable(), port.type.dtype, shapes[outputs.size()]});
    }
    const Clock::time_point start = Clock::now();
    if (request.is_observed) {
      context.run_observed(inputs, outputs, [&](const runtime::Observation& ended) {
        report(ended, model.program().launches[ended.launch]);
      });
    } else {
      context.run(inputs, outputs);
    }
    Ran ran{{}, {context.symbols().begin(), context.symbols().end()}, runtime::seconds_since(start)};
    for (size_t output = 0; output < outputs.size(); ++output) {
      const int64_t bytes = element_count(context.result_shape(output)) * size_of(outputs[output].dtype);
      ran.outputs.push_back(memory[output].slice(0, static_cast<size_t>(bytes)));
    }
    return ran;
  }

  Message reply_to(const Time& request) {
    if (request.inputs) {
      auto held = std::make_unique<HeldRig>(HeldRig{model_of(request.model), *request.inputs});
      held->views = views_of(held->inputs);
      held->rig = timing::make_rig(held->model->model, *held->model->context, held->views);
      rigs_[request.rig] = std::move(held);
    }
    const auto found = rigs_.find(request.rig);
    if (found == rigs_.end()) refuse(Fault::input, "the agent has no rig {}", request.rig);
    if (!request.pace) return found->second->rig->look();
    check_pace(*request.pace);
    return found->second->rig->time(*request.pace);
  }

  const Conversation& client_;
  std::map<Handle, std::shared_ptr<HeldModel>> models_;
  std::map<Handle, std::unique_ptr<HeldRig>> rigs_;
};

}  // namespace

void serve(const Conversation& client) {
  Server server(client);
  while (true) {
    const Message request = client.hear();
    std::optional<Message> reply;
    try {
      reply = server.answer(request);
    } catch (const MalformedFrame&) {
      throw;
    } catch (const Error& error) {
      reply = Failure{error.fault(), error.what()};
    } catch (const std::bad_alloc&) {
      reply = Failure{Fault::system, "out of memory"};
    } catch (const std::system_error& error) {
      reply = Failure{Fault::system, error.what()};
    } catch (const std::exception& error) {
      reply = Failure{std::nullopt, error.what()};
    }
    if (reply) client.say(*reply);
  }
}

}  // namespace strop::remote
