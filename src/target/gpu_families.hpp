#pragma once

#include <vector>

#include "target/gpu.hpp"

namespace strop {

/// A typical member of each family as `api` drives it, with limits that all its members have.
std::vector<Gpu> gpu_families(Api api);
/// A description with its API, and what a launch costs there.
Gpu through(Api api, Gpu family);
/// What kernels may use of a device's own limits.
GpuLimits usable_limits(GpuLimits own, const Gpu& family);

/// One for each compute capability, oldest first.
std::vector<Gpu> cuda_families();
Gpu describe_cuda_gpu(const GpuIdentity& identity);

/// One for any Mac, and then Apple's, Intel's and AMD's.
std::vector<Gpu> metal_families();
Gpu describe_metal_gpu(const GpuIdentity& identity);

}  // namespace strop
