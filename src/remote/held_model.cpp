// A model that an agent holds, as its client sees it.
#include <algorithm>
#include <map>

#include "artifact/plan.hpp"
#include "remote/agent.hpp"
#include "runtime/clock.hpp"
#include "runtime/views.hpp"

namespace strop::remote {
namespace {

std::vector<Array> arrays_of(std::span<const runtime::TensorView> views) {
  std::vector<Array> arrays;
  for (const runtime::TensorView& view : views) {
    const Bytes dense = Bytes::allocate(runtime::dense_bytes(view));
    if (dense.size() > 0) runtime::copy_to_dense(view, dense.writable());
    arrays.push_back({view.dtype, {view.shape.begin(), view.shape.end()}, dense});
  }
  return arrays;
}

// The agent's memory, as far as its launches have written it. An observer may look beyond one argument, as at
// the rest of a concat.
class Mirror {
 public:
  explicit Mirror(const artifact::Program& program) {
    std::map<Place, int64_t> sizes;
    for (const artifact::Launch& launch : program.launches) {
      for (const artifact::Argument& argument : launch.arguments) {
        int64_t& size = sizes[{argument.space, argument.index}];
        size = std::max({size, argument.offset + argument.bytes,
                         argument.space == artifact::Space::arena ? program.arena_bytes : 0});
      }
    }
    for (const auto& [place, size] : sizes) memory_[place] = Bytes::reserve(static_cast<size_t>(size));
  }

  std::byte* address_of(const artifact::Argument& argument) {
    return memory_.at({argument.space, argument.index}).writable() + argument.offset;
  }

 private:
  using Place = std::pair<artifact::Space, uint32_t>;
  std::map<Place, Bytes> memory_;
};

// A name for something that the agent holds. It is given back even if the request that made it was abandoned.
class Lease {
 public:
  explicit Lease(std::shared_ptr<Agent> agent) : agent_(std::move(agent)), handle_(agent_->new_handle()) {}
  ~Lease() { agent_->release(handle_); }
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;

  [[nodiscard]] Handle handle() const { return handle_; }
  [[nodiscard]] const std::shared_ptr<Agent>& agent() const { return agent_; }

 private:
  std::shared_ptr<Agent> agent_;
  Handle handle_;
};

class AgentModel final : public runtime::RemoteModel {
 public:
  AgentModel(std::shared_ptr<Agent> holder, const artifact::Artifact& artifact, Load request)
      : lease(std::move(holder)), artifact_(artifact) {
    const auto start = std::chrono::steady_clock::now();
    const artifact::Layout layout = artifact::lay_out(artifact);
    request.model = lease.handle();
    request.plan = artifact::encode_plan(artifact, layout.placement);
    Message reply = agent().ask(request);
    if (const auto* lacking = std::get_if<Lacking>(&reply)) {
      for (const uint64_t block : lacking->blocks) {
        agent().check_reply(block < layout.contents.size());
        loading_.sent_bytes +=
            std::ssize(request.blocks.emplace_back(nullptr, layout.contents[block]).span());
      }
      reply = agent().ask(request);
    }
    const auto loaded = agent().expect<Loaded>(std::move(reply));
    agent().check_reply(loaded.program < artifact.programs.size() && loaded.threads > 0);
    loading_ = {loaded.program, loaded.threads, loaded.seconds,
                std::max(runtime::seconds_since(start) - loaded.seconds, 0.0), loading_.sent_bytes};
  }

  [[nodiscard]] const Loading& loading() const override { return loading_; }

  Result run(std::span<const runtime::TensorView> inputs, std::span<const runtime::TensorView> outputs,
             const runtime::Observer* observer) const override {
    std::optional<Mirror> mirror;
    std::function<void(const Ended&)> observe;
    if (observer != nullptr)
      observe = [&, &memory = mirror.emplace(program())](const Ended& ended) {
        show(ended, memory, *observer);
      };
    auto ran = agent().expect<Ran>(
        agent().ask(Run{lease.handle(), arrays_of(inputs), observer != nullptr}, observe));
    check_symbols(ran.symbols);
    agent().check_reply(ran.outputs.size() == outputs.size());
    for (size_t output = 0; output < outputs.size(); ++output) deliver(ran.outputs[output], outputs[output]);
    return {std::move(ran.symbols), ran.seconds};
  }

