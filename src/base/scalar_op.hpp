#pragma once

#include <cstdint>
#include <string>

#include "base/dtype.hpp"

namespace strop {

/// Arithmetic on one element, shared by the graph and the kernel IR. Operands have one type, which is the
/// result's too, except where a line says otherwise. Integers wrap.
enum class ScalarOp : uint8_t {
  add,
  subtract,
  multiply,
  divide,     ///< integers round towards zero; an integer divisor of 0 ends the run
  remainder,  ///< of that division, with the dividend's sign: C's `%` and `fmod`
  min,        ///< NaN if either operand is
  max,        ///< NaN if either operand is
  power,      ///< of integers, a negative exponent gives 0 unless the base is 1 or -1
  negate,
  abs,
  less,         ///< gives a boolean
  equal,        ///< gives a boolean
  select,       ///< (boolean, if true, if false)
  cast,         ///< to the result's type; floats round towards zero and saturate, and NaN gives 0
  reinterpret,  ///< the same bits as the result's type, which has the same size

  // Of integers and booleans.
  bit_and,
  bit_or,
  bit_xor,
  shift_left,   ///< a count that is negative, or the type's width or more, shifts every bit out
  shift_right,  ///< likewise; a signed integer keeps its sign

  // Of floating-point numbers, as in C.
  floor,
  round,  ///< halves go to the even neighbour
  sqrt,
  exp,
  expm1,
  log,
  log1p,

  sin,
  cos,
  atan,
  tanh,
  erf,
  sigmoid,
};

int operand_count(ScalarOp op);
bool accepts(ScalarOp op, DType operand);
inline bool compares(ScalarOp op) { return op == ScalarOp::less || op == ScalarOp::equal; }
inline bool converts(ScalarOp op) { return op == ScalarOp::cast || op == ScalarOp::reinterpret; }
std::string to_string(ScalarOp op);

}  // namespace strop
