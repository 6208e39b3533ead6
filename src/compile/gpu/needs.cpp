#include "compile/gpu/needs.hpp"

#include <algorithm>
#include <cstdint>

#include "compile/gpu/planning.hpp"
#include "kernel/instructions.hpp"
#include "kernel/properties.hpp"

namespace strop::compile::gpu {
namespace {

// Code for a device without a limit on loops also serves one that has, if its loops are short enough.
int64_t rounds_needed(const DeviceKernels& kernels, const GpuLimits& limits) {
  if (limits.loop_rounds != 0) return limits.loop_rounds;
  double rounds = 1;
  for (const auto& kernel : kernels) rounds = std::max(rounds, most_rounds(*kernel));
  rounds *= margin_of_rounds;
  return rounds <= INT32_MAX ? static_cast<int64_t>(rounds) : 0;
}

}  // namespace

GpuLimits needs_of(const artifact::GpuProgram& program, const DeviceKernels& kernels, const Gpu& gpu) {
  const GpuLimits& limits = gpu.limits;
  GpuLimits needs{.group_size = 1,
                  .shared_bytes = 0,
                  .buffer_bytes = 0,
                  .buffers = 0,
                  .loop_rounds = rounds_needed(kernels, limits),
                  .capability = limits.capability};
  for (const artifact::DeviceBlock& block : program.blocks)
    needs.buffer_bytes = std::max(needs.buffer_bytes, block.bytes);
  for (const artifact::GpuKernel& kernel : program.kernels) {
    needs.group_size = std::max(needs.group_size, kernel.group_size);
    needs.buffers = std::max(needs.buffers, kernel.arguments);
  }
  for (const auto& kernel : kernels) {
    needs.shared_bytes = std::max(needs.shared_bytes, kernel->shared_bytes);
    needs.has_i64 = needs.has_i64 || (limits.has_i64 && uses_wide_integers(*kernel));
    needs.has_f64 = needs.has_f64 || uses_type(*kernel, DType::f64);
    needs.has_f16 = needs.has_matrices = needs.has_matrices || uses_matrices(*kernel);
    if (issues(*kernel, kernel::Instruction::exchange)) needs.exchange_width = limits.exchange_width;
    // OpenCL's source brings its own, for a device that has none.
    if (gpu.api != Api::opencl && kernel::has_dot_products(*kernel)) needs.has_dot_products = true;
  }
  return needs;
}

}  // namespace strop::compile::gpu
