#include <algorithm>

#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/inputs.hpp"
#include "cli/model.hpp"
#include "cli/placement.hpp"
#include "cli/progress.hpp"
#include "verify/verify.hpp"

namespace strop::cli {
namespace {

Json check_to_json(const verify::KernelCheck& kernel) {
  Json::Fields fields{{"name", kernel.name},
                      {"nodes", Json::array(kernel.nodes)},
                      {"verdict", to_string(kernel.verdict)},
                      {"runs", kernel.runs}};
  if (const std::optional<verify::Element>& worst = kernel.worst) {
    fields.insert(fields.end(), {{"error", worst->error},
                                 {"tolerance", worst->tolerance},
                                 {"element", Json::array(worst->position)},
                                 {"found", worst->found},
                                 {"expected", worst->expected}});
  }
  return Json::object(fields);
}

}  // namespace

Report verify_command(const Arguments& arguments) {
  const measure::ModelFile file = read_model(arguments);
  if (file.compiled) {
    refuse(Fault::input, "{} is compiled, and verify compares with the source model. Give that instead",
           file.source.name);
  }
  check_supported(file, arguments);
  const Inputs given = read_inputs(arguments, signature_of(file, arguments));

  const auto [device, choice] = place(arguments.devices[0], file, arguments, &given);
  const Progress progress("compiling and verifying");
  const auto model = measure::open_model(file, given.request, {device, arguments.threads}).model;
  const compile::Options options = measure::compile_options(given.request, device);
  verify::Report report = verify::verify(compile::import_graph(file.source, options), options.targets, model,
                                         complete_inputs(given, file, model));
  report.made_up_inputs = std::ranges::any_of(given.tensors, [](const auto& tensor) { return !tensor; });
  const std::string conclusion = conclusion_of(report);
  return {format("{}\n{}\n", table_of(report), visible(conclusion)),
          Json::object({{"ok", !report.first},
                        {"message", conclusion},
                        {"device", model->device()},
                        {"auto", choice},
                        {"target", model->program().target},
                        {"first", report.first ? check_to_json(report.kernels[*report.first]) : Json()},
                        {"kernels", Json::array(report.kernels, check_to_json)}}),
          report.first.has_value()};
}

}  // namespace strop::cli
