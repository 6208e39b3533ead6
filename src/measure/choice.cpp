#include "measure/choice.hpp"

#include <algorithm>
#include <cstring>
#include <exception>

#include "base/interruption.hpp"
#include "compile/cache.hpp"
#include "measure/samples.hpp"
#include "measure/stopwatch.hpp"
#include "measure/table.hpp"
#include "measure/tensors.hpp"
#include "runtime/candidates.hpp"
#include "runtime/drivers/binary_cache.hpp"

namespace strop::measure {
namespace {

// An idle GPU takes about this long to raise its clocks.
constexpr double trial_warm_up_ms = 100;
constexpr double trial_ms = 150;

struct Contest {
  std::string name;
  std::vector<runtime::Device> candidates;
  std::function<artifact::Artifact(const runtime::Device&)> code_for;
  /// Of the model and its options, or nothing if the times are not to be remembered.
  std::function<std::optional<Hash>()> identity;
};

double median_run_ms(runtime::Context& context, const std::vector<graph::Tensor>& inputs,
                     const runtime::Model& model) {
  const std::vector<runtime::TensorView> input_views = views_of(inputs);
  const std::vector<graph::Tensor> outputs = allocate_outputs(model, input_views);
  const std::vector<runtime::TensorView> output_views = views_of(outputs);
  const auto run_for = [&](double milliseconds) {
    Samples samples;
    for (const Stopwatch clock; samples.count() == 0 || clock.milliseconds() < milliseconds;) {
      const Stopwatch running;
      context.run(input_views, output_views);
      samples.add(running.milliseconds());
    }
    return samples.summary().median;
  };
  run_for(trial_warm_up_ms);
  return run_for(trial_ms);
}

// One at a time, so that the candidates need not fit in memory together.
Choice hold_trials(const Contest& contest, const TrialOptions& options) {
  Choice choice;
  std::exception_ptr first_failure;
  for (const runtime::Device& device : contest.candidates) {
    Trial& trial = choice.trials.emplace_back(Trial{device.id, device.name});
    try {
      const auto model = std::make_shared<const runtime::Model>(contest.code_for(device), device,
                                                                options.threads, contest.name);
      runtime::Context context(model);
      // It serves if nothing can be timed, as when the model refuses every input that is made up.
      if (choice.device.empty()) choice.device = device.id;
      const std::vector<graph::Tensor> inputs =
          options.inputs_for ? options.inputs_for(model) : make_up_valid_inputs(model, {});
      trial.ms = median_run_ms(context, inputs, *model);
    } catch (const std::exception& error) {
      if (is_interrupted()) throw;
      const auto* refusal = dynamic_cast<const Error*>(&error);
      if (choice.device == device.id && (refusal == nullptr || refusal->fault() != Fault::input))
        choice.device.clear();
      if (!first_failure) first_failure = std::current_exception();
      trial.failure = error.what();
    }
  }
  if (choice.device.empty()) std::rethrow_exception(first_failure);
  return choice;
}

std::optional<Choice> recall_trials(const std::string& key, const std::vector<runtime::Device>& candidates) {
  const std::optional<Bytes> entry = runtime::read_cached(key);
  if (!entry || entry->size() != candidates.size() * sizeof(double)) return std::nullopt;
  Choice choice{.is_remembered = true};
  for (const runtime::Device& device : candidates) {
    Trial trial{device.id, device.name};
    std::memcpy(&trial.ms, entry->data() + choice.trials.size() * sizeof(double), sizeof(double));
    choice.trials.push_back(std::move(trial));
  }
  return choice;
}

// A failure may pass, as when another program has filled a GPU's memory, so it is not remembered.
void remember_trials(const std::string& key, const std::vector<Trial>& trials) {
  std::vector<double> times;
  for (const Trial& trial : trials) {
    if (!trial.failure.empty()) return;
    times.push_back(trial.ms);
  }
  runtime::write_cached(key, std::as_bytes(std::span(times)));
}

Choice decide(const Contest& contest, const TrialOptions& options) {
  const std::vector<runtime::Device>& candidates = contest.candidates;
  if (candidates.size() == 1) return {candidates[0].id, {{candidates[0].id, candidates[0].name}}};

  const std::optional<Hash> identity = contest.identity();
  std::string key = format("auto {} {}", identity.value_or(Hash{}), options.threads);
  for (const runtime::Device& device : candidates)
    key += format("\n{} {} {} {}", device.id, device.name, device.driver, device.default_threads);
  std::optional<Choice> choice = identity ? recall_trials(key, candidates) : std::nullopt;
  if (!choice) {
    choice = hold_trials(contest, options);
    if (identity) remember_trials(key, choice->trials);
  }
  const Trial& fastest = *std::ranges::min_element(
      choice->trials, {}, [](const Trial& trial) { return std::pair(!trial.failure.empty(), trial.ms); });
  if (fastest.failure.empty()) choice->device = fastest.device;
  return *choice;
}

// The weights are left out: they are most of a file, and seldom bear on its speed.
Hash hash_of_code(const artifact::Artifact& artifact) {
  std::string text;
  for (const artifact::Port& input : artifact.inputs) text += to_string(input.type);
  for (const Index& symbol : artifact.symbols)
    text += format("{}..{}", symbol.bounds().min, symbol.bounds().max);
  for (const artifact::Program& program : artifact.programs) {
    text += format("{} {}", program.target, hash_of(program.code.span()));
    for (const artifact::Launch& launch : program.launches)
      text += format("{} {};", launch.kernel, launch.tasks);
    if (!program.gpu) continue;
    for (const artifact::GpuKernel& kernel : program.gpu->kernels)
      text += format("{} {}", kernel.source, hash_of(kernel.binary.span()));
  }
  return hash_of(std::as_bytes(std::span(text)));
}

std::string show_reason(const Choice& choice) {
  const Trial& chosen = *std::ranges::find(choice.trials, choice.device, &Trial::device);
  const std::string start = format("auto chose {} ({})", chosen.device, chosen.name);
  if (choice.trials.size() == 1) return start + ", the only candidate";
  std::vector<std::string> times;
  std::string failures;
  for (const Trial& trial : choice.trials) {
    if (trial.failure.empty()) {
      times.push_back(format("{} on {}", show_ms(trial.ms), trial.device));
    } else {
      failures += format("; {} failed: {}", trial.device, trial.failure);
    }
  }
  if (times.empty()) return format("{}, the first candidate, as none could be timed{}", start, failures);
  return format("{}, the fastest: a run took {}{}{}", start, join(times, ", "),
                choice.is_remembered ? " (remembered)" : "", failures);
}

}  // namespace

std::string to_string(const Choice& choice) {
  std::string text = show_reason(choice);
  for (const std::string& note : choice.precision_notes) text += "; " + note;
  return text;
}

Choice choose_device(const import::Source& source, const CompileRequest& request,
                     const TrialOptions& options) {
  if (!request.targets.empty()) {
    return choose_device(compile::compile(source, compile_options(request, "cpu")).artifact, source.name,
                         request.use_cache, options);
  }
  const auto code_for = [&](const runtime::Device& device) {
    return compile::compile(source, compile_options(request, device.id)).artifact;
  };
  const auto identity = [&] {
    compile::Options keyed = compile_options(request, "cpu");
    // The precision changes no CPU's code, but may change the choice.
    keyed.targets[0].name += " " + request.precision;
    return compile::cache_key(source, keyed);
  };
  Choice choice = decide({source.name, runtime::candidates(), code_for, identity}, options);
  choice.precision_notes = precision_notes(request, choice.device);
  return choice;
}

Choice choose_device(const artifact::Artifact& artifact, const std::string& name, bool use_cache,
                     const TrialOptions& options) {
  const auto code_for = [&](const runtime::Device& /*device*/) { return artifact; };
  const auto identity = [&] { return use_cache ? std::optional(hash_of_code(artifact)) : std::nullopt; };
  return decide({name, runtime::candidates_for(artifact, name), code_for, identity}, options);
}

}  // namespace strop::measure
