#include "runtime/model.hpp"

#include <optional>

#include "artifact/validate.hpp"
#include "base/executable_memory.hpp"
#include "base/interruption.hpp"
#include "runtime/clock.hpp"
#include "runtime/devices.hpp"
#include "runtime/drivers/cpu/driver.hpp"
#include "runtime/gpu/execution.hpp"
#include "runtime/shapes.hpp"
#include "runtime/site.hpp"
#include "runtime/staging.hpp"
#include "runtime/views.hpp"

namespace strop::runtime {
namespace {

// Calls `body`, and begins any refusal with the model's name.
template <class Body>
void on_behalf_of(const std::string& name, const Body& body) {
  try {
    body();
  } catch (const Error& error) {
    refuse(error.fault(), "{}: {}", name, error.what());
  }
}

void check_cards(const Model& model, std::string_view role, const std::vector<artifact::Port>& ports,
                 std::span<const TensorView> views) {
  for (size_t i = 0; i < views.size() && i < ports.size(); ++i) {
    if (views[i].card) model.check_card(role, ports[i], *views[i].card);
  }
}

std::optional<int> card_number(const Device& device) {
  if (!device.gpu || device.gpu->api != Api::cuda || device.site) return std::nullopt;
  return std::stoi(device.id.substr(device.id.find(':') + 1));
}

}  // namespace

struct Model::State {
  artifact::Artifact artifact;
  std::string name;
  Device device;
  int threads = 1;
  std::optional<int> card;
  const artifact::Program* program = nullptr;
  Bytes code;
  std::optional<gpu::LoadedProgram> on_gpu;
  std::unique_ptr<RemoteModel> remote;
};

Model::Model(artifact::Artifact artifact, const LoadOptions& options, std::string name)
    : Model(std::move(artifact), find_device(options.device), options.threads, std::move(name)) {}

Model::Model(artifact::Artifact artifact, const Device& device, int threads, std::string name)
    : state_(std::make_unique<State>(State{.artifact = std::move(artifact),
                                           .name = std::move(name),
                                           .device = device,
                                           .threads = cpu::choose_threads(threads),
                                           .card = card_number(device)})) {
  on_behalf_of(state_->name, [&] { validate(state_->artifact); });
  if (device.site) {
    state_->remote = device.site->load(state_->artifact, device, threads, state_->name);
    state_->program = &state_->artifact.programs.at(state_->remote->loading().program);
    state_->threads = state_->remote->loading().threads;
    return;
  }
  // A driver may hold a lock while it builds kernels, and a poll may wait for the GIL.
  Interruptible never([] {});
  on_behalf_of(state_->name, [&] {
    state_->program =
        device.gpu ? &gpu::choose_program(state_->artifact, device) : &cpu::choose_program(state_->artifact);
    state_->code = map_executable(state_->program->code.span());
    if (device.gpu) state_->on_gpu.emplace(state_->artifact, *state_->program, device);
  });
}

Model::~Model() = default;

const artifact::Artifact& Model::artifact() const { return state_->artifact; }
const artifact::Program& Model::program() const { return *state_->program; }
const std::string& Model::name() const { return state_->name; }
const std::string& Model::device() const { return state_->device.id; }
const Device& Model::place() const { return state_->device; }
const RemoteModel* Model::remote() const { return state_->remote.get(); }
int Model::threads() const { return state_->threads; }
std::optional<int> Model::card() const { return state_->card; }

std::optional<int> Model::card_of(const void* address) const {
  return card() && address != nullptr ? state_->on_gpu->connection.device_of(address) : std::nullopt;
}

void Model::check_card(std::string_view role, const artifact::Port& port, int found) const {
  if (found == card()) return;
  refuse(Fault::input,
         "{0}: {1} '{2}' lies on cuda:{3}, but the model runs on {4}. Move the tensor to {5}, or compile or "
         "load the model with the device 'cuda:{3}'",
         name(), role, port.name, found, device(), card() ? device() : "host memory");
}

bool Model::is_captured(void* stream) const { return state_->on_gpu->connection.is_captured(stream); }

std::shared_ptr<void> Model::allocate(size_t bytes) const {
  const std::shared_ptr<gpu::Buffer> buffer = state_->on_gpu->connection.allocate(
      gpu::padded_bytes(static_cast<int64_t>(bytes)), artifact::Residence::arena);
  return {buffer, buffer->address()};
}

void Model::copy_on_card(const TensorView& view, void* dense) const {
  std::vector<gpu::DeviceCopy> copies;
  gpu::add_dense_copies(view, static_cast<std::byte*>(dense), false, copies);
  const std::unique_ptr<gpu::Queue> queue = state_->on_gpu->kernels->queue();
  gpu::Sharing& sharing = *queue->sharing();
  sharing.use(gpu::Stream{});
  sharing.copy(copies);
  sharing.finish();
}

std::vector<Extents> Model::output_shapes(std::span<const TensorView> inputs) const {
  std::vector<Extents> shapes;
  on_behalf_of(name(), [&] {
    std::vector<int64_t> symbols(artifact().symbols.size());
    bind_symbols(artifact(), inputs, symbols);

    for (const artifact::Port& output : artifact().outputs) {
      Extents& shape = shapes.emplace_back(output.type.shape.size());
      for (size_t axis = 0; axis < shape.size(); ++axis)
        shape[axis] = output_extent(artifact(), output, axis, symbols);
    }
  });
  return shapes;
}

struct Context::State {
  explicit State(std::shared_ptr<const Model> shared)
      : model(std::move(shared)), symbols(model->artifact().symbols.size()), staging(model->artifact()) {
    const Model::State& loaded = *model->state_;
    on_behalf_of(loaded.name, [&] {
      if (loaded.on_gpu) {
        on_gpu.emplace(loaded.artifact, *loaded.program, *loaded.on_gpu, loaded.code, loaded.threads);
      } else if (!loaded.remote) {
        on_cpu.emplace(loaded.artifact, *loaded.program, loaded.code, loaded.threads);
      }
    });
  }