  [[nodiscard]] const artifact::Program& program() const { return artifact_.programs[loading_.program]; }

  void check_symbols(std::span<const int64_t> values) const {
    agent().check_reply(std::ranges::equal(values, artifact_.symbols, [](int64_t value, const Index& symbol) {
      return value >= symbol.bounds().min && value <= symbol.bounds().max;
    }));
  }

  [[nodiscard]] Agent& agent() const { return *lease.agent(); }

  const Lease lease;

 private:
  void deliver(const Bytes& result, const runtime::TensorView& view) const {
    const size_t room = runtime::dense_bytes(view);
    agent().check_reply(result.size() <= room);
    if (result.size() == 0) return;
    if (runtime::is_usable_in_place(view)) {
      std::ranges::copy(result.span(), static_cast<std::byte*>(view.data));
      return;
    }
    const Bytes whole = Bytes::allocate(room);
    std::ranges::copy(result.span(), whole.writable());
    runtime::copy_from_dense(whole.data(), view);
  }

  void show(const Ended& ended, Mirror& mirror, const runtime::Observer& observer) const {
    agent().check_reply(ended.launch < program().launches.size() &&
                        ended.symbols.size() == artifact_.symbols.size());
    const std::vector<artifact::Argument>& arguments = program().launches[ended.launch].arguments;
    agent().check_reply(ended.arguments.size() == arguments.size());
    std::vector<void*> addresses;
    for (auto contents = ended.arguments.begin(); const artifact::Argument& argument : arguments) {
      agent().check_reply(std::ssize(contents->span()) <= argument.bytes);
      std::ranges::copy((contents++)->span(), mirror.address_of(argument));
      addresses.push_back(mirror.address_of(argument));
    }
    observer({ended.launch, ended.seconds, addresses, ended.symbols});
  }

  const artifact::Artifact& artifact_;
  Loading loading_;
};

class AgentRig final : public timing::Rig {
 public:
  AgentRig(std::shared_ptr<const runtime::Model> model, std::span<const runtime::TensorView> inputs)
      : model_(std::move(model)),
        held_(dynamic_cast<const AgentModel&>(*model_->remote())),
        lease_(held_.lease.agent()),
        request_{held_.lease.handle(), lease_.handle(), arrays_of(inputs)} {}

  timing::Round time(const timing::Pace& pace) override {
    auto round = ask<timing::Round>(pace);
    const bool has_stages =
        pace.detail == timing::Detail::stages || (pace.detail != timing::Detail::none && held_.program().gpu);
    held_.agent().check_reply(!round.ms.empty() && round.stages.empty() != has_stages &&
                              round.traces.empty() != (pace.detail == timing::Detail::launches));
    for (const runtime::Trace& trace : round.traces) {
      held_.agent().check_reply(trace.launches.size() == held_.program().launches.size());
      held_.check_symbols(trace.symbols);
    }
    return round;
  }

  timing::MachineState look() override { return ask<timing::MachineState>(std::nullopt); }

 private:
  template <class Reply>
  Reply ask(const std::optional<timing::Pace>& pace) {
    request_.pace = pace;
    auto reply = held_.agent().expect<Reply>(held_.agent().ask(request_));
    request_.inputs.reset();
    return reply;
  }

  std::shared_ptr<const runtime::Model> model_;
  const AgentModel& held_;
  Lease lease_;
  Time request_;
};

}  // namespace

std::unique_ptr<runtime::RemoteModel> Agent::load(const artifact::Artifact& artifact,
                                                  const runtime::Device& device, int threads,
                                                  const std::string& name) {
  const std::string own_id = device.id.substr(address_.empty() ? 0 : address_.size() + 1);
  return std::make_unique<AgentModel>(shared_from_this(), artifact,
                                      Load{.name = name,
                                           .device = own_id,
                                           .threads = threads,
                                           .keeps_blocks = keeps_blocks_ && !address_.empty()});
}

std::unique_ptr<timing::Rig> make_rig(const std::shared_ptr<const runtime::Model>& model,
                                      runtime::Context& context,
                                      std::span<const runtime::TensorView> inputs) {
  if (model->remote() == nullptr) return timing::make_rig(model, context, inputs);
  return std::make_unique<AgentRig>(model, inputs);
}

}  // namespace strop::remote
