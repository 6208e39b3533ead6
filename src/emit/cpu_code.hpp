#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "kernel/ir.hpp"
#include "target/target.hpp"

// Kernel IR to machine code, through LLVM. No LLVM type appears outside `emit/llvm`.
namespace strop::emit {

/// A relocatable ELF object that holds one kernel.
using Object = std::vector<char>;

/// Any number of threads may compile at once.
Object compile_kernel(const kernel::Kernel& kernel, const Target& target);

/// The LLVM IR that `compile_kernel` generates code from.
std::string llvm_source(const kernel::Kernel& kernel, const Target& target);

struct Placement {
  size_t entry = 0;
  size_t instruction_bytes = 0;
};

/// Links an object onto the end of a flat image, which will run at any multiple of 4096. An object that needs
/// an outside symbol or an absolute address is a bug.
Placement link(const Object& object, std::vector<std::byte>& image);

/// One line for each instruction, addressed from `address`.
std::string disassemble(std::span<const std::byte> instructions, size_t address, Isa isa);

}  // namespace strop::emit
