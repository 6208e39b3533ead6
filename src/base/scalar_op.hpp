#pragma once

#include <cstdint>
#include <string>

namespace strop {

/// Arithmetic on one element, shared by the graph and the kernel IR. Operands have one type, which is the
/// result's too, except where a line says otherwise. Integers wrap.
enum class ScalarOp : uint8_t {
  add,
  subtract,
  multiply,
  divide,  ///< integers round towards zero
  min,     ///< NaN if either operand is
  max,     ///< NaN if either operand is
  negate,
  abs,
  sqrt,
  exp,
  tanh,
  erf,
  sigmoid,
  less,    ///< gives a boolean
  select,  ///< (boolean, if true, if false)
  cast,    ///< to the result's type; floats round towards zero and saturate, and NaN gives 0
};

int operand_count(ScalarOp op);
std::string to_string(ScalarOp op);

}  // namespace strop
