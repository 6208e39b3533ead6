#include "base/scalar_op.hpp"

#include "base/error.hpp"

namespace strop {
namespace {

enum class Domain : uint8_t { any, integers, floats };

struct OpTraits {
  const char* name;
  int operands;
  Domain domain = Domain::any;
};

OpTraits traits_of(ScalarOp op) {
  switch (op) {
    case ScalarOp::add: return {"add", 2};
    case ScalarOp::subtract: return {"subtract", 2};
    case ScalarOp::multiply: return {"multiply", 2};
    case ScalarOp::divide: return {"divide", 2};
    case ScalarOp::remainder: return {"remainder", 2};
    case ScalarOp::min: return {"min", 2};
    case ScalarOp::max: return {"max", 2};
    case ScalarOp::negate: return {"negate", 1};
    case ScalarOp::abs: return {"abs", 1};
    case ScalarOp::less: return {"less", 2};
    case ScalarOp::equal: return {"equal", 2};
    case ScalarOp::select: return {"select", 3};
    case ScalarOp::cast: return {"cast", 1};
    case ScalarOp::reinterpret: return {"reinterpret", 1};
    case ScalarOp::bit_and: return {"and", 2, Domain::integers};
    case ScalarOp::bit_or: return {"or", 2, Domain::integers};
    case ScalarOp::bit_xor: return {"xor", 2, Domain::integers};
    case ScalarOp::shift_left: return {"shift_left", 2, Domain::integers};
    case ScalarOp::shift_right: return {"shift_right", 2, Domain::integers};
    case ScalarOp::floor: return {"floor", 1, Domain::floats};
    case ScalarOp::round: return {"round", 1, Domain::floats};
    case ScalarOp::sqrt: return {"sqrt", 1, Domain::floats};
    case ScalarOp::exp: return {"exp", 1, Domain::floats};
    case ScalarOp::expm1: return {"expm1", 1, Domain::floats};
    case ScalarOp::log: return {"log", 1, Domain::floats};
    case ScalarOp::log1p: return {"log1p", 1, Domain::floats};
    case ScalarOp::power: return {"power", 2};
    case ScalarOp::sin: return {"sin", 1, Domain::floats};
    case ScalarOp::cos: return {"cos", 1, Domain::floats};
    case ScalarOp::atan: return {"atan", 1, Domain::floats};
    case ScalarOp::tanh: return {"tanh", 1, Domain::floats};
    case ScalarOp::erf: return {"erf", 1, Domain::floats};
    case ScalarOp::sigmoid: return {"sigmoid", 1, Domain::floats};
  }
  bug("unknown scalar operation");
}

}  // namespace

int operand_count(ScalarOp op) { return traits_of(op).operands; }

bool accepts(ScalarOp op, DType operand) {
  const Domain domain = traits_of(op).domain;
  return domain == Domain::any || (domain == Domain::floats) == is_float(operand);
}

std::string to_string(ScalarOp op) { return traits_of(op).name; }

}  // namespace strop
