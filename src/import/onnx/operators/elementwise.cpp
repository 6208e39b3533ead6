#include <numbers>

#include "import/onnx/operators.hpp"

namespace strop::import::onnx {
namespace {

Scalar number(double value, const Scalar& like) { return graph::literal(value, like.dtype); }
Scalar call(ScalarOp op, const Scalar& x) { return graph::apply(op, {x}); }

Scalar where_negative(const Scalar& x, const Scalar& instead) {
  return graph::apply(ScalarOp::select, {graph::apply(ScalarOp::less, {x, number(0, x)}), instead, x});
}

Values map_input(Node& node, const std::function<Scalar(const Scalar&)>& body) {
  return {node.map({node.input(0)}, [&](const Scalars& x) { return body(x[0]); })};
}

Values map_floats(Node& node, const std::function<Scalar(const Scalar&)>& body) {
  const DType dtype = node.dtype(node.input(0));
  if (!is_float(dtype)) refuse(Fault::unsupported, "expected a floating-point input, but found {}", dtype);
  return map_input(node, body);
}

template <ScalarOp op>
Values unary(Node& node) {
  return map_input(node, [](const Scalar& x) { return call(op, x); });
}

template <ScalarOp op>
Values unary_on_floats(Node& node) {
  return map_floats(node, [](const Scalar& x) { return call(op, x); });
}

template <ScalarOp op>
Values binary(Node& node) {
  return {node.map({node.input(0), node.input(1)}, [](const Scalars& x) { return graph::apply(op, x); })};
}

template <ScalarOp op>
Values variadic(Node& node) {
  const Values inputs = node.inputs();
  ValueId result = inputs[0];
  for (size_t i = 1; i < inputs.size(); ++i) {
    result = node.map({result, inputs[i]}, [](const Scalars& x) { return graph::apply(op, x); });
  }
  return {result};
}

Values reciprocal(Node& node) {
  return map_floats(node, [](const Scalar& x) { return number(1, x) / x; });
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

Values clip(Node& node) {
  const ValueId input = node.input(0);
  Values inputs{input};
  const auto bound = [&](std::string_view name, size_t position) {
    std::optional<ValueId> value;
    if (node.opset() >= 11) {
      value = node.optional_input(position);
    } else if (const std::optional<double> fixed = node.real(name)) {
      value = node.map({}, [&](const Scalars&) { return graph::literal(*fixed, node.dtype(input)); });
    }
    if (value) inputs.push_back(node.builder().reshape(*value, {}));
    return value.has_value();
  };
  const bool has_low = bound("min", 1);
  const bool has_high = bound("max", 2);
  if (inputs.size() == 1) return inputs;
  return {node.map(inputs, [&](const Scalars& x) {
    const Scalar raised = has_low ? max(x[0], x[1]) : x[0];
    return has_high ? min(raised, x.back()) : raised;
  })};
}

Values power(Node& node) {
  const double exponent = required(node.constant_number(1, "exponent"), "exponent");
  return {node.map({node.input(0), node.input(1)}, [&](const Scalars& operands) {
    const Scalar& x = operands[0];
    if (exponent == 1) return x;
    if (exponent == 2) return x * x;
    if (exponent == 3) return x * x * x;
    if (exponent == 0.5 && is_float(x.dtype)) return call(ScalarOp::sqrt, x);
    if (exponent == -1 && is_float(x.dtype)) return number(1, x) / x;
    refuse(Fault::unsupported,
           "the exponent {} is not supported for {}: only 1, 2 and 3, and 0.5 and -1 for floats", exponent,
           x.dtype);
  })};
}

Values cast_to(Node& node, DType dtype) {
  // These concern only the 8-bit floats.
  node.ignore("saturate");
  node.ignore("round_mode");
  return {node.cast(node.input(0), dtype)};
}

Values cast(Node& node) { return cast_to(node, dtype_of(required(node.integer("to"), "to"), "its result")); }
Values cast_like(Node& node) { return cast_to(node, node.dtype(node.input(1))); }

}  // namespace

std::vector<Operator> elementwise_operators() {
  return {
      {"Abs", unary<ScalarOp::abs>},
      {"Add", binary<ScalarOp::add>},
      {"Cast", cast},
      {"CastLike", cast_like},
      {"Clip", clip},
      {"Div", binary<ScalarOp::divide>},
      {"Erf", unary_on_floats<ScalarOp::erf>},
      {"Exp", unary_on_floats<ScalarOp::exp>},
      {"Gelu", gelu},
      {"HardSigmoid", hard_sigmoid},
      {"HardSwish", hard_swish},
      {"LeakyRelu", leaky_relu},
      {"Max", variadic<ScalarOp::max>},
      {"Min", variadic<ScalarOp::min>},
      {"Mul", binary<ScalarOp::multiply>},
      {"Neg", unary<ScalarOp::negate>},
      {"PRelu", prelu},
      {"Pow", power},
      {"Reciprocal", reciprocal},
      {"Relu", relu},
      {"Sigmoid", unary_on_floats<ScalarOp::sigmoid>},
      {"Sqrt", unary_on_floats<ScalarOp::sqrt>},
      {"Sub", binary<ScalarOp::subtract>},
      {"Sum", variadic<ScalarOp::add>},
      {"Tanh", unary_on_floats<ScalarOp::tanh>},
  };
}

}  // namespace strop::import::onnx
