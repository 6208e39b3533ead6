#include "runtime/model.hpp"

#include "artifact/validate.hpp"
#include "base/executable_memory.hpp"
#include "runtime/devices.hpp"
#include "runtime/drivers/cpu/driver.hpp"
#include "runtime/shapes.hpp"
#include "runtime/staging.hpp"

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

}  // namespace

struct Model::State {
  artifact::Artifact artifact;
  std::string name;
  std::string device;
  int threads = 1;
  const artifact::Program* program = nullptr;
  Bytes code;
};

Model::Model(artifact::Artifact artifact, const LoadOptions& options, std::string name)
    : state_(std::make_unique<State>(State{.artifact = std::move(artifact),
                                           .name = std::move(name),
                                           .device = find_device(options.device).id,
                                           .threads = cpu::choose_threads(options.threads)})) {
  on_behalf_of(state_->name, [&] {
    validate(state_->artifact);
    state_->program = &cpu::choose_program(state_->artifact);
    state_->code = map_executable(state_->program->code.span());
  });
}

Model::~Model() = default;

const artifact::Artifact& Model::artifact() const { return state_->artifact; }
const artifact::Program& Model::program() const { return *state_->program; }
const std::string& Model::name() const { return state_->name; }
const std::string& Model::device() const { return state_->device; }
int Model::threads() const { return state_->threads; }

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
      : model(std::move(shared)),
        symbols(model->artifact().symbols.size()),
        staging(model->artifact()),
        execution(model->artifact(), model->program(), model->state_->code, model->threads()) {}

  template <class Launches>
  void run(std::span<const TensorView> inputs, std::span<const TensorView> outputs,
           const Launches& launches) {
    has_results = false;
    on_behalf_of(model->name(), [&] {
      bind_symbols(model->artifact(), inputs, symbols);
      check_outputs(model->artifact(), outputs, symbols);
      staging.before_run(inputs, outputs);
      execution.start(symbols, staging.inputs(), staging.outputs());
      launches();
    });
    staging.after_run(outputs);
    has_results = true;
  }

  std::shared_ptr<const Model> model;
  std::vector<int64_t> symbols;
  Staging staging;
  cpu::Execution execution;
  bool has_results = false;
};

Context::Context(std::shared_ptr<const Model> model) : state_(std::make_unique<State>(std::move(model))) {}

Context::~Context() = default;

void Context::run(std::span<const TensorView> inputs, std::span<const TensorView> outputs) {
  state_->run(inputs, outputs, [&] { state_->execution.run(); });
}

void Context::run_timed(std::span<const TensorView> inputs, std::span<const TensorView> outputs,
                        std::span<double> seconds) {
  ensure(seconds.size() == state_->model->program().launches.size(),
         "a timed run needs one number for each launch");
  run_observed(inputs, outputs, [&](const Observation& ended) { seconds[ended.launch] += ended.seconds; });
}

void Context::run_observed(std::span<const TensorView> inputs, std::span<const TensorView> outputs,
                           const Observer& observer) {
  state_->run(inputs, outputs, [&] { state_->execution.run_observed(observer); });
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
    shape.push_back(value_of(extent, artifact, state_->execution.symbols()));
  return shape;
}

}  // namespace strop::runtime
