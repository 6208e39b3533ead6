#include <numbers>

#include "import/onnx/operators/elementwise.hpp"

namespace strop::import::onnx {
namespace {

Scalar where_negative(const Scalar& x, const Scalar& instead) {
  return select(less(x, number(0, x)), instead, x);
}

Values relu(Node& node) {
  return map_input(node, [](const Scalar& x) { return max(x, number(0, x)); });
}

Values leaky_relu(Node& node) {
  const double alpha = node.real("alpha").value_or(0.01F);
  return map_floats(node, [&](const Scalar& x) { return where_negative(x, x * alpha); });
}

Values prelu(Node& node) {
  const Values inputs{node.input(0), node.input(1)};
  check_broadcasts_to(node.shape(inputs[1]), node.shape(inputs[0]));
  return {node.map(inputs, [](const Scalars& x) { return where_negative(x[0], x[0] * x[1]); })};
}

Values hard_sigmoid(Node& node) {
  const double alpha = node.real("alpha").value_or(0.2F);
  const double beta = node.real("beta").value_or(0.5);
  return map_floats(node, [&](const Scalar& x) { return clamp(x * alpha + beta, 0, 1); });
}

Values hard_swish(Node& node) {
  return map_floats(node, [](const Scalar& x) { return x * clamp(x * (1.0 / 6) + 0.5, 0, 1); });
}

Values thresholded_relu(Node& node) {
  const double alpha = node.real("alpha").value_or(1);
  return map_floats(node,
                    [&](const Scalar& x) { return select(less(number(alpha, x), x), x, number(0, x)); });
}

Values shrink(Node& node) {
  const double bias = node.real("bias").value_or(0);
  const double limit = node.real("lambd").value_or(0.5);
  return map_as_reals(node, [&](const Scalar& x) {
    const Scalar above = select(less(number(limit, x), x), x - bias, number(0, x));
    return select(less(x, number(-limit, x)), x + bias, above);
  });
}

Scalar elu_of(const Scalar& x, double alpha) { return where_negative(x, call(ScalarOp::expm1, x) * alpha); }

Values elu(Node& node) {
  const double alpha = node.real("alpha").value_or(1);
  return map_floats(node, [&](const Scalar& x) { return elu_of(x, alpha); });
}

Values selu(Node& node) {
  const double alpha = node.real("alpha").value_or(1.6732632F);
  const double gamma = node.real("gamma").value_or(1.050701F);
  return map_floats(node, [&](const Scalar& x) { return elu_of(x, alpha) * gamma; });
}

Values celu(Node& node) {
  const double alpha = node.real("alpha").value_or(1);
  return map_floats(
      node, [&](const Scalar& x) { return where_negative(x, call(ScalarOp::expm1, x / alpha) * alpha); });
}

Values softplus(Node& node) { return map_floats(node, softplus_of); }

Values softsign(Node& node) {
  return map_floats(node, [](const Scalar& x) { return x / (call(ScalarOp::abs, x) + 1); });
}

Values mish(Node& node) {
  return map_floats(node, [](const Scalar& x) { return x * call(ScalarOp::tanh, softplus_of(x)); });
}

Values swish(Node& node) {
  const double alpha = node.real("alpha").value_or(1);
  return map_floats(node,
                    [&](const Scalar& x) { return x * call(ScalarOp::sigmoid, alpha == 1 ? x : x * alpha); });
}

Values gelu(Node& node) {
  const std::string_view approximate = node.text("approximate").value_or("none");
  if (approximate != "none" && approximate != "tanh") {
    refuse(Fault::unsupported, "the approximation '{}' is not supported, only 'none' and 'tanh'",
           approximate);
  }
  return map_floats(node, [&](const Scalar& x) {
    using std::numbers::inv_sqrtpi;
    using std::numbers::sqrt2;
    const Scalar odd = approximate == "none"
                           ? call(ScalarOp::erf, x * (1 / sqrt2))
                           : call(ScalarOp::tanh, (x + x * x * x * 0.044715) * (sqrt2 * inv_sqrtpi));
    return x * 0.5 * (odd + 1);
  });
}

// The activation of the first input, times the second.
template <Values (*activation)(Node&)>
Values gated(Node& node) {
  const ValueId gate = activation(node)[0];
  const ValueId value = node.builder().with_shape(node.input(1), node.shape(gate), "the sizes of its inputs");
  return {node.map({gate, value}, [](const Scalars& x) { return x[0] * x[1]; })};
}

}  // namespace

std::vector<Operator> activation_operators() {
  return {
      {"Celu", celu},
      {"Elu", elu},
      {"GeGLU", gated<gelu>},
      {"Gelu", gelu},
      {"HardSigmoid", hard_sigmoid},
      {"HardSwish", hard_swish},
      {"LeakyRelu", leaky_relu},
      {"Mish", mish},
      {"PRelu", prelu},
      {"Relu", relu},
      {"Selu", selu},
      {"Shrink", shrink},
      {"Sigmoid", unary_on_floats<ScalarOp::sigmoid>},
      {"Softplus", softplus},
      {"Softsign", softsign},
      {"SwiGLU", gated<swish>},
      {"Swish", swish},
      {"ThresholdedRelu", thresholded_relu},
  };
}

}  // namespace strop::import::onnx
