#pragma once

#include <functional>

#include "import/onnx/operators.hpp"

// What the families of elementwise operators share.
namespace strop::import::onnx {

using UnaryBody = std::function<Scalar(const Scalar&)>;

inline Scalar number(double value, const Scalar& like) { return graph::literal(value, like.dtype); }
inline Scalar call(ScalarOp op, const Scalar& x) { return graph::apply(op, {x}); }

inline Scalar operator<<(const Scalar& x, const Scalar& count) {
  return graph::apply(ScalarOp::shift_left, {x, count});
}
inline Scalar operator>>(const Scalar& x, const Scalar& count) {
  return graph::apply(ScalarOp::shift_right, {x, count});
}
inline Scalar operator<<(const Scalar& x, int count) { return x << number(count, x); }
inline Scalar operator>>(const Scalar& x, int count) { return x >> number(count, x); }
inline Scalar operator&(const Scalar& x, int mask) { return x & number(mask, x); }

/// log(1 + exp(x)), in a form that cannot overflow.
inline Scalar softplus_of(const Scalar& x) {
  return max(x, number(0, x)) + call(ScalarOp::log1p, call(ScalarOp::exp, -call(ScalarOp::abs, x)));
}

/// The node's result is `body` of each element of its first input.
Values map_input(Node& node, const UnaryBody& body);
/// The same, but refuses an input that is not of a floating-point type.
Values map_floats(Node& node, const UnaryBody& body);
/// The same as `map_input`, but integers are computed as f64 and then rounded towards zero.
Values map_as_reals(Node& node, const UnaryBody& body);

template <ScalarOp op>
Values unary_on_floats(Node& node) {
  return map_floats(node, [](const Scalar& x) { return call(op, x); });
}

template <ScalarOp op>
Values binary(Node& node) {
  return {node.map({node.input(0), node.input(1)}, [](const Scalars& x) { return graph::apply(op, x); })};
}

}  // namespace strop::import::onnx
