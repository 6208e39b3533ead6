#include "base/files.hpp"
#include "cli/commands.hpp"
#include "cli/entrant.hpp"
#include "cli/progress.hpp"
#include "measure/report/documents.hpp"
#include "measure/report/page.hpp"
#include "measure/report/tables.hpp"
#include "measure/report/timeline.hpp"

namespace strop::cli {
namespace {

void check_report_paths(const ModelToTime& model) {
  const Arguments& arguments = model.arguments;
  for (const std::string& output : {arguments.trace, arguments.html}) {
    protect_files(output, model.file, arguments);
    check_can_be_written(output);
  }
  std::error_code unknown;
  const auto resolved = [&](const std::string& path) {
    return std::filesystem::weakly_canonical(std::filesystem::absolute(path, unknown), unknown);
  };
  if (!arguments.trace.empty() && !arguments.html.empty() &&
      resolved(arguments.trace) == resolved(arguments.html) && !unknown)
    refuse(Fault::input, "--trace and --html both name {}. Give each a file of its own", arguments.html);
}

}  // namespace

Report profile_command(const Arguments& arguments) {
  const ModelToTime model(arguments);
  check_report_paths(model);
  const Entrant entrant(model, arguments.devices[0]);
  const Progress progress("profiling");
  const auto for_cpu = [&](const std::string& cpu) -> artifact::Artifact {
    if (model.file.compiled) return *model.file.compiled;
    measure::CompileRequest request = model.given.request;
    request.targets.clear();
    return compile::compile(model.file.source, measure::compile_options(request, cpu)).artifact;
  };
  const measure::Profile profile = measure::profile(
      entrant.subject(),
      {.seconds = arguments.seconds, .use_cache = arguments.request.use_cache, .for_cpu = for_cpu});

  const auto write = [](const std::string& path, const std::string& text) {
    write_file(path, {std::as_bytes(std::span(text))});
  };
  if (!arguments.trace.empty()) write(arguments.trace, trace_of(profile));
  if (!arguments.html.empty()) write(arguments.html, page_of(profile));
  Json::Fields fields = fields_of(profile);
  fields.emplace_back("auto", entrant.choice());
  return {to_string(sections_of(profile)), Json::object(fields)};
}

}  // namespace strop::cli
