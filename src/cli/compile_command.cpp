#include "artifact/file.hpp"
#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/model.hpp"
#include "cli/placement.hpp"
#include "cli/progress.hpp"
#include "measure/stopwatch.hpp"
#include "measure/table.hpp"

namespace strop::cli {

Report compile_command(const Arguments& arguments) {
  const measure::ModelFile file = read_model(arguments);
  if (file.compiled) refuse(Fault::input, "{} is already compiled. Give the source model", file.source.name);
  measure::protect_model(file, arguments.model, arguments.output, arguments.request.shapes.outputs);

  const auto [device, choice] = place_for_compiling(file, arguments);
  const Progress progress("compiling");
  const measure::Stopwatch compiling;
  const compile::Result result =
      compile::compile(file.source, measure::compile_options(arguments.request, device));
  const measure::StartUp start_up{.compile_ms = file.read_ms + compiling.milliseconds(),
                                  .from_cache = result.from_cache};
  artifact::save(result.artifact, arguments.output);

  const std::string& asked = arguments.request.precision;
  const bool is_granted =
      std::ranges::count(result.artifact.programs, asked, &artifact::Program::precision) > 0;
  const size_t tuned_choices = result.artifact.tuned_choices();
  std::error_code not_a_file;
  const auto bytes = static_cast<int64_t>(std::filesystem::file_size(arguments.output, not_a_file));
  const std::vector<std::string> targets = targets_of(result.artifact);
  const measure::Signature signature = measure::signature_of(file.source.name, result.artifact);
  return {format("wrote {}{} for {}{}; compiled in {}\n", visible(arguments.output),
                 not_a_file ? "" : format(" ({})", measure::show_bytes(bytes)), join(targets, ", "),
                 measure::show_tuning(tuned_choices), measure::show_compile_time(start_up)),
          Json::object({{"output", arguments.output},
                        {"bytes", not_a_file ? Json() : Json(bytes)},
                        {"targets", Json::array(targets)},
                        {"auto", choice},
                        {"precision", is_granted ? asked : "f32"},
                        {"compile_ms", start_up.compile_ms},
                        {"from_cache", start_up.from_cache},
                        {"tuned_choices", tuned_choices},
                        {"inputs", Json::array(signature.inputs, to_json)},
                        {"outputs", Json::array(signature.outputs, to_json)}})};
}

}  // namespace strop::cli
