#include "timing/machine.hpp"

#include <cstdlib>

#include "base/clocks.hpp"
#include "base/pci_vendors.hpp"
#include "base/process.hpp"
#include "base/processors.hpp"
#include "timing/nvml.hpp"

namespace strop::timing {
namespace {

void note_clocks(MachineState& state, const Clocks& clocks, bool is_of_gpu) {
  (is_of_gpu ? state.gpu_mhz : state.cpu_mhz) = clocks.highest_mhz;
  for (const auto& [files, value, fastest] : clocks.settings)
    state.governors.push_back({is_of_gpu, files, value, fastest});
}

}  // namespace

MachineState look_at_machine(const runtime::Device& device) {
  const char* given = std::getenv("STROP_SYSTEM_ROOT");
  const std::string root = given != nullptr ? given : "";
  const std::vector<int> processors = allowed_processors();
  MachineState state{.processors = static_cast<int>(processors.size()),
                     .cores = physical_core_count(processors, root),
                     .quota = cgroup_quota(root)};
  note_clocks(state, processor_clocks(processors, root), false);
  if (const std::optional<GpuIdentity>& gpu = device.gpu) {
    note_clocks(state, gpu_clocks(gpu->vendor_id, root), true);
    if (!state.gpu_mhz && (gpu->api == Api::cuda || gpu->vendor_id == pci::nvidia))
      state.gpu_mhz = nvidia_clock_mhz(gpu->name);
  }
  if (const std::optional<ProcessorTimes> times = processor_times(processors, root)) {
    state.busy_seconds = times->busy_seconds;
    state.idle_seconds = times->idle_seconds;
  }
  state.own_seconds = process_cpu_seconds();
  if (const int64_t peak = peak_memory_bytes(); peak > 0) state.peak_memory_bytes = peak;
  return state;
}

}  // namespace strop::timing
