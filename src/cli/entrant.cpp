#include "cli/entrant.hpp"

#include <algorithm>
#include <utility>

#include "cli/progress.hpp"
#include "measure/tensors.hpp"

namespace strop::cli {

ModelToTime::ModelToTime(Arguments options) : arguments(std::move(options)) {
  std::vector<std::string> kept{"--shape", "--dim"};
  if (arguments.command == Command::profile) kept.emplace_back("--no-cache");
  file = read_model(arguments, kept);
  check_supported(file, arguments);
  given = read_inputs(arguments, signature_of(file, arguments));
}

Entrant::Entrant(const ModelToTime& model, const std::string& device)
    : placement_(place(device, model.file, model.arguments, &model.given)) {
  const Progress progress(
      format("{} for {}", model.file.compiled ? "loading" : "compiling", placement_.device));
  int threads = model.arguments.threads;
  // Streams share the cores between them.
  if (const int streams = model.arguments.concurrency; threads == 0 && streams > 1)
    threads = std::max(runtime::find_device(placement_.device).default_threads / streams, 1);
  opened_ = measure::open_model(model.file, model.given.request, {placement_.device, threads});
  inputs_ = complete_inputs(model.given, model.file, opened_.model);
  views_ = measure::views_of(inputs_);
}

}  // namespace strop::cli
