// Metal keeps what it has compiled in a cache of its own, by source, so Strop keeps nothing.
#include "base/parallel.hpp"
#include "base/text.hpp"
#include "runtime/drivers/common.hpp"
#include "runtime/drivers/metal/device.hpp"

namespace strop::runtime::metal {
namespace {

Owned compile_options() {
  Owned options(ns::new_object(class_named("MTLCompileOptions")));
  // The default version follows the SDK of the executable, which may be any Python.
  mtl::set_language(options.get(), mtl::language_2_3);
  if (ns::responds_to(options.get(), selector_named(mtl::set_maths_mode.name)) != 0) {
    mtl::set_maths_mode(options.get(), mtl::maths_safe);
    mtl::set_maths_functions(options.get(), mtl::functions_precise);
  } else {
    mtl::set_fast_maths(options.get(), Bool{});
  }
  return options;
}

Id string_of(const char* text) { return ns::string_with(class_named("NSString"), text); }

Pipeline build_pipeline(const Device& device, const artifact::GpuKernel& kernel, size_t number) {
  const Pool pool;
  const auto reject = [&](std::string_view reason) {
    throw gpu::RejectedKernel(format("the Metal device '{}'", device.identity().name), number,
                              std::string(trimmed(reason)));
  };

  Id source = string_of(kernel.source.c_str());
  if (source == nullptr) reject("its source is not UTF-8. Compile the model again");
  // Warnings set the error too, so only a null result is a failure.
  Id error = nullptr;
  const Owned library(mtl::new_library(device.handle(), source, compile_options().get(), &error));
  if (!library) reject(text_of(ns::description(error)));
  const Owned function(mtl::new_function(library.get(), string_of("run")));
  if (!function) reject("it has no function 'run'. Compile the model again");
  error = nullptr;
  Pipeline pipeline{Owned(mtl::new_pipeline(device.handle(), function.get(), &error)),
                    static_cast<uint64_t>(kernel.group_size)};
  if (!pipeline.state) reject(text_of(ns::description(error)));

  // The limit falls as a kernel takes more registers. Beyond it, a dispatch may silently do nothing.
  if (const uint64_t most = mtl::most_threads(pipeline.state.get()); most < pipeline.group_size) {
    reject(
        format("it needs threadgroups of {} threads, and its pipeline allows {}. Try --target metal, or "
               "another device",
               pipeline.group_size, most));
  }
  const GpuLimits& limits = device.identity().limits;
  const auto width = static_cast<int64_t>(mtl::simd_width(pipeline.state.get()));
  if ((width < limits.exchange_width || (limits.has_matrices && width != matrix_team)) &&
      kernel.source.find("simd") != std::string::npos) {
    reject(
        format("it counts on SIMD groups of {} threads, and its pipeline has {}. Compile the model with "
               "--target metal",
               limits.exchange_width, width));
  }
  return pipeline;
}

}  // namespace

std::vector<Pipeline> build_pipelines(const Device& device, std::span<const artifact::GpuKernel> kernels) {
  std::vector<Pipeline> pipelines(kernels.size());
  parallel_for(kernels.size(), [&](size_t k) { pipelines[k] = build_pipeline(device, kernels[k], k); });
  return pipelines;
}

}  // namespace strop::runtime::metal
