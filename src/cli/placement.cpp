#include "cli/placement.hpp"

#include <iostream>

#include "base/text.hpp"
#include "cli/progress.hpp"
#include "measure/choice.hpp"

namespace strop::cli {
namespace {

Json trial_to_json(const measure::Trial& trial) {
  return Json::object({{"device", trial.device},
                       {"name", trial.name},
                       {"ms", trial.ms > 0 ? Json(trial.ms) : Json()},
                       {"error", trial.failure.empty() ? Json() : Json(trial.failure)}});
}

measure::Choice choose_among_devices(const measure::ModelFile& file, const Arguments& arguments,
                                     const Inputs* given) {
  const Progress progress("choosing a device");
  measure::TrialOptions options{.threads = arguments.threads};
  if (given != nullptr)
    options.inputs_for = [&](const auto& model) { return complete_inputs(*given, file, model); };
  if (file.compiled) return measure::choose_device(*file.compiled, file.source.name, true, options);
  return measure::choose_device(file.source, given != nullptr ? given->request : arguments.request, options);
}

}  // namespace

Placement place(const std::string& device, const measure::ModelFile& file, const Arguments& arguments,
                const Inputs* given) {
  if (device != "auto") return {device};
  const measure::Choice choice = choose_among_devices(file, arguments, given);
  std::cerr << format("note: {}\n", visible(to_string(choice)));
  return {choice.device, Json::object({{"device", choice.device},
                                       {"reason", to_string(choice)},
                                       {"remembered", choice.is_remembered},
                                       {"candidates", Json::array(choice.trials, trial_to_json)}})};
}

Placement place_for_compiling(const measure::ModelFile& file, const Arguments& arguments) {
  if (file.compiled || !arguments.request.targets.empty()) return {arguments.devices[0]};
  return place(arguments.devices[0], file, arguments);
}

}  // namespace strop::cli
