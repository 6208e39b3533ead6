// Comparisons, selection, and operations on booleans and bits.
#include <limits>

#include "import/onnx/operators/elementwise.hpp"

namespace strop::import::onnx {
namespace {

Scalar greater(const Scalar& a, const Scalar& b) { return less(b, a); }

// NaN is neither less, equal nor greater.
Scalar at_most(const Scalar& a, const Scalar& b) {
  return is_float(a.dtype) ? less(a, b) | equal(a, b) : !less(b, a);
}

Scalar at_least(const Scalar& a, const Scalar& b) { return at_most(b, a); }

template <Scalar (*compare)(const Scalar&, const Scalar&)>
Values comparison(Node& node) {
  return {node.map({node.input(0), node.input(1)}, [](const Scalars& x) { return compare(x[0], x[1]); })};
}

Values where(Node& node) {
  return {node.map({node.input(0), node.input(1), node.input(2)},
                   [](const Scalars& x) { return select(x[0], x[1], x[2]); })};
}

Values is_nan(Node& node) {
  return map_floats(node, [](const Scalar& x) { return !equal(x, x); });
}

Values is_inf(Node& node) {
  const bool positive = node.flag("detect_positive", true);
  const bool negative = node.flag("detect_negative", true);
  return map_floats(node, [&](const Scalar& x) {
    if (!positive && !negative) return graph::literal(0, DType::boolean);
    constexpr double infinity = std::numeric_limits<double>::infinity();
    return equal(positive && negative ? call(ScalarOp::abs, x) : x,
                 number(positive ? infinity : -infinity, x));
  });
}

void check_booleans(Node& node) {
  const DType dtype = node.dtype(node.input(0));
  if (dtype != DType::boolean) refuse(Fault::model, "expected a bool input, but found {}", dtype);
}

void check_integers(Node& node) {
  const DType dtype = node.dtype(node.input(0));
  if (is_float(dtype) || dtype == DType::boolean)
    refuse(Fault::model, "expected an integer input, but found {}", dtype);
}

template <ScalarOp op>
Values logical(Node& node) {
  check_booleans(node);
  return binary<op>(node);
}

Values logical_not(Node& node) {
  check_booleans(node);
  return map_input(node, [](const Scalar& x) { return !x; });
}

// A literal cannot be a u64 with every bit set.
Values bitwise_not(Node& node) {
  check_integers(node);
  return map_input(node, [](const Scalar& x) { return -x - 1; });
}

Values bit_shift(Node& node) {
  check_integers(node);
  const std::string_view direction = required(node.text("direction"), "direction");
  if (direction != "LEFT" && direction != "RIGHT")
    refuse(Fault::model, "the direction must be 'LEFT' or 'RIGHT', but is '{}'", direction);
  return direction == "LEFT" ? binary<ScalarOp::shift_left>(node) : binary<ScalarOp::shift_right>(node);
}

}  // namespace

std::vector<Operator> logic_operators() {
  return {
      {"And", logical<ScalarOp::bit_and>},
      {"BitShift", bit_shift},
      {"BitwiseAnd", binary<ScalarOp::bit_and>},
      {"BitwiseNot", bitwise_not},
      {"BitwiseOr", binary<ScalarOp::bit_or>},
      {"BitwiseXor", binary<ScalarOp::bit_xor>},
      {"Equal", binary<ScalarOp::equal>},
      {"Greater", comparison<greater>},
      {"GreaterOrEqual", comparison<at_least>},
      {"IsInf", is_inf},
      {"IsNaN", is_nan},
      {"Less", binary<ScalarOp::less>},
      {"LessOrEqual", comparison<at_most>},
      {"Not", logical_not},
      {"Or", logical<ScalarOp::bit_or>},
      {"Where", where},
      {"Xor", logical<ScalarOp::bit_xor>},
  };
}

}  // namespace strop::import::onnx
