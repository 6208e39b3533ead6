#include "target/gpu.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "target/gpu_families.hpp"

namespace strop {
namespace {

constexpr std::array apis{Api::opencl, Api::vulkan, Api::opengl, Api::opengl_es};

// Adds to a family's limits what holds for every device of its API.
Gpu with_limits_of_api(Gpu gpu) {
  const Api api = gpu.api;
  GpuLimits& limits = gpu.limits;
  if (api == Api::opencl) {
    limits.has_i64 = true;
    limits.buffers = std::max(limits.buffers, 16);
  } else if (gpu.family == "generic") {
    limits.loop_rounds = 65535;  // a file for any device must also run on Mesa's software ones
  }
  if (api == Api::opengl) limits.has_i64 = false;
  if (api == Api::opengl_es) limits.has_i64 = limits.has_f64 = false;
  return gpu;
}

std::vector<Gpu> known_gpus() {
  std::vector<Gpu> gpus;
  for (const Api api : apis) {
    for (const Gpu& family : gpu_families(api)) gpus.push_back(with_limits_of_api(family));
  }
  for (const Gpu& gpu : cuda_families()) gpus.push_back(gpu);
  for (const Gpu& gpu : metal_families()) gpus.push_back(gpu);
  return gpus;
}

}  // namespace

std::optional<Gpu> parse_gpu(std::string_view name) {
  if (name == to_string(Api::cuda)) name = "cuda:sm_80";
  for (const Gpu& gpu : known_gpus()) {
    if (to_string(gpu) == name) return gpu;
  }
  return std::nullopt;
}

std::vector<std::string> gpu_target_names() {
  std::vector<std::string> names;
  for (const Gpu& gpu : known_gpus()) names.push_back(to_string(gpu));
  return names;
}

std::string to_string(const Gpu& gpu) {
  return gpu.family == "generic" ? to_string(gpu.api) : format("{}:{}", gpu.api, gpu.family);
}

std::string to_string(Api api) {
  switch (api) {
    case Api::opencl: return "opencl";
    case Api::vulkan: return "vulkan";
    case Api::opengl: return "opengl";
    case Api::opengl_es: return "opengl-es";
    case Api::cuda: return "cuda";
    case Api::metal: return "metal";
  }
  bug("unknown API");
}

std::string to_string(Precision precision) {
  switch (precision) {
    case Precision::f32: return "f32";
    case Precision::f16: return "f16";
    case Precision::tf32: return "tf32";
  }
  bug("unknown precision");
}

std::string fingerprint(const Gpu& gpu) {
  // Binding every field makes a new one a compile error here, and not a stale cache entry.
  const auto& [api, family, limits, units, multiplies, subgroup, items, unit_registers, item_registers,
               fast_shared, vectors, l1_rate, l2_rate, memory_rate, latency, launch, block, precision,
               unit_shared, matrix_multiplies] = gpu;
  const auto& [group, shared, buffer, buffers, i64, f64, f16, matrices, rounds, capability, exchange, dots] =
      limits;
  return format("{} {} {} {} {} {} {} {} {} {} {} {} {} {} {} {}", api, family, units, multiplies, subgroup,
                items, unit_registers, item_registers, fast_shared, vectors, l1_rate, l2_rate, memory_rate,
                latency, launch, block) +
         format(" {} {} {} {} {} {} {} {} {} {} {} {} {} {} {}", group, shared, buffer, buffers, i64, f64,
                f16, matrices, rounds, precision, capability, unit_shared, matrix_multiplies, exchange, dots);
}

}  // namespace strop
