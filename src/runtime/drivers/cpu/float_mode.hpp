#pragma once

#include <cstdint>

namespace strop::runtime::cpu {

/// While it lives, this thread rounds to nearest, traps nothing and takes subnormal numbers for zero. So
/// results do not depend on the caller's mode, and a tiny weight does not cost a hundred cycles at each use.
class KernelFloatMode {
 public:
  KernelFloatMode();
  ~KernelFloatMode();
  KernelFloatMode(const KernelFloatMode&) = delete;
  KernelFloatMode& operator=(const KernelFloatMode&) = delete;

 private:
  uint64_t callers_;
};

}  // namespace strop::runtime::cpu
