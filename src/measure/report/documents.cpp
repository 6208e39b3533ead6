#include "measure/report/documents.hpp"

#include <algorithm>
#include <array>
#include <cmath>

namespace strop::measure {
namespace {

Json::Fields fields_of(const TensorType& type) {
  return {{"dtype", to_string(type.dtype)}, {"shape", Json::array(to_extents(type.shape))}};
}

Json type_to_json(const TensorType& type) { return Json::object(fields_of(type)); }

Json input_to_json(const artifact::Port& port) {
  Json::Fields fields = fields_of(port.type);
  fields.emplace(fields.begin(), "name", port.name);
  return Json::object(fields);
}

Json latency_to_json(const Latency& latency) {
  const auto [median, p90, p99, min] = latency;
  return Json::object({{"median", median}, {"p90", p90}, {"p99", p99}, {"min", min}});
}

Json finding_to_json(const Finding& finding) {
  return Json::object({{"kind", finding.kind},
                       {"severity", finding.is_warning ? "warning" : "note"},
                       {"message", finding.message()},
                       {"evidence", finding.evidence},
                       {"advice", finding.advice},
                       {"ms", finding.ms}});
}

Json conditions_to_json(const Conditions& conditions) {
  const auto mhz = [](const std::optional<ClockRates>& clock) {
    return clock ? Json(clock->late_mhz) : Json();
  };
  const auto governor = [&](bool of_gpu) {
    const auto found = std::ranges::find(conditions.state.governors, of_gpu, &timing::Governor::is_of_gpu);
    return found != conditions.state.governors.end() ? Json(found->setting) : Json();
  };
  return Json::object({{"processors", conditions.state.processors},
                       {"cores", conditions.state.cores},
                       {"quota", conditions.state.quota},
                       {"cpu_governor", governor(false)},
                       {"gpu_governor", governor(true)},
                       {"cpu_mhz", mhz(conditions.cpu_clock)},
                       {"gpu_mhz", mhz(conditions.gpu_clock)},
                       {"other_load", conditions.other_load}});
}

Json::Fields framed(const Setting& setting, const Json::Fields& own, const Conditions& conditions,
                    const std::vector<Finding>& findings) {
  Json::Fields fields{{"model", setting.model},
                      {"device", setting.device.id},
                      {"software", setting.device.is_software},
                      {"target", setting.target},
                      {"threads", setting.threads},
                      {"precision", setting.precision},
                      {"inputs", Json::array(setting.inputs, input_to_json)},
                      {"compile_ms", setting.start_up.compile_ms},
                      {"from_cache", setting.start_up.from_cache},
                      {"load_ms", setting.start_up.load_ms},
                      {"tuned_choices", setting.tuned_choices},
                      {"network", network_to_json(setting)}};
  fields.insert(fields.end(), own.begin(), own.end());
  fields.emplace_back("machine", conditions_to_json(conditions));
  fields.emplace_back("findings", Json::array(findings, finding_to_json));
  return fields;
}

Json interval_to_json(ConfidenceInterval interval) {
  return Json::array(std::array{interval.low, interval.high});
}

Json comparison_to_json(const std::optional<Comparison>& comparison) {
  if (!comparison) return {};
  return Json::object({{"verdict", to_string(comparison->difference)},
                       {"ratio", comparison->ratio},
                       {"interval", interval_to_json(comparison->interval)}});
}

Json time_to_json(const KernelTime& kernel) {
  return Json::object({{"name", kernel.name},
                       {"ms", kernel.ms},
                       {"generator", kernel.generator},
                       {"configuration", kernel.configuration},
                       {"nodes", Json::array(kernel.nodes)}});
}

Json ceilings_to_json(const Ceilings& ceilings) {
  const auto to_json = [](const Bandwidth& rates) {
    return Json::object({{"level", rates.level},
                         {"bytes", static_cast<int64_t>(rates.bytes)},
                         {"reading_bytes_per_second", rates.reading},
                         {"updating_bytes_per_second", rates.updating}});
  };
  return Json::object({{"flops_per_second", ceilings.flops},
                       {"matrix_flops_per_second", ceilings.matrix_flops},
                       {"integer_operations_per_second", ceilings.integer_flops},
                       {"memory", Json::array(ceilings.memory, to_json)},
                       {"launch_ms", ceilings.launch_seconds * 1e3},
                       {"from_cache", ceilings.from_cache},
                       {"measuring_ms", ceilings.measuring_ms}});
}

Json count_to_json(double count) { return count < 9e18 ? Json(std::llround(count)) : Json(count); }

}  // namespace

Json network_to_json(const Setting& setting) {
  if (!setting.sending) return {};
  return Json::object({{"run_ms", setting.network_ms},
                       {"load_ms", setting.sending->sending_seconds * 1e3},
                       {"sent_bytes", setting.sending->sent_bytes}});
}

Json::Fields fields_of(const BenchResult& result) {
  Json::Fields own{{"first_run_ms", result.warm_up.first_run_ms},
                   {"warm_up_ms", result.warm_up.ms},
                   {"steady", result.warm_up.is_steady},
                   {"runs", result.runs},
                   {"latency_ms", latency_to_json(result.latency_ms)},
                   {"median_interval_ms", interval_to_json(result.median_interval_ms)},
                   {"against_first", comparison_to_json(result.against_first)},
                   {"upload_ms", result.upload_ms},
                   {"execute_ms", result.execute_ms},
                   {"download_ms", result.download_ms},
                   {"fps", result.fps},
                   {"late_runs", result.late_runs},
                   {"concurrency", result.concurrency},
                   {"runs_per_second", result.runs_per_second},
                   {"cpu_ms_per_run", result.cpu_ms_per_run},
                   {"peak_memory_bytes", result.conditions.state.peak_memory_bytes}};
  if (!result.kernels.empty()) own.emplace_back("kernels", Json::array(result.kernels, time_to_json));
  return framed(result.setting, own, result.conditions, result.findings);
}

Json::Fields fields_of(const Profile& profile) {
  const auto overhead_to_json = [](const Overhead& row) {
    return Json::object({{"name", row.name}, {"ms", row.ms}});
  };
  const auto thread_to_json = [](const runtime::Trace::Thread& thread) {
    return Json::object({{"working_ms", thread.working * 1e3},
                         {"spinning_ms", thread.spinning * 1e3},
                         {"sleeping_ms", thread.sleeping * 1e3}});
  };
  return framed(profile.setting,
                {{"runs", profile.runs},
                 {"contexts", profile.contexts},
                 {"latency_ms", latency_to_json(profile.latency_ms)},
                 {"kernels", Json::array(profile.kernels, kernel_to_json)},
                 {"overheads", Json::array(profile.overheads, overhead_to_json)},
                 {"overlap_ms", profile.overlap_ms},
                 {"thread_times", Json::array(profile.threads, thread_to_json)},
                 {"ceilings", ceilings_to_json(profile.ceilings)}},
                profile.conditions, profile.findings);
}

Json kernel_to_json(const KernelProfile& kernel) {
  const Roof roof = kernel.roof.value_or(Roof{});
  const auto known = [&](const Json& value) { return kernel.roof ? value : Json(); };
  return Json::object({{"number", kernel.number},
                       {"name", kernel.name},
                       {"nodes", Json::array(kernel.nodes)},
                       {"generator", kernel.generator},
                       {"configuration", kernel.configuration},
                       {"on_host", kernel.is_on_host},
                       {"operands", Json::array(kernel.operands, type_to_json)},
                       {"results", Json::array(kernel.results, type_to_json)},
                       {"runs", kernel.runs},
                       {"ms", kernel.ms},
                       {"flops", known(count_to_json(roof.counts.flops))},
                       {"bytes", known(count_to_json(roof.counts.bytes()))},
                       {"bound", known(to_string(roof.floor.bound))},
                       {"memory_level", known(roof.floor.level)},
                       {"floor_ms", known(roof.floor.seconds * 1e3)},
                       {"fraction_of_ceiling", known(roof.fraction)}});
}

Json code_to_json(const KernelCode& kernel) {
  const Vectorisation found = kernel.vectorisation.value_or(Vectorisation{});
  const auto known = [&](const Json& value) { return kernel.vectorisation ? value : Json(); };
  return Json::object({{"number", kernel.number},
                       {"name", kernel.name},
                       {"generator", kernel.generator},
                       {"vectorised", known(found.is_vectorised)},
                       {"instruction_set", known(found.instruction_set)},
                       {"vector_bits", known(found.vector_bits)},
                       {"has_loop", known(found.has_loop)},
                       {"instructions", known(found.instructions)},
                       {"vector_arithmetic", known(found.vector_arithmetic)},
                       {"scalar_arithmetic", known(found.scalar_arithmetic)},
                       {"vector_share", known(found.vector_share())},
                       {"spills", found.vector_spills},
                       {"scalar_spills", found.scalar_spills},
                       {"stack_bytes", found.stack_bytes}});
}

}  // namespace strop::measure
