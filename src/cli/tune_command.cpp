#include "artifact/file.hpp"
#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/entrant.hpp"
#include "cli/progress.hpp"
#include "tune/tuner.hpp"

namespace strop::cli {

Report tune_command(const Arguments& arguments) {
  const measure::Stopwatch clock;
  const ModelToTime model(arguments);
  const measure::ModelFile& file = model.file;
  if (file.compiled)
    refuse(Fault::input, "{} is compiled, and tuning compiles again. Give the source model",
           file.source.name);
  protect_files(arguments.output, file, arguments);
  check_can_be_written(arguments.output);

  const auto [device, choice] = place(arguments.devices[0], file, arguments, &model.given);
  const runtime::Device found = runtime::find_device(device);
  tune::Job job{file.source, measure::compile_options(model.given.request, device), found.id,
                arguments.threads};
  if (!arguments.inputs.empty())
    job.inputs_for = [&](const auto& loaded) { return complete_inputs(model.given, file, loaded); };
  const Progress progress(format("tuning for {} ({})", found.id, found.name));
  tune::Tuner tuner(job,
                    {arguments.tries_all ? std::nullopt : std::optional(arguments.budget), clock.seconds()});
  const tune::TuneResult result =
      tuner.finish([&](const tune::Progress& state) { progress.show(to_string(state)); });
  if (!arguments.output.empty()) artifact::save(result.artifact, arguments.output);

  Json::Fields fields = fields_of(result);
  fields.emplace_back("auto", choice);
  fields.emplace_back("output", arguments.output.empty() ? Json() : Json(arguments.output));
  return {to_string(sections_of(result)) +
              (arguments.output.empty() ? "" : format("wrote {}\n", visible(arguments.output))),
          Json::object(fields)};
}

}  // namespace strop::cli
