#include "base/scalar_op.hpp"

#include "base/error.hpp"

namespace strop {
namespace {

struct Traits {
  const char* name;
  int operands;
};

Traits traits(ScalarOp op) {
  switch (op) {
    case ScalarOp::add: return {"add", 2};
    case ScalarOp::subtract: return {"subtract", 2};
    case ScalarOp::multiply: return {"multiply", 2};
    case ScalarOp::divide: return {"divide", 2};
    case ScalarOp::min: return {"min", 2};
    case ScalarOp::max: return {"max", 2};
    case ScalarOp::negate: return {"negate", 1};
    case ScalarOp::abs: return {"abs", 1};
    case ScalarOp::sqrt: return {"sqrt", 1};
    case ScalarOp::exp: return {"exp", 1};
    case ScalarOp::tanh: return {"tanh", 1};
    case ScalarOp::erf: return {"erf", 1};
    case ScalarOp::sigmoid: return {"sigmoid", 1};
    case ScalarOp::less: return {"less", 2};
    case ScalarOp::select: return {"select", 3};
    case ScalarOp::cast: return {"cast", 1};
  }
  bug("unknown scalar operation");
}

}  // namespace

int operand_count(ScalarOp op) { return traits(op).operands; }
std::string to_string(ScalarOp op) { return traits(op).name; }

}  // namespace strop
