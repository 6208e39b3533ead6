#pragma once

#include <optional>

#include "kernel/builder.hpp"

namespace strop::kernel {

/// Builds exp, tanh, erf or sigmoid of an f32 vector from plain arithmetic, within a few units in the last
/// place. NaN gives NaN. Nothing is returned for the operations that need no expansion.
std::optional<Value> expand_function(Builder& b, ScalarOp op, const std::vector<Value>& operands);

}  // namespace strop::kernel
