#pragma once

#include "compile/gpu/code.hpp"

namespace strop::compile::gpu {

/// The least that a device must offer to run a program that was made for `gpu`.
GpuLimits needs_of(const artifact::GpuProgram& program, const DeviceKernels& kernels, const Gpu& gpu);

}  // namespace strop::compile::gpu
