#include "compile/gpu/code.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "base/parallel.hpp"
#include "emit/gpu_code.hpp"
#include "emit/nvrtc.hpp"

namespace strop::compile::gpu {
namespace {

artifact::GpuKernel compiled(artifact::GpuKernel kernel, const Gpu& gpu) {
  if (gpu.api == Api::vulkan) kernel.binary = emit::compile_to_spirv(kernel.source);
  if (gpu.api != Api::cuda) return kernel;
  emit::CudaCode code = emit::compile_with_nvrtc(kernel.source, gpu);
  kernel.binary = std::move(code.cubin);
  kernel.ptx = std::move(code.ptx);
  return kernel;
}

}  // namespace

std::vector<std::function<void()>> print_kernels(const DeviceKernels& kernels, const Gpu& gpu,
                                                 std::vector<artifact::GpuKernel>& printed, CodeMemo* memo) {
  if (gpu.api == Api::cuda && gpu.limits.capability < turing) {
    refuse(
        Fault::device,
        "Strop's CUDA needs sm_75 or newer, and this card is {}. Use `--device vulkan` or `--device opencl`",
        gpu.family);
  }
  printed.resize(kernels.size());
  parallel_for(kernels.size(), [&](size_t which) {
    const kernel::Kernel& kernel = *kernels[which];
    const auto arguments = std::ranges::count_if(kernel.buffers, &kernel::BufferDeclaration::is_argument);
    printed[which] = {.source = emit::gpu_source(kernel, gpu),
                      .group_size = kernel.group_size,
                      .arguments = static_cast<int>(arguments),
                      .shared_bytes = gpu.api == Api::cuda ? kernel.shared_bytes : 0};
  });

  std::vector<artifact::GpuKernel*> order;
  for (artifact::GpuKernel& kernel : printed) order.push_back(&kernel);
  std::ranges::stable_sort(order, std::greater{}, [](const auto* kernel) { return kernel->source.size(); });
  std::vector<std::function<void()>> jobs;
  for (artifact::GpuKernel* kernel : order) {
    jobs.emplace_back([kernel, &gpu, memo] {
      const auto make = [&] { return compiled(*kernel, gpu); };
      const auto text = [&] {
        return format("{} {} {}", kernel->group_size, kernel->shared_bytes, kernel->source);
      };
      *kernel = memo != nullptr ? memo->gpu_kernels.of(text(), make) : make();
    });
  }
  return jobs;
}

}  // namespace strop::compile::gpu
