#include "import/tflite/codes.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "graph/elements.hpp"
#include "import/tflite/layout.hpp"

namespace strop::import::tflite {
namespace {

constexpr double unlimited = std::numeric_limits<double>::infinity();

struct Clipping {
  double low = -unlimited;
  double high = unlimited;
};

std::optional<Clipping> clipping_of(Activation activation) {
  switch (activation) {
    case Activation::NONE: return Clipping{};
    case Activation::RELU: return Clipping{0};
    case Activation::RELU_N1_TO_1: return Clipping{-1, 1};
    case Activation::RELU6: return Clipping{0, 6};
    case Activation::TANH:
    case Activation::SIGN_BIT: return std::nullopt;
  }
  refuse(Fault::model, "there is no activation {}", static_cast<int>(activation));
}

// The scales of a wider integer are for whichever operator has it as its bias.
std::optional<Codes> narrow_codes(const schema::Tensor& tensor) {
  return size_of(dtype_of(tensor)) <= 2 ? codes_of(tensor) : std::nullopt;
}

Values with_parameters(Node& node, ValueId value, const Codes& codes, DType dtype) {
  const size_t rank = node.shape(value).size();
  return {value, along_axis(node.builder(), codes.zero_points, dtype, codes.axis, rank),
          along_axis(node.builder(), codes.scales, DType::f32, codes.axis, rank)};
}

}  // namespace

Scalar activated(const Scalar& x, Activation activation) {
  if (activation == Activation::TANH) return graph::apply(ScalarOp::tanh, {x});
  const std::optional<Clipping> clipping = clipping_of(activation);
  if (!clipping) refuse(Fault::unsupported, "the activation SIGN_BIT is not supported");
  if (clipping->high != unlimited) return clamp(x, clipping->low, clipping->high);
  return clipping->low == -unlimited ? x : max(x, graph::literal(clipping->low, x.dtype));
}

ValueId along_axis(graph::Builder& builder, const std::vector<double>& values, DType dtype, size_t axis,
                   size_t rank) {
  if (values.size() == 1) return builder.scalar(values[0], dtype);
  Extents extents(rank, 1);
  extents[axis_in(static_cast<int64_t>(axis), rank)] = std::ssize(values);
  return builder.constant(graph::from_doubles(dtype, extents, values));
}

ValueId dequantised(Node& node, ValueId value, const schema::Tensor& tensor) {
  const std::optional<Codes> codes = narrow_codes(tensor);
  if (!codes) return value;
  return node.map(with_parameters(node, value, *codes, node.dtype(value)),
                  [](const Scalars& x) { return real_of(x[0], x[1], x[2]); });
}

ValueId real_input(Node& node, size_t position) {
  const ValueId value = node.input(position);
  const schema::Tensor& tensor = node.declared_input(position);
  if (!quantisation_of(tensor)) return dequantised(node, value, tensor);
  const Layout layout(node.builder(), {value});
  return layout.leave(dequantised(node, layout.enter(value), tensor));
}

ValueId real_weights(Node& node, size_t position) {
  const ValueId value = node.input(position);
  const schema::Tensor& tensor = node.declared_input(position);
  std::optional<Codes> codes = codes_of(tensor);
  if (!codes) return is_float(node.dtype(value)) ? node.cast(value, DType::f32) : value;
  // Early converters stored the signed weights of dynamic-range models as unsigned bytes.
  const bool is_disguised = node.dtype(value) == DType::u8 && is_float(node.result_type()) &&
                            codes->zero_points == std::vector{0.0};
  const DType dtype = is_disguised ? DType::i8 : node.dtype(value);
  return node.map(with_parameters(node, value, *codes, dtype),
                  [&](const Scalars& x) { return real_of(reinterpret(x[0], dtype), x[1], x[2]); });
}

ValueId centred(Node& node, ValueId codes, double zero) {
  return node.builder().map(
      {codes}, [&](const Scalars& x) { return offset_from(x[0], graph::literal(zero, x[0].dtype)); });
}

ValueId quantised(Node& node, ValueId value, const schema::Tensor& tensor) {
  const std::optional<Codes> codes = narrow_codes(tensor);
  if (!codes) return value;
  return node.map(with_parameters(node, value, *codes, dtype_of(tensor)),
                  [](const Scalars& x) { return code_of(cast(x[0], DType::f32) / x[2], x[1]); });
}

std::optional<Interval> allowed_codes(const Node& node, Activation activation) {
  const std::optional<Clipping> clipping = clipping_of(activation);
  if (!clipping) return std::nullopt;
  const Quantisation result = quantisation_of(node.declared_result()).value_or(Quantisation{});
  const Interval all = code_range(node.result_type());
  const auto code = [&](double real) {
    const double nearest =
        std::round(static_cast<float>(real) / result.scale) + static_cast<double>(result.zero_point);
    return static_cast<int64_t>(
        std::clamp(nearest, static_cast<double>(all.min), static_cast<double>(all.max)));
  };
  return Interval{code(clipping->low), code(clipping->high)};
}

Scalar as_result(const Node& node, const Scalar& real, Activation activation) {
  const std::optional<Quantisation> result = quantisation_of(node.declared_result());
  if (!result || !is_float(real.dtype)) return activated(real, activation);
  const std::optional<Interval> allowed = allowed_codes(node, activation);
  return code_of(allowed ? real : activated(real, activation), *result, node.result_type(), allowed);
}

ValueId as_result(Node& node, ValueId real, Activation activation) {
  if (activation == Activation::NONE && !quantisation_of(node.declared_result())) return real;
  return node.map({real}, [&](const Scalars& x) { return as_result(node, x[0], activation); });
}

ValueId clipped(Node& node, ValueId result, Activation activation) {
  if (activation == Activation::NONE) return result;
  const schema::Tensor& tensor = node.declared_result();
  const std::optional<Interval> allowed =
      quantisation_of(tensor) ? allowed_codes(node, activation) : std::nullopt;
  if (!allowed) return as_result(node, dequantised(node, result, tensor), activation);
  return node.map({result}, [&](const Scalars& x) {
    return clamp(x[0], static_cast<double>(allowed->min), static_cast<double>(allowed->max));
  });
}

ValueId from_sums(Node& node, ValueId sums, std::vector<double> scales, size_t axis, Activation activation) {
  const std::optional<Quantisation> result = quantisation_of(node.declared_result());
  const std::optional<Interval> allowed = result ? allowed_codes(node, activation) : std::nullopt;
  for (double& scale : scales) scale /= allowed ? result->scale : 1;
  const ValueId factors = along_axis(node.builder(), scales, DType::f32, axis, node.shape(sums).size());
  return node.map({sums, factors}, [&](const Scalars& x) {
    const Scalar scaled = cast(x[0], DType::f32) * x[1];
    return allowed ? code_of(scaled, graph::literal(result->zero_point, node.result_type()), allowed)
                   : as_result(node, scaled, activation);
  });
}

Values map_reals(Node& node, size_t count, const Body& body, Activation activation) {
  Values inputs;
  std::vector<std::optional<Quantisation>> quantisations;
  for (size_t position = 0; position < count; ++position) {
    quantisations.push_back(quantisation_of(node.declared_input(position)));
    inputs.push_back(quantisations.back() ? node.input(position) : real_input(node, position));
  }
  const Layout layout(node.builder(), inputs);
  return {layout.leave(node.map(layout.enter(inputs), [&](Scalars x) {
    for (size_t i = 0; i < count; ++i) {
      if (quantisations[i]) x[i] = real_of(x[i], *quantisations[i]);
    }
    return as_result(node, body(x), activation);
  }))};
}

double zero_of(const schema::Tensor& tensor) {
  return quantisation_of(tensor).value_or(Quantisation{}).zero_point;
}

}  // namespace strop::import::tflite
