#include "measure/report/tables.hpp"

#include <algorithm>
#include <functional>
#include <set>

#include "base/text.hpp"
#include "compile/choices.hpp"

namespace strop::measure {
namespace {

std::string show_device(const Setting& setting) {
  return setting.device.id + (setting.device.is_software ? " (software)" : "");
}

std::string show_target(const Setting& setting) {
  return setting.target + (setting.precision == "f32" ? "" : ", " + setting.precision) +
         show_tuning(setting.tuned_choices);
}

std::string show_clock(const std::optional<ClockRates>& clock) {
  return clock ? format("{:.0f} MHz", clock->late_mhz) : unavailable;
}

std::string show_load(const Conditions& conditions) {
  if (!conditions.other_load) return unavailable;
  return format("{:.1f} of {} processors", *conditions.other_load, conditions.state.processors);
}

// What tells a result from the others.
std::string label_of(const BenchResult& result, std::span<const BenchResult> all) {
  const auto is_same_model = [&](const BenchResult& other) {
    return other.setting.model == result.setting.model;
  };
  return (std::ranges::all_of(all, is_same_model) ? "" : result.setting.model + " on ") +
         result.setting.device.id;
}

Table bench_table(std::span<const BenchResult> results) {
  Table table;
  using Result = const BenchResult&;
  const auto row = [&](const std::string& title, const std::function<std::string(Result)>& cell) {
    table.rows.push_back({title});
    for (Result result : results) table.rows.back().push_back(cell(result));
  };
  const bool has_gpu =
      std::ranges::any_of(results, [](Result r) { return r.setting.device.gpu.has_value(); });
  row("model", [](Result r) { return r.setting.model; });
  row("device", [](Result r) { return show_device(r.setting); });
  row("target", [](Result r) { return show_target(r.setting); });
  row("threads", [](Result r) { return std::to_string(r.setting.threads); });
  std::set<std::string> shown;
  for (Result result : results) {
    for (const artifact::Port& input : result.setting.inputs) {
      if (!shown.insert(input.name).second) continue;
      row("input " + input.name, [&](Result r) {
        const auto found = std::ranges::find(r.setting.inputs, input.name, &artifact::Port::name);
        return found == r.setting.inputs.end() ? "" : to_string(found->type);
      });
    }
  }
  row("compile", [](Result r) { return show_compile_time(r.setting.start_up); });
  row("load", [](Result r) { return show_ms(r.setting.start_up.load_ms); });
  row("first run", [](Result r) { return show_ms(r.warm_up.first_run_ms); });
  row("warm-up",
      [](Result r) { return show_ms(r.warm_up.ms) + (r.warm_up.is_steady ? "" : " (not yet steady)"); });
  row("median", [](Result r) { return show_ms(r.latency_ms.median); });
  row("  95% interval", [](Result r) {
    return format("{} to {}", show_number(r.median_interval_ms.low), show_ms(r.median_interval_ms.high));
  });
  row("p90", [](Result r) { return show_ms(r.latency_ms.p90); });
  row("p99", [](Result r) { return show_ms(r.latency_ms.p99); });
  row("min", [](Result r) { return show_ms(r.latency_ms.min); });
  if (has_gpu) {
    row("upload", [](Result r) { return show_ms(r.upload_ms); });
    row("execution", [](Result r) { return show_ms(r.execute_ms); });
    row("download", [](Result r) { return show_ms(r.download_ms); });
  }
  row("runs",
      [](Result r) { return format("{}{}", r.runs, r.fps ? format(" ({} late)", r.late_runs) : ""); });
  row("throughput", [](Result r) {
    return format("{} runs/s{}", show_number(r.runs_per_second),
                  r.concurrency > 1 ? format(" in {} streams", r.concurrency) : "");
  });
  row("CPU time per run", [](Result r) { return show_ms(r.cpu_ms_per_run); });
  row("peak process memory", [](Result r) {
    const std::optional<int64_t>& bytes = r.conditions.state.peak_memory_bytes;
    return bytes ? show_bytes(*bytes) : unavailable;
  });
  if (std::ranges::any_of(results, [](Result r) { return r.setting.sending.has_value(); }))
    row("network, apart", [](Result r) { return show_network(r.setting); });
  row("CPU clock", [](Result r) { return show_clock(r.conditions.cpu_clock); });
  if (has_gpu)
    row("GPU clock", [](Result r) { return r.setting.device.gpu ? show_clock(r.conditions.gpu_clock) : ""; });
  row("other load", [](Result r) { return show_load(r.conditions); });
  return table;
}

Table launch_table(const BenchResult& result) {
  double total = 0;
  for (const KernelTime& kernel : result.kernels) total += kernel.ms;
  Table table{.rows = {{"#", "kernel", "ms", "share", "generator", "configuration", "nodes"}},
              .right_aligned = {0, 2, 3}};
  for (const KernelTime& kernel : result.kernels) {
    table.rows.push_back({std::to_string(table.rows.size() - 1), kernel.name, format("{:.4f}", kernel.ms),
                          show_share(total > 0 ? kernel.ms / total : 0), kernel.generator,
                          kernel.configuration, show_nodes(kernel.nodes)});
  }
  table.rows.push_back({"", "sum", format("{:.4f}", total)});
  return table;
}

std::string show_comparison(const Comparison& comparison, const std::string& own, const std::string& first) {
  const std::string figures = format("{:.3f}× the time (95% interval {:.3f} to {:.3f})", comparison.ratio,
                                     comparison.interval.low, comparison.interval.high);
  if (comparison.difference == Difference::none)
    return format("No difference between {} and {}: {} is within the noise.", own, first, figures);
  return format("{} is {} than {}: it takes {}.", own, comparison.difference, first, figures);
}

void add_findings(std::vector<std::string>& sentences, const std::vector<Finding>& findings) {
  for (const Finding& finding : findings) {
    const std::string sentence = format("{}: {}", finding.is_warning ? "warning" : "note", finding.message());
    if (std::ranges::count(sentences, sentence) == 0) sentences.push_back(sentence);
  }
}

Table kernel_table(const Profile& profile) {
  Table table{.rows = {{"#", "kernel", "ms", "share", "arithmetic", "bytes", "bound", "of ceiling", "shapes",
                        "generator", "nodes"}},
              .right_aligned = {0, 2, 3, 4, 5, 7}};
  const double total = profile.total_ms();
  for (const KernelProfile& kernel : profile.kernels) {
    const std::optional<Roof>& roof = kernel.roof;
    table.rows.push_back(
        {std::to_string(kernel.number), kernel.name + (kernel.runs > 1 ? format(" (×{})", kernel.runs) : ""),
         format("{:.4f}", kernel.ms), show_share(kernel.ms / total),
         roof ? show_amount(roof->counts.flops, "FLOP") : unavailable,
         roof ? show_amount(roof->counts.bytes(), "B") : unavailable,
         roof ? show_bound(roof->floor) : unavailable, roof ? show_share(roof->fraction) : unavailable,
         show_shapes(kernel), show_generator(kernel), show_nodes(kernel.nodes)});
  }
  return table;
}

}  // namespace

std::string to_string(std::span<const Section> sections) {
  std::string text;
  for (const auto& [heading, sentences, table] : sections) {
    if (!text.empty()) text += '\n';
    if (!heading.empty()) text += visible(heading) + '\n';
    text += to_string(table);
    for (const std::string& sentence : sentences) text += visible(sentence) + '\n';
  }
  return text;
}

std::vector<Section> sections_of(std::span<const BenchResult> results) {
  std::vector<Section> sections{{.table = bench_table(results)}};
  std::vector<std::string> sentences;
  for (const BenchResult& result : results) {
    if (!result.against_first) continue;
    sentences.push_back(
        show_comparison(*result.against_first, label_of(result, results), label_of(results[0], results)));
  }
  // The machine's are the same for all, but for their figures.
  std::set<std::string> of_machine;
  for (const BenchResult& result : results) {
    std::vector<Finding> findings = result.findings;
    std::erase_if(findings, [&](const Finding& finding) {
      return (finding.kind == "other_load" || finding.kind == "clock_fell") &&
             of_machine.contains(finding.kind);
    });
    for (const Finding& finding : findings) of_machine.insert(finding.kind);
    add_findings(sentences, findings);
  }
  if (!sentences.empty()) sections.push_back({.sentences = sentences});
  for (const BenchResult& result : results) {
    if (!result.kernels.empty())
      sections.push_back({"kernels of " + label_of(result, results), {}, launch_table(result)});
  }
  return sections;
}

std::vector<Section> sections_of(const Profile& profile) {
  Section findings{"findings"};
  add_findings(findings.sentences, profile.findings);
  if (std::ranges::none_of(profile.findings, &Finding::is_warning))
    findings.sentences.insert(findings.sentences.begin(), "Nothing is amiss.");
  return {{.table = setting_table(profile)},
          findings,
          {.table = kernel_table(profile)},
          {.sentences = {show_total(profile)}, .table = overhead_table(profile)},
          {.table = thread_table(profile)},
          {.table = ceiling_table(profile.ceilings)}};
}

std::string show_network(const Setting& setting) {
  if (!setting.sending) return "";
  return format("{} for a run, {} to send {}", show_ms(setting.network_ms.value_or(0)),
                show_ms(setting.sending->sending_seconds * 1e3), show_bytes(setting.sending->sent_bytes));
}

Table setting_table(const Profile& profile) {
  const Setting& setting = profile.setting;
  const Latency& latency = profile.latency_ms;
  Table table{.rows = {{"model", setting.model},
                       {"device", format("{}: {}", show_device(setting), setting.device.name)},
                       {"target", show_target(setting)},
                       {"threads", std::to_string(setting.threads)}}};
  for (const artifact::Port& input : setting.inputs)
    table.rows.push_back({"input " + input.name, to_string(input.type)});
  table.rows.push_back({"compile", show_compile_time(setting.start_up)});
  table.rows.push_back({"latency", format("{} (the median of {} runs; p90 {})", show_ms(latency.median),
                                          profile.runs, show_ms(latency.p90))});
  if (setting.sending) table.rows.push_back({"network, apart", show_network(setting)});
  table.rows.push_back({"CPU clock", show_clock(profile.conditions.cpu_clock)});
  if (setting.device.gpu) table.rows.push_back({"GPU clock", show_clock(profile.conditions.gpu_clock)});
  table.rows.push_back({"other load", show_load(profile.conditions)});
  return table;
}

Table overhead_table(const Profile& profile) {
  Table table{.rows = {{"where", "ms", "share"}}, .right_aligned = {1, 2}};
  const auto add = [&](const std::string& name, double ms) {
    table.rows.push_back({name, format("{:.4f}", ms), show_share(ms / profile.total_ms())});
  };
  add("kernels", profile.kernel_ms());
  for (const Overhead& row : profile.overheads) add(row.name, row.ms);
  return table;
}

Table thread_table(const Profile& profile) {
  Table table{.rows = {{"thread", "working", "spinning", "sleeping"}}, .right_aligned = {1, 2, 3}};
  for (const auto& [working, spinning, sleeping] : profile.threads) {
    table.rows.push_back({table.rows.size() == 1 ? "caller" : format("worker {}", table.rows.size() - 1),
                          show_ms(working * 1e3), show_ms(spinning * 1e3), show_ms(sleeping * 1e3)});
  }
  return table;
}

Table ceiling_table(const Ceilings& ceilings) {
  Table table{.rows = {{"ceiling", ceilings.from_cache ? "from the cache"
                                                       : "measured in " + show_ms(ceilings.measuring_ms)},
                       {"arithmetic in f32", show_amount(ceilings.flops, "FLOP/s")}}};
  if (ceilings.integer_flops)
    table.rows.push_back({"integer dot products", show_amount(*ceilings.integer_flops, "OP/s")});
  if (ceilings.matrix_flops)
    table.rows.push_back({"matrix units", show_amount(*ceilings.matrix_flops, "FLOP/s")});
  for (const Bandwidth& rates : ceilings.levels()) {
    table.rows.push_back(
        {rates.level, format("{} reading, {} reading and writing", show_amount(rates.reading, "B/s"),
                             show_amount(rates.updating, "B/s"))});
  }
  table.rows.push_back({"the smallest kernel", show_number(ceilings.launch_seconds * 1e6) + " µs"});
  return table;
}

std::string show_total(const Profile& profile) {
  return format("These add up to {}, which is {} of the latency.{}", show_ms(profile.total_ms()),
                show_share(profile.total_ms() / profile.latency_ms.median),
                profile.overlap_ms > 0
                    ? format(" Timed one by one, the kernels take {} more.", show_ms(profile.overlap_ms))
                    : "");
}

std::string show_shapes(const KernelProfile& kernel) {
  const auto show = [](std::span<const TensorType> types) {
    std::vector<std::string> shapes;
    for (const auto& [dtype, shape] : types)
      shapes.push_back(to_string(shape) + (dtype == DType::f32 ? "" : " " + to_string(dtype)));
    return show_nodes(shapes);
  };
  if (kernel.results.empty()) return "";
  return format("{}{}→ {}", show(kernel.operands), kernel.operands.empty() ? "" : " ", show(kernel.results));
}

std::string show_generator(const KernelProfile& kernel) {
  return compile::candidate_name(kernel.generator, kernel.configuration);
}

std::string show_bound(const Floor& floor) {
  const bool names_level = floor.bound == Bound::memory && floor.level != "memory";
  return to_string(floor.bound) + (names_level ? format(" ({})", floor.level) : "");
}

Table vectorisation_table(std::span<const KernelCode> kernels) {
  Table table{.rows = {{"#", "kernel", "generator", "vectorised", "instructions", "width", "inner loop",
                        "vector arithmetic", "spills"}},
              .right_aligned = {0, 5, 6, 7}};
  for (const auto& [number, name, generator, found] : kernels) {
    std::vector<std::string>& row =
        table.rows.emplace_back(std::vector{std::to_string(number), name, generator});
    if (!found) {
      row.emplace_back(unavailable);
      continue;
    }
    std::string spills = unavailable;
    if (found->stack_bytes)
      spills = *found->stack_bytes == 0 ? "none" : format("{} bytes of stack", *found->stack_bytes);
    if (found->vector_spills && found->scalar_spills) {
      spills = *found->vector_spills + *found->scalar_spills == 0
                   ? "none"
                   : format("{} vector, {} scalar", *found->vector_spills, *found->scalar_spills);
    }
    row.insert(row.end(), {found->is_vectorised ? "yes" : "no", found->instruction_set,
                           found->vector_bits > 0 ? format("{} bits", found->vector_bits) : "-",
                           format("{}{}", found->has_loop ? "" : "no loop: ", found->instructions),
                           show_share(found->vector_share()), spills});
  }
  return table;
}

}  // namespace strop::measure
