// Every rate and time is an estimate. So is any other figure for which no source is named, but NVIDIA's.
#include "target/gpu_families.hpp"

#include <algorithm>
#include <cctype>
#include <cstdlib>

#include "base/pci_vendors.hpp"
#include "base/text.hpp"

namespace strop {
namespace {

// An H100, whose multiprocessors each hold 64 warps and 65,536 registers.
Gpu nvidia(Api api) {
  return {.family = "nvidia",
          .limits = {.group_size = 1024,
                     .shared_bytes = 48 << 10,
                     .buffer_bytes = 1 << 30,
                     .buffers = 16,
                     .has_i64 = true,
                     .has_f64 = true,
                     .has_dot_products = api == Api::vulkan},
          .units = 132,
          .multiplies_per_unit = 128,
          .subgroup = 32,
          .items_per_unit = 2048,
          .registers_per_unit = 65536,
          .registers_per_item = 200,
          .l1_bytes_per_cycle = 128,
          .l2_bytes_per_cycle = 28,
          .memory_bytes_per_cycle = 1500,
          .memory_latency = 400,
          .launch_cycles = 4000};
}

// A Radeon of the middle range. The wavefront of 64 is from ROCm's "AMD GPU specifications"; RDNA's drivers
// may report 32. The register file is GCN's, the smallest.
Gpu amd() {
  return {.family = "amd",
          .limits = {.group_size = 256, .shared_bytes = 32 << 10, .buffers = 16, .has_i64 = true},
          .units = 32,
          .multiplies_per_unit = 64,
          .subgroup = 64,
          .items_per_unit = 2048,
          .registers_per_unit = 65536,
          .registers_per_item = 128,
          .l1_bytes_per_cycle = 64,
          .l2_bytes_per_cycle = 24,
          .memory_bytes_per_cycle = 128,
          .memory_latency = 350,
          .launch_cycles = 6000};
}

// A unit is 8 execution units of 7 threads, each with 4 kB of registers for 16 items. Intel's "OpenCL
// Developer Guide for Processor Graphics" asks for groups of 64 to 256 where there are barriers, and says
// that two groups with 32 kB each fill a unit's local memory.
constexpr int execution_units_per_unit = 8;
Gpu intel() {
  return {.family = "intel",
          .limits = {.group_size = 256, .shared_bytes = 32 << 10, .buffers = 12},
          .units = 6,
          .multiplies_per_unit = 64,
          .subgroup = 16,
          .items_per_unit = 896,
          .registers_per_unit = 57344,
          .registers_per_item = 64,
          .l1_bytes_per_cycle = 64,
          .l2_bytes_per_cycle = 32,
          .memory_bytes_per_cycle = 32,
          .memory_latency = 250,
          .launch_cycles = 8000};
}

// Bifrost, as a G52, within limits that every Mali has. Arm's OpenCL developer guides say that local memory
// is main memory behind the cache, and that groups of 4 to 64 are best. In all three kinds of Mali the warp,
// the resident items and the arithmetic are from the "Arm Mali GPU Datasheet" of 2021.
Gpu mali() {
  return {.family = "mali",
          .limits = {.group_size = 64},
          .units = 2,
          .multiplies_per_unit = 24,
          .subgroup = 8,
          .items_per_unit = 768,
          .registers_per_unit = 24576,
          .registers_per_item = 64,
          .has_fast_shared = false,
          .l1_bytes_per_cycle = 32,
          .l2_bytes_per_cycle = 16,
          .memory_bytes_per_cycle = 8,
          .memory_latency = 200,
          .launch_cycles = 15000};
}

// A G77, which stands for all that are later too.
Gpu mali_valhall(Api api) {
  Gpu gpu = mali();
  gpu.family = "mali-valhall";
  gpu.limits.group_size = 128;
  gpu.limits.has_dot_products = api == Api::opencl;
  gpu.units = 4;
  gpu.multiplies_per_unit = 32;
  gpu.subgroup = 16;
  gpu.items_per_unit = 1024;
  gpu.registers_per_unit = 32768;
  gpu.l1_bytes_per_cycle = 64;
  gpu.memory_bytes_per_cycle = 20;
  return gpu;
}

// A T860 with four cores, as in the RK3399. The "Mali Midgard OpenCL Developer Guide" says that code must be
// written in 128-bit vectors, and that a complex kernel is allowed only a smaller group. There are no warps.
Gpu mali_midgard() {
  Gpu gpu = mali();
  gpu.family = "mali-midgard";
  gpu.units = 4;
  gpu.multiplies_per_unit = 8;
  gpu.subgroup = 1;
  gpu.items_per_unit = 256;
  gpu.registers_per_unit = 4096;
  gpu.registers_per_item = 48;
  gpu.wants_vectors = true;
  gpu.l1_bytes_per_cycle = 16;
  gpu.l2_bytes_per_cycle = 8;
  return gpu;
}

// The 600 series. The resident items are from Mesa's table of these devices. Qualcomm's "OpenCL General
// Programming and Optimization" says that buffers are cached only in the L2, and that registers spill to
// main memory.
Gpu adreno() {
  return {.family = "adreno",
          .units = 2,
          .multiplies_per_unit = 128,
          .subgroup = 64,
          .items_per_unit = 2048,
          .registers_per_unit = 49152,
          .registers_per_item = 64,
          .l1_bytes_per_cycle = 64,
          .l2_bytes_per_cycle = 32,
          .memory_bytes_per_cycle = 40,
          .memory_latency = 150,
          .launch_cycles = 10000};
}

constexpr int largest_unknown_group = 256;

Gpu unknown_gpu() { return {.limits = {.group_size = largest_unknown_group}}; }

// A unit is a core. It runs one group at a time, pays dearly for a barrier, and compiles large tiles slowly.
Gpu software_gpu() {
  return {.limits = {.group_size = largest_unknown_group},
          .units = 4,
          .multiplies_per_unit = 8,
          .subgroup = 8,
          .items_per_unit = largest_unknown_group,
          .registers_per_unit = 16384,
          .registers_per_item = 48,
          .has_fast_shared = false,
          .l1_bytes_per_cycle = 4,
          .l2_bytes_per_cycle = 16,
          .memory_bytes_per_cycle = 16,
          .memory_latency = 50,
          .launch_cycles = 50000};
}

// A device's vendor and name, as words in lower case.
class Words {
 public:
  explicit Words(const GpuIdentity& identity)
      : text_(lower_case(" " + identity.vendor + " " + identity.name)) {
    for (char& letter : text_) {
      if (std::isalnum(static_cast<unsigned char>(letter)) == 0) letter = ' ';
    }
  }

