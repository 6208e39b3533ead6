#pragma once

#include "kernel/ir.hpp"

// What a finished kernel asks of the device that runs it.
namespace strop::kernel {

/// Whether any of the kernel's values has this type.
bool uses_type(const Kernel& kernel, DType dtype);
/// Whether any of its values or indices could need more than 32 bits.
bool uses_wide_integers(const Kernel& kernel);
bool has_dot_products(const Kernel& kernel);
bool issues(const Kernel& kernel, Instruction instruction);

/// Whether it has values of `matrix_lanes`.
bool uses_matrices(const Kernel& kernel);
/// Those, or the fragments and tiles of CUDA's tensor cores.
bool multiplies_matrices(const Kernel& kernel);

/// Whether a group can do only one of its tasks: it belongs to a cluster, or opens signals.
bool needs_a_group_for_each_task(const Kernel& kernel);

/// The most rounds that one item's loops can take in all, in one task. A `While` makes it infinite.
double most_rounds(const Kernel& kernel);

}  // namespace strop::kernel
