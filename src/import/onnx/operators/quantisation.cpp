// Linear quantisation. The integer contractions take the zero points off their operands, and sum in i32.

#include "import/onnx/operators/convolution.hpp"
#include "import/onnx/operators/elementwise.hpp"
#include "import/onnx/operators/operands.hpp"
#include "import/quantised.hpp"

namespace strop::import::onnx {
namespace {

using graph::cast;

// Gives a scale or a zero point a shape that broadcasts to its tensor's.
using Spreading = std::function<ValueId(ValueId parameter)>;

bool is_single(Node& node, ValueId parameter) { return element_count(node.shape(parameter)) == 1; }

Spreading per_tensor(Node& node) {
  return [&node](ValueId parameter) { return node.builder().reshape(parameter, {}); };
}

Spreading per_axis(Node& node, const Shape& shape, int64_t axis, int64_t block = 0) {
  return [&node, shape, axis, block](ValueId parameter) {
    graph::Builder& builder = node.builder();
    if (is_single(node, parameter)) return builder.reshape(parameter, {});
    const size_t along = axis_in(axis, shape.size());
    Shape expected = block == 0 ? Shape{shape[along]} : shape;
    if (block != 0) expected[along] = ceil_divide(shape[along], block);
    parameter = shaped(node, parameter, expected, "scale or zero point");
    if (block == 0) return builder.reshape(parameter, joined(expected, Shape(shape.size() - along - 1, 1)));
    return builder.reindex(parameter, shape, [&](Coordinates at) {
      at[along] = at[along] / block;
      return at;
    });
  };
}

Spreading spreading_of_attributes(Node& node, const Shape& shape) {
  const int64_t block = node.integer("block_size").value_or(0);
  if (block < 0) refuse(Fault::model, "'block_size' must not be negative, but is {}", block);
  return per_axis(node, shape, node.integer("axis").value_or(1), block);
}

// For a matrix whose axis `kept`, counted from the end, is not summed over.
Spreading per_line(Node& node, const Shape& shape, int64_t kept) {
  return [&node, shape, kept](ValueId parameter) {
    if (is_single(node, parameter) || shape.size() < 2) return node.builder().reshape(parameter, {});
    if (node.shape(parameter).size() == 1) return per_axis(node, shape, kept)(parameter);
    Shape lines = shape;
    lines.end()[kept == -1 ? -2 : -1] = 1;
    check_broadcasts_to(node.shape(parameter), lines);
    return parameter;
  };
}

std::optional<DType> type_attribute(Node& node, std::string_view name) {
  const int64_t type = node.integer(name).value_or(0);
  return type == 0 ? std::nullopt : std::optional(dtype_of(type, strop::format("its '{}'", name)));
}

void check_quantised(DType dtype) {
  if (is_float(dtype) || dtype == DType::boolean || dtype == DType::u32 || size_of(dtype) > 4)
    refuse(Fault::model, "expected a quantised integer type, but found {}", dtype);
}

// An absent one is 0.
ValueId zero_point(Node& node, size_t position, DType dtype, const Spreading& spread) {
  check_quantised(dtype);
  const std::optional<ValueId> given = node.optional_input(position);
  if (!given) return node.builder().scalar(0, dtype);
  if (node.dtype(*given) != dtype)
    refuse(Fault::model, "the zero point must be {}, as its tensor is, but is {}", dtype, node.dtype(*given));
  return spread(*given);
}

Values quantize_linear(Node& node) {
  node.ignore("saturate");  // concerns only the 8-bit floats
  const ValueId input = node.input(0);
  const Spreading spread = spreading_of_attributes(node, node.shape(input));
  const ValueId scale = spread(node.input(1));
  const std::optional<ValueId> zero = node.optional_input(2);
  const DType dtype = type_attribute(node, "output_dtype").value_or(zero ? node.dtype(*zero) : DType::u8);
  DType precision = type_attribute(node, "precision").value_or(node.dtype(scale));
  if (!is_float(precision)) precision = DType::f64;
  // Half-precision arithmetic is widened, so its rounding has to be asked for.
  const auto rounded = [&](const Scalar& x) { return cast(cast(x, precision), working_type(precision)); };
  return {node.map({input, scale, zero_point(node, 2, dtype, spread)},
                   [&](const Scalars& x) { return code_of(rounded(rounded(x[0]) / rounded(x[1])), x[2]); })};
}

Values dequantize_linear(Node& node) {
  const ValueId input = node.input(0);
  const Spreading spread = spreading_of_attributes(node, node.shape(input));
  const ValueId scale = spread(node.input(1));
  const DType dtype = type_attribute(node, "output_dtype").value_or(node.dtype(scale));
  if (!is_float(dtype))
    refuse(Fault::model, "its result must have a floating-point type, but would be {}", dtype);
  return {node.map({input, scale, zero_point(node, 2, node.dtype(input), spread)},
                   [&](const Scalars& x) { return cast(real_of(x[0], x[2], x[1]), dtype); })};
}

Values dynamic_quantize_linear(Node& node) {
  const ValueId input = node.input(0);
  if (node.dtype(input) != DType::f32)
    refuse(Fault::model, "expected an f32 input, but found {}", node.dtype(input));
  graph::Builder& builder = node.builder();
  const auto extreme = [&](graph::Reduction reduction) {
    return builder.reshape(builder.reduce(input, reduction, axes_between(0, node.shape(input).size())), {});
  };
  const ValueId least =
      node.map({extreme(graph::Reduction::min)}, [](const Scalars& x) { return min(x[0], number(0, x[0])); });
  const ValueId scale = node.map({least, extreme(graph::Reduction::max)}, [](const Scalars& x) {
    const Scalar range = max(x[1], number(0, x[1])) - x[0];
    return select(equal(range, number(0, range)), number(1, range), range / 255);
  });
  const ValueId zero = node.map(
      {least, scale}, [](const Scalars& x) { return cast(call(ScalarOp::round, -x[0] / x[1]), DType::u8); });
  return {node.map({input, scale, zero}, [](const Scalars& x) { return code_of(x[0] / x[1], x[2]); }), scale,
          zero};
}

// Where an operand and its zero point are among the inputs.
struct Places {
  size_t tensor;
  size_t zero;
};

ValueId centred(Node& node, Places places, const Spreading& spread) {
  const ValueId tensor = node.input(places.tensor);
  return node.map({tensor, zero_point(node, places.zero, node.dtype(tensor), spread)},
                  [](const Scalars& x) { return offset_from(x[0], x[1]); });
}

ValueId integer_convolution(Node& node, Places image, Places filters) {
  const ValueId input = centred(node, image, per_tensor(node));
  return convolve(node, input,
                  centred(node, filters, per_axis(node, node.shape(node.input(filters.tensor)), 0)));
}

Spreading per_row(Node& node, size_t matrix) { return per_line(node, node.shape(node.input(matrix)), -2); }
Spreading per_column(Node& node, size_t matrix) { return per_line(node, node.shape(node.input(matrix)), -1); }

ValueId integer_product(Node& node, Places left, Places right) {
  const ValueId rows = centred(node, left, per_row(node, left.tensor));
  return multiply(node.builder(), rows, centred(node, right, per_column(node, right.tensor)));
}

// The QLinear operators have their scales and the result's zero point at the same positions.
Values requantised(Node& node, ValueId sums, const Spreading& left, const Spreading& right) {
  const Values scales{left(node.input(1)), right(node.input(4)), per_tensor(node)(node.input(6))};
  const ValueId factor = node.map(scales, [](const Scalars& x) {
    return cast(x[0], DType::f32) * cast(x[1], DType::f32) / cast(x[2], DType::f32);
  });
  check_broadcasts_to(node.shape(factor), node.shape(sums));
  const ValueId zero = zero_point(node, 7, node.dtype(node.input(7)), per_tensor(node));
  return {node.map({sums, factor, zero},
                   [](const Scalars& x) { return code_of(cast(x[0], DType::f32) * x[1], x[2]); })};
}

Values conv_integer(Node& node) { return {integer_convolution(node, {0, 2}, {1, 3})}; }
Values matmul_integer(Node& node) { return {integer_product(node, {0, 2}, {1, 3})}; }

Values qlinear_conv(Node& node) {
  const ValueId sums = add_bias(node, integer_convolution(node, {0, 2}, {3, 5}), node.optional_input(8));
  return requantised(node, sums, per_tensor(node), per_axis(node, node.shape(sums), 1));
}

Values qlinear_matmul(Node& node) {
  return requantised(node, integer_product(node, {0, 2}, {3, 5}), per_row(node, 0), per_column(node, 3));
}

}  // namespace

std::vector<Operator> quantisation_operators() {
  return {
      {"ConvInteger", conv_integer},
      {"DequantizeLinear", dequantize_linear,
       "Integers of 8, 16 and 32 bits, and initializers of 2 and 4 bits."},
      {"DynamicQuantizeLinear", dynamic_quantize_linear},
      {"MatMulInteger", matmul_integer},
      {"QLinearConv", qlinear_conv},
      {"QLinearMatMul", qlinear_matmul},
      {"QuantizeLinear", quantize_linear, "Integers of 8 and 16 bits."},
  };
}

}  // namespace strop::import::onnx
