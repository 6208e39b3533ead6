#pragma once

#include <span>

#include "artifact/artifact.hpp"

namespace strop::runtime::cpu {

/// A launch with its addresses and task count filled in.
struct Step {
  artifact::KernelFunction kernel = nullptr;
  void* const* buffers = nullptr;
  int64_t tasks = 0;
};

/// One run. Each step begins when all tasks of the one before have ended.
struct Job {
  std::span<const Step> steps;
  const int64_t* symbols = nullptr;
  /// Worker `i` has the scratch at `scratch + i * scratch_stride`.
  std::byte* scratch = nullptr;
  size_t scratch_stride = 0;
};

}  // namespace strop::runtime::cpu