  [[nodiscard]] bool has(std::initializer_list<std::string_view> starts) const {
    return std::ranges::any_of(starts,
                               [&](std::string_view start) { return find(start) != std::string::npos; });
  }
  /// Of the first word that begins with `start`, or 0.
  [[nodiscard]] int number_after(std::string_view start) const {
    const size_t at = find(start);
    if (at == std::string::npos) return 0;
    return static_cast<int>(std::strtol(text_.c_str() + at + 1 + start.size(), nullptr, 10));
  }

 private:
  /// The place of the space before it.
  [[nodiscard]] size_t find(std::string_view start) const { return text_.find(" " + std::string(start)); }

  std::string text_;
};

Gpu family_of(const GpuIdentity& identity, const Words& words) {
  if (identity.is_software) return software_gpu();
  if (words.has({"mali t"})) return mali_midgard();
  for (const int bifrost : {31, 51, 52, 71, 72, 76}) {
    if (words.number_after("mali g") == bifrost) return mali();
  }
  if (words.has({"mali", "immortalis"})) return mali_valhall(identity.api);
  if (words.has({"adreno", "qualcomm", "freedreno"}) || identity.vendor_id == pci::qualcomm) return adreno();
  if (words.has({"nvidia", "geforce", "nouveau"}) || identity.vendor_id == pci::nvidia)
    return nvidia(identity.api);
  if (words.has({"amd", "radeon", "advanced micro", "gfx"}) || identity.vendor_id == pci::amd) return amd();
  if (words.has({"intel"}) || identity.vendor_id == pci::intel) return intel();
  return unknown_gpu();
}

int units_of(const GpuIdentity& identity, const Words& words, const Gpu& family) {
  if (identity.units > 0) {
    if (identity.api != Api::opencl) return identity.units;
    // OpenCL counts Intel's execution units, and pairs of RDNA's compute units.
    if (family.family == "intel") return std::max(1, identity.units / execution_units_per_unit);
    return words.number_after("gfx") >= 1000 ? 2 * identity.units : identity.units;
  }
  if (family.family.starts_with("mali")) {
    const int cores = std::max(words.number_after("mp"), words.number_after("mc"));
    if (cores > 0) return cores;
  }
  if (family.family == "intel" && words.has({"dg2", "bmg"})) return 32;
  // Only nouveau does not tell, and it mostly drives small cards.
  return family.family == "nvidia" ? 16 : family.units;
}

}  // namespace

Gpu through(Api api, Gpu family) {
  family.api = api;
  // Only Vulkan replays a recording. On an H100 the others take twice as long over a launch.
  if (api != Api::vulkan) family.launch_cycles *= 2;
  return family;
}

std::vector<Gpu> gpu_families(Api api) {
  std::vector<Gpu> families{Gpu{},  nvidia(api),       amd(),          intel(),
                            mali(), mali_valhall(api), mali_midgard(), adreno()};
  for (Gpu& family : families) family = through(api, family);
  return families;
}

GpuLimits usable_limits(GpuLimits own, const Gpu& family) {
  // A device's own limit holds only for kernels with few registers.
  own.group_size = std::min(own.group_size, family.limits.group_size);
  // Kernels index with signed 32-bit integers.
  own.buffer_bytes = std::min<int64_t>(own.buffer_bytes, INT32_MAX) / gpu_alignment * gpu_alignment;
  return own;
}

Gpu describe_gpu(const GpuIdentity& identity) {
  if (identity.api == Api::cuda) return describe_cuda_gpu(identity);
  if (identity.api == Api::metal) return describe_metal_gpu(identity);
  const Words words(identity);
  const Gpu family = family_of(identity, words);
  Gpu gpu = through(identity.api, family);
  gpu.limits = usable_limits(identity.limits, family);
  gpu.units = units_of(identity, words, family);
  gpu.memory_bytes_per_cycle = family.memory_bytes_per_cycle * gpu.units / family.units;
  if (identity.subgroup > 0) gpu.subgroup = identity.subgroup;
  return gpu;
}

}  // namespace strop
