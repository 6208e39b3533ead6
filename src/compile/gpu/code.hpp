#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "compile/code_memo.hpp"
#include "kernel/ir.hpp"

namespace strop::compile::gpu {

using DeviceKernels = std::vector<std::shared_ptr<const kernel::Kernel>>;

/// Makes `printed` the kernels as source. Gives the jobs that then compile them there, the longest first.
std::vector<std::function<void()>> print_kernels(const DeviceKernels& kernels, const Gpu& gpu,
                                                 std::vector<artifact::GpuKernel>& printed, CodeMemo* memo);

}  // namespace strop::compile::gpu
