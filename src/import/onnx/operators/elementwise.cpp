// Arithmetic, the elementary functions and casts.
#include "import/onnx/operators/elementwise.hpp"

#include <cmath>
#include <limits>
#include <numbers>

#include "graph/decomposition.hpp"

namespace strop::import::onnx {

Values map_input(Node& node, const UnaryBody& body) {
  return {node.map({node.input(0)}, [&](const Scalars& x) { return body(x[0]); })};
}

Values map_floats(Node& node, const UnaryBody& body) {
  const DType dtype = node.dtype(node.input(0));
  if (!is_float(dtype)) refuse(Fault::unsupported, "expected a floating-point input, but found {}", dtype);
  return map_input(node, body);
}

Values map_as_reals(Node& node, const UnaryBody& body) {
  return map_input(node, [&](const Scalar& x) {
    return is_float(x.dtype) ? body(x) : graph::cast(body(graph::cast(x, DType::f64)), x.dtype);
  });
}

namespace {

template <ScalarOp op>
Values unary(Node& node) {
  return map_input(node, [](const Scalar& x) { return call(op, x); });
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

Values logarithm(Node& node) { return {graph::logarithm(node.builder(), node.input(0))}; }

Values reciprocal(Node& node) {
  return map_floats(node, [](const Scalar& x) { return number(1, x) / x; });
}

Values mean_of_inputs(Node& node) {
  const auto count = static_cast<double>(node.inputs().size());
  return {node.map(variadic<ScalarOp::add>(node), [&](const Scalars& x) { return x[0] / count; })};
}

Values mod(Node& node) {
  const int64_t truncates = node.integer("fmod").value_or(0);
  if (truncates != 0 && truncates != 1) refuse(Fault::model, "'fmod' must be 0 or 1, but is {}", truncates);
  const ValueId divisor = node.input(1);
  const DType dtype = node.dtype(divisor);
  Values truncated = binary<ScalarOp::remainder>(node);
  if (truncates == 1 || !(is_float(dtype) || is_signed_integer(dtype))) return truncated;
  return {node.map({truncated[0], divisor}, [&](const Scalars& x) {
    const Scalar zero = number(0, x[0]);
    const Scalar signs_differ = select(less(x[1], zero), less(zero, x[0]), less(x[0], zero));
    Scalar floored = select(signs_differ, x[0] + x[1], x[0]);
    if (!is_float(dtype)) return floored;
    // A zero takes the divisor's sign too.
    const Scalar size = call(ScalarOp::abs, floored);
    return select(less(x[1], zero), -size, size);
  })};
}

// Zeros and NaN stay as they are.
Scalar sign_of(const Scalar& x) {
  if (!is_float(x.dtype)) return clamp(x, is_signed_integer(x.dtype) ? -1 : 0, 1);
  return select(less(x, number(0, x)), number(-1, x), select(less(number(0, x), x), number(1, x), x));
}

Values sign(Node& node) { return map_input(node, sign_of); }

Values ceil(Node& node) {
  return map_floats(node, [](const Scalar& x) { return -call(ScalarOp::floor, -x); });
}

Values erf(Node& node) {
  return map_as_reals(node, [](const Scalar& x) { return call(ScalarOp::erf, x); });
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

Scalar repeated_product(const Scalar& x, int count) {
  if (count <= 1) return count == 0 ? number(1, x) : x;
  if (count % 2 == 1) return repeated_product(x, count - 1) * x;
  const Scalar root = repeated_product(x, count / 2);
  return root * root;
}

std::optional<Scalar> simple_power(const Scalar& x, double exponent) {
  constexpr double most_factors = 8;
  if (exponent >= 0 && exponent <= most_factors && exponent == std::floor(exponent))
    return repeated_product(x, static_cast<int>(exponent));
  if (!is_float(x.dtype)) return std::nullopt;
  if (exponent == -1) return number(1, x) / x;
  if (std::abs(exponent) != 0.5) return std::nullopt;
  // Unlike their square roots, these powers of -0 and of negative infinity are positive.
  const Scalar is_least = equal(x, number(-std::numeric_limits<double>::infinity(), x));
  const Scalar root = call(ScalarOp::sqrt, select(is_least, -x, x + 0));
  return exponent > 0 ? root : number(1, x) / root;
}

// One that holds both operands, or in which integers wrap alike.
DType type_of_power(DType base, DType exponent) {
  if (base == exponent) return base;
  if (is_float(base) || is_float(exponent)) return DType::f64;
  return exponent == DType::u64 ? DType::u64 : DType::i64;
}

Values power(Node& node) {
  return {node.map({node.input(0), node.input(1)}, [](const Scalars& x) {
    if (const auto* exponent = std::get_if<Scalar::Literal>(&x[1].form)) {
      if (std::optional<Scalar> simple = simple_power(x[0], exponent->value)) return std::move(*simple);
    }
    const DType common = type_of_power(x[0].dtype, x[1].dtype);
    return graph::cast(graph::apply(ScalarOp::power, {graph::cast(x[0], common), graph::cast(x[1], common)}),
                       x[0].dtype);
  })};
}

// A function that is made of several is computed in f64, so that their errors do not add up in its result.
template <Scalar (*function)(const Scalar&)>
Values compound(Node& node) {
  return map_floats(
      node, [](const Scalar& x) { return graph::cast(function(graph::cast(x, DType::f64)), x.dtype); });
}

Scalar tan_of(const Scalar& x) { return call(ScalarOp::sin, x) / call(ScalarOp::cos, x); }
Scalar asin_of(const Scalar& x) { return call(ScalarOp::atan, x / call(ScalarOp::sqrt, (-x + 1) * (x + 1))); }
Scalar acos_of(const Scalar& x) { return call(ScalarOp::atan, call(ScalarOp::sqrt, (-x + 1) / (x + 1))) * 2; }

// exp(x) itself overflows before the result does.
Scalar cosh_of(const Scalar& x) {
  const Scalar root = call(ScalarOp::exp, call(ScalarOp::abs, x) * 0.5);
  return root * 0.5 * root + number(0.5, x) / (root * root);
}

Scalar sinh_of(const Scalar& x) { return call(ScalarOp::tanh, x) * cosh_of(x); }

// log(1 + excess), where the excess tends to 2 × size, but overflows on the way there.
Scalar log_of_nearly_double(const Scalar& size, const Scalar& excess) {
  const Scalar is_large = less(number(0x1p28, size), size);
  return call(ScalarOp::log1p, select(is_large, size - 1, excess)) +
         select(is_large, number(std::numbers::ln2, size), number(0, size));
}

Scalar asinh_of(const Scalar& x) {
  const Scalar size = call(ScalarOp::abs, x);
  return sign_of(x) * log_of_nearly_double(size, size + x * x / (call(ScalarOp::sqrt, x * x + 1) + 1));
}

Scalar acosh_of(const Scalar& x) {
  return log_of_nearly_double(x, (x - 1) + call(ScalarOp::sqrt, x - 1) * call(ScalarOp::sqrt, x + 1));
}

Scalar atanh_of(const Scalar& x) {
  const Scalar size = call(ScalarOp::abs, x);
  return sign_of(x) * 0.5 * call(ScalarOp::log1p, size * 2 / (-size + 1));
}

Values cast_to(Node& node, DType dtype) {
  // These concern only the 8-bit floats.
  node.ignore("saturate");
  node.ignore("round_mode");
  return {node.cast(node.input(0), dtype)};
}

Values cast(Node& node) { return cast_to(node, dtype_of(required(node.integer("to"), "to"), "its result")); }
Values cast_like(Node& node) { return cast_to(node, node.dtype(node.input(1))); }

// A literal would lose a NaN's bits, so a constant stays an operand.
Values bit_cast(Node& node) {
  const DType dtype = dtype_of(required(node.integer("to"), "to"), "its result");
  return {node.builder().map({node.input(0)}, [&](const Scalars& x) { return reinterpret(x[0], dtype); })};
}

}  // namespace

std::vector<Operator> elementwise_operators() {
  return {
      {"Abs", unary<ScalarOp::abs>},
      {"Acos", compound<acos_of>},
      {"Acosh", compound<acosh_of>},
      {"Add", binary<ScalarOp::add>},
      {"Asin", compound<asin_of>},
      {"Asinh", compound<asinh_of>},
      {"Atan", unary_on_floats<ScalarOp::atan>},
      {"Atanh", compound<atanh_of>},
      {"BitCast", bit_cast},
      {"Cast", cast, "A float outside an integer type's range saturates, and NaN gives 0."},
      {"CastLike", cast_like},
      {"Ceil", ceil},
      {"Clip", clip},
      {"Cos", unary_on_floats<ScalarOp::cos>},
      {"Cosh", compound<cosh_of>},
      {"Div", binary<ScalarOp::divide>},
      {"Erf", erf},
      {"Exp", unary_on_floats<ScalarOp::exp>},
      {"Expm1", unary_on_floats<ScalarOp::expm1>},
      {"Floor", unary_on_floats<ScalarOp::floor>},
      {"Log", logarithm},
      {"Log1p", unary_on_floats<ScalarOp::log1p>},
      {"Max", variadic<ScalarOp::max>},
      {"Mean", mean_of_inputs},
      {"Min", variadic<ScalarOp::min>},
      {"Mod", mod},
      {"Mul", binary<ScalarOp::multiply>},
      {"Neg", unary<ScalarOp::negate>},
      {"Pow", power},
      {"Reciprocal", reciprocal},
      {"Round", unary_on_floats<ScalarOp::round>},
      {"Sign", sign},
      {"Sin", unary_on_floats<ScalarOp::sin>},
      {"Sinh", compound<sinh_of>},
      {"Sqrt", unary_on_floats<ScalarOp::sqrt>},
      {"Sub", binary<ScalarOp::subtract>},
      {"Sum", variadic<ScalarOp::add>},
      {"Tan", compound<tan_of>},
      {"Tanh", unary_on_floats<ScalarOp::tanh>},
  };
}

}  // namespace strop::import::onnx
