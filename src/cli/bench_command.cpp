#include <deque>

#include "cli/commands.hpp"
#include "cli/entrant.hpp"
#include "cli/progress.hpp"
#include "measure/report/documents.hpp"
#include "measure/report/tables.hpp"

namespace strop::cli {

Report bench_command(const Arguments& arguments) {
  // An absent device or a wrong file is refused before time is spent on the others.
  for (const std::string& device : arguments.devices) runtime::find_device(device);
  std::deque<ModelToTime> models;
  Arguments own = arguments;
  models.emplace_back(own);
  for (const std::string& other : arguments.other_models) {
    own.model = other;
    models.emplace_back(own);
  }

  std::deque<Entrant> entrants;
  std::vector<measure::Subject> subjects;
  for (const ModelToTime& model : models) {
    for (const std::string& device : arguments.devices)
      subjects.push_back(entrants.emplace_back(model, device).subject());
  }
  const Progress progress("measuring");
  const std::vector<measure::BenchResult> results =
      measure::bench(subjects, {.seconds = arguments.seconds.value_or(2),
                                .kernels = arguments.kernels,
                                .fps = arguments.fps,
                                .concurrency = arguments.concurrency});

  std::vector<Json> documents;
  for (const measure::BenchResult& result : results) {
    Json::Fields fields = fields_of(result);
    fields.emplace_back("auto", entrants[documents.size()].choice());
    documents.push_back(Json::object(fields));
  }
  return {to_string(measure::sections_of(results)), Json::object({{"results", Json::array(documents)}})};
}

}  // namespace strop::cli
