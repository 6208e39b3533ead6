#pragma once

#include "kernel/ir.hpp"
#include "target/target.hpp"

namespace llvm {
class Module;
}

namespace strop::emit {

/// Adds the kernel to `module` as one function with the signature of `artifact::KernelFunction`.
void lower(const kernel::Kernel& kernel, const Target& target, llvm::Module& module);

}  // namespace strop::emit
