#include "cli/commands.hpp"
#include "cli/inputs.hpp"
#include "cli/model.hpp"
#include "measure/bench.hpp"
#include "measure/tensors.hpp"
#include "runtime/devices.hpp"

namespace strop::cli {
namespace {

Json input_to_json(const artifact::Port& port) {
  return Json::object({{"name", port.name},
                       {"dtype", to_string(port.type.dtype)},
                       {"shape", Json::array(to_extents(port.type.shape))}});
}

Json kernel_to_json(const measure::KernelTime& kernel) {
  return Json::object({{"name", kernel.name},
                       {"ms", kernel.ms},
                       {"generator", kernel.generator},
                       {"configuration", kernel.configuration},
                       {"nodes", Json::array(kernel.nodes)}});
}

Json result_to_json(const measure::BenchResult& result) {
  const auto [median, p90, p99, min] = result.latency_ms;
  Json::Fields fields{
      {"device", result.device},
      {"target", result.target},
      {"threads", result.threads},
      {"precision", "f32"},
      {"inputs", Json::array(result.inputs, input_to_json)},
      {"compile_ms", result.start_up.compile_ms},
      {"from_cache", result.start_up.from_cache},
      {"load_ms", result.start_up.load_ms},
      {"first_run_ms", result.first_run_ms},
      {"runs", result.runs},
      {"latency_ms", Json::object({{"median", median}, {"p90", p90}, {"p99", p99}, {"min", min}})},
      {"upload_ms", result.upload_ms},
      {"execute_ms", result.execute_ms},
      {"download_ms", result.download_ms},
      {"cpu_ms_per_run", result.cpu_ms_per_run},
      {"peak_memory_bytes", result.peak_memory_bytes}};
  if (!result.kernels.empty()) fields.emplace_back("kernels", Json::array(result.kernels, kernel_to_json));
  return Json::object(fields);
}

}  // namespace

Report bench_command(const Arguments& arguments) {
  // An absent device is refused before time is spent on the others.
  for (const std::string& device : arguments.devices) runtime::find_device(device);
  const measure::ModelFile file = read_model(arguments, {"--shape", "--dim"});
  check_supported(file, arguments);
  const Inputs given = read_inputs(arguments, signature_of(file, arguments));

  std::vector<measure::BenchResult> results;
  for (const std::string& device : arguments.devices) {
    const Progress progress(
        format("{} on {}", file.compiled ? "measuring" : "compiling and measuring", device));
    const measure::OpenModel opened = measure::open_model(file, given.request, {device, arguments.threads});
    const std::vector<graph::Tensor> inputs = complete_inputs(given, file, opened.model);
    results.push_back(measure::bench(opened, measure::views_of(inputs),
                                     {.seconds = arguments.seconds, .kernels = arguments.kernels}));
  }
  std::string text = to_string(measure::summary_table(results));
  for (const measure::BenchResult& result : results) {
    if (arguments.kernels)
      text += format("\nkernels on {}\n{}", result.device, measure::kernel_table(result));
  }
  return {text, Json::object({{"results", Json::array(results, result_to_json)}})};
}

}  // namespace strop::cli