  void run(std::span<const TensorView> inputs, std::span<const TensorView> outputs, const Watch& watch,
           std::optional<gpu::Stream> stream = {}) {
    has_results = false;
    check_cards(*model, "input", model->artifact().inputs, inputs);
    check_cards(*model, "output", model->artifact().outputs, outputs);
    on_behalf_of(model->name(), [&] {
      bind_symbols(model->artifact(), inputs, symbols);
      check_outputs(model->artifact(), outputs, symbols);

      check_views(model->artifact(), inputs, outputs);
      if (stream && !model->card()) {
        refuse(Fault::input,
               "it runs on {}, which has no CUDA streams. Load it on a CUDA device, or give no stream",
               model->device());
      }
      if (on_gpu) {
        on_gpu->run(symbols, inputs, outputs, watch, stream);
      } else if (on_cpu) {
        run_on_cpu(inputs, outputs, watch);
      }
    });
    if (const RemoteModel* remote = model->remote()) {
      ensure(watch.stages == nullptr && watch.launches.empty(), "a remote model is timed from afar");
      remote_result = remote->run(inputs, outputs, watch.observer);
    }
    has_results = true;
  }

  void run_on_cpu(std::span<const TensorView> inputs, std::span<const TensorView> outputs,
                  const Watch& watch) {
    staging.before_run(inputs, outputs);
    on_cpu->start(symbols, staging.inputs(), staging.outputs());
    if (watch.observer != nullptr) {
      on_cpu->run_observed(*watch.observer);
    } else {
      on_cpu->run(watch.timekeeper);
    }
    staging.after_run(outputs);
  }

  [[nodiscard]] std::span<const int64_t> latest_symbols() const {
    if (remote_result) return remote_result->symbols;
    return on_gpu ? on_gpu->symbols() : on_cpu ? on_cpu->symbols() : std::span<const int64_t>();
  }

  std::shared_ptr<const Model> model;
  std::vector<int64_t> symbols;
  Staging staging;
  std::optional<cpu::Execution> on_cpu;
  std::optional<gpu::Execution> on_gpu;
  std::optional<RemoteModel::Result> remote_result;
  bool has_results = false;
};

Context::Context(std::shared_ptr<const Model> model) : state_(std::make_unique<State>(std::move(model))) {}

Context::~Context() = default;

const Model& Context::model() const { return *state_->model; }

void Context::run(std::span<const TensorView> inputs, std::span<const TensorView> outputs) {
  state_->run(inputs, outputs, {});
}

void Context::run_in_stream(std::span<const TensorView> inputs, std::span<const TensorView> outputs,
                            void* stream) {
  state_->run(inputs, outputs, {}, stream);
}

bool Context::is_busy() { return state_->on_gpu && state_->on_gpu->is_busy(); }

void Context::wait() {
  if (state_->on_gpu) on_behalf_of(model().name(), [&] { state_->on_gpu->await_runs(); });
}

Stages Context::run_staged(std::span<const TensorView> inputs, std::span<const TensorView> outputs) {
  Stages stages;
  const auto start = std::chrono::steady_clock::now();
  state_->run(inputs, outputs, {.stages = &stages});
  if (state_->on_cpu) stages.execute = seconds_since(start);
  return stages;
}

Trace Context::run_traced(std::span<const TensorView> inputs, std::span<const TensorView> outputs) {
  Trace trace;
  trace.launches.resize(model().program().launches.size());
  if (state_->on_cpu) {
    cpu::Timekeeper timekeeper(trace, model().threads());
    state_->run(inputs, outputs, {.timekeeper = &timekeeper});
    timekeeper.stop();
  } else {
    const auto start = std::chrono::steady_clock::now();
    state_->run(inputs, outputs, {.launches = trace.launches});
    trace.seconds = seconds_since(start);
  }
  trace.symbols.assign(symbols().begin(), symbols().end());
  return trace;
}

void Context::run_observed(std::span<const TensorView> inputs, std::span<const TensorView> outputs,
                           const Observer& observer) {
  state_->run(inputs, outputs, {.observer = &observer});
}

std::span<const int64_t> Context::symbols() const { return state_->latest_symbols(); }

std::optional<double> Context::remote_seconds() const {
  return state_->remote_result ? std::optional(state_->remote_result->seconds) : std::nullopt;
}

Extents Context::result_shape(size_t output) const {
  if (!state_->has_results)
    refuse(Fault::input, "the context has no results: its latest run failed, or there was none");
  const artifact::Artifact& artifact = state_->model->artifact();
  if (output >= artifact.outputs.size())
    refuse(Fault::input, "there is no output {}. The index must be less than {}", output,
           artifact.outputs.size());
  Extents shape;
  for (const Index& extent : artifact.outputs.at(output).type.shape)
    shape.push_back(value_of(extent, artifact, state_->latest_symbols()));
  return shape;
}

}  // namespace strop::runtime
