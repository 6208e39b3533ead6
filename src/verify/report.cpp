#include "verify/report.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace strop::verify {

std::string to_string(Verdict verdict) {
  switch (verdict) {
    case Verdict::not_run: return "not run";
    case Verdict::deferred: return "deferred";
    case Verdict::agrees: return "ok";
    case Verdict::gives_nan: return "nan";
    case Verdict::departs: return "departs";
  }
  bug("an unknown verdict");
}

measure::Table table_of(const Report& report) {
  measure::Table table{.rows = {{"kernel", "verdict", "runs", "error", "tolerance", "nodes"}},
                       .right_aligned = {2, 3, 4}};
  for (const KernelCheck& kernel : report.kernels) {
    table.rows.push_back({kernel.name, to_string(kernel.verdict), std::to_string(kernel.runs),
                          kernel.worst ? format("{:.2g}", kernel.worst->error) : "",
                          kernel.worst ? format("{:.2g}", kernel.worst->tolerance) : "",
                          measure::show_nodes(kernel.nodes)});
  }
  return table;
}

std::string conclusion_of(const Report& report) {
  const std::string inputs = report.made_up_inputs ? "made-up inputs" : "these inputs";
  if (!report.first) {
    const auto idle = std::ranges::count(report.kernels, Verdict::not_run, &KernelCheck::verdict);
    return format("{} agrees with the reference on {}: {} of {} kernels ran", report.model, inputs,
                  std::ssize(report.kernels) - idle, report.kernels.size());
  }
  const KernelCheck& first = report.kernels[*report.first];
  std::string text = format("{}, on {}: {}", report.model, inputs, first.finding);
  for (const KernelCheck& kernel : report.kernels) {
    if (&kernel != &first && kernel.verdict == Verdict::departs) text += ". Later, " + kernel.finding;
  }
  return text;
}

}  // namespace strop::verify
