// Convolutions and matrix products. With 8-bit operands they sum in i32, and otherwise in f32.
#include <algorithm>

#include "import/onnx/operators/convolution.hpp"
#include "import/tflite/codes.hpp"
#include "import/tflite/layout.hpp"
#include "import/tflite/operators.hpp"

namespace strop::import::tflite {
namespace {

using Permutation = std::vector<size_t>;

struct Product {
  /// The first operand as the product takes it, and still as codes.
  ValueId input = 0;
  /// Axis `i` of the second operand, as the product takes it, is this one of the file's.
  Permutation order;
  size_t filter_axis = 0;    ///< of the file's second operand: the one that becomes the result's channels
  int64_t channel_axis = 1;  ///< of the result
  size_t input_position = 0;
  std::optional<size_t> bias_position = 2;
  Activation activation = Activation::NONE;
  std::function<ValueId(ValueId input, ValueId weights)> multiply;
};

// The weights are always an operator's second input.
constexpr size_t weights_position = 1;

ValueId arranged(Node& node, ValueId weights, const Permutation& order) {
  return node.builder().transpose(weights, order);
}

// Nothing unless they are 8-bit, with no more than a scale for each filter.
std::optional<Codes> filter_codes(Node& node, const Product& product) {
  std::optional<Codes> codes = codes_of(node.declared_input(weights_position));
  const bool fits = codes && size_of(node.dtype(node.input(weights_position))) == 1 &&
                    codes->zero_points.size() == 1 &&
                    (codes->scales.size() == 1 || codes->axis == product.filter_axis);
  return fits ? codes : std::nullopt;
}

ValueId centred_weights(Node& node, const Product& product, const Codes& codes) {
  return centred(node, arranged(node, node.input(weights_position), product.order), codes.zero_points[0]);
}

std::optional<ValueId> bias_of(Node& node, const Product& product) {
  return product.bias_position ? node.optional_input(*product.bias_position) : std::nullopt;
}

size_t channel_axis_of(Node& node, ValueId result, const Product& product) {
  return axis_in(product.channel_axis, node.shape(result).size());
}

ValueId with_bias(Node& node, ValueId result, ValueId bias, const Product& product) {
  const size_t axis = channel_axis_of(node, result, product);
  Shape shape(node.shape(result).size(), 1);
  shape[axis] = node.shape(result)[axis];
  if (element_count(node.shape(bias)) != shape[axis]) {
    refuse(Fault::model, "the bias must have one value for each of {} filters, but has the shape {}",
           shape[axis], node.shape(bias));
  }
  return combine(node, ScalarOp::add, result, node.builder().reshape(bias, shape));
}

// An integer bias counts in the units of the sums, whatever scale the file gives it.
ValueId real_bias(Node& node, ValueId bias, const Product& product) {
  if (is_float(node.dtype(bias))) return node.cast(bias, DType::f32);
  const std::optional<Quantisation> input = quantisation_of(node.declared_input(product.input_position));
  std::optional<Codes> weights = codes_of(node.declared_input(weights_position));
  if (!input || !weights)
    refuse(Fault::model, "its bias is {}, but its operands are not quantised", node.dtype(bias));
  for (double& scale : weights->scales) scale *= input->scale;
  const ValueId flat = node.builder().reshape(bias, {element_count(node.shape(bias))});
  return node.map({flat, along_axis(node.builder(), weights->scales, DType::f32, 0, 1)},
                  [](const Scalars& x) { return cast(x[0], DType::f32) * x[1]; });
}

ValueId finish_reals(Node& node, ValueId result, const Product& product) {
  if (const std::optional<ValueId> bias = bias_of(node, product))
    result = with_bias(node, result, real_bias(node, *bias, product), product);
  return as_result(node, result, product.activation);
}

ValueId in_reals(Node& node, const Product& product) {
  ValueId input = dequantised(node, product.input, node.declared_input(product.input_position));
  const DType dtype = node.dtype(input);
  if (is_float(dtype)) input = node.cast(input, DType::f32);
  const ValueId result =
      product.multiply(input, arranged(node, real_weights(node, weights_position), product.order));
  const ValueId finished = finish_reals(node, result, product);
  return is_float(node.result_type()) ? node.cast(finished, node.result_type()) : finished;
}

ValueId contract(Node& node, const Product& product) {
  const std::optional<Quantisation> input = quantisation_of(node.declared_input(product.input_position));
  std::optional<Codes> weights = filter_codes(node, product);
  const std::optional<ValueId> bias = bias_of(node, product);
  // Sums of 16-bit codes could overflow an i32.
  if (!input || !weights || size_of(node.dtype(product.input)) != 1 ||
      (bias && node.dtype(*bias) != DType::i32))
    return in_reals(node, product);
  const ValueId rows = centred(node, product.input, input->zero_point);
  ValueId sums = product.multiply(rows, centred_weights(node, product, *weights));
  if (bias) sums = with_bias(node, sums, *bias, product);
  for (double& scale : weights->scales) scale *= input->scale;
  return from_sums(node, sums, weights->scales, channel_axis_of(node, sums, product), product.activation);
}

// Convolutions

struct Sliding {
  schema::Padding padding = schema::Padding::SAME;
  Integers strides;
  Integers dilations;
};

template <class Options>
Sliding sliding_2d(const Options& options) {
  return {options.padding(),
          {options.stride_h(), options.stride_w()},
          {options.dilation_h_factor(), options.dilation_w_factor()}};
}

Sliding sliding_3d(const schema::Conv3DOptions& options) {
  return {options.padding(),
          {options.stride_d(), options.stride_h(), options.stride_w()},
          {options.dilation_d_factor(), options.dilation_h_factor(), options.dilation_w_factor()}};
}

// Keras pads in a layer of its own. Takes such padding with zeros off an image, and gives it as ONNX's
// `pads`.
Integers take_padding(Node& node, ValueId& image) {
  const graph::Node padded = node.builder().graph()[image];
  const auto* reindex = padded.as<graph::Reindex>();
  const size_t rank = padded.type.shape.size();
  Integers none(2 * (rank - 2));
  if (reindex == nullptr || reindex->fill != zero_of(node.declared_input(0)) ||
      reindex->source.size() != rank)
    return none;
  const Coordinates at = graph::axis_variables(padded.type.shape);
  Integers pads = none;
  for (size_t axis = 0; axis < rank; ++axis) {
    const Index before = at[axis] - reindex->source[axis];
    const Index after = padded.type.shape[axis] - node.shape(padded.inputs[0])[axis] - before;
    if (!before.is_constant() || !after.is_constant() || std::min(before.value(), after.value()) < 0)
      return none;
    if (axis < 2 && before + after != 0) return none;
    if (axis < 2) continue;
    pads[axis - 2] = before.value();
    pads[rank + axis - 4] = after.value();
  }
  image = padded.inputs[0];
  return pads;
}

ValueId image_input(Node& node, size_t position, size_t rank) {
  shape_of_rank(node, node.input(position), rank, "input");
  shape_of_rank(node, node.input(weights_position), rank, "filters");
  return channels_first(node.builder(), node.input(position));
}

Values convolution(Node& node, const Sliding& sliding, const Permutation& order, Activation activation) {
  Product product{.input = image_input(node, 0, order.size()),
                  .order = order,
                  .filter_axis = order[0],
                  .activation = activation};
  onnx::Settings settings{{"strides", sliding.strides}, {"dilations", sliding.dilations}};
  if (sliding.padding == schema::Padding::SAME) {
    settings.push_back({"auto_pad", "SAME_UPPER"});
  } else {
    settings.push_back({"pads", take_padding(node, product.input)});
  }
  const Index groups =
      node.shape(product.input)[1] / max(node.shape(node.input(weights_position))[order[1]], 1);
  if (!groups.is_constant()) refuse(Fault::unsupported, "the number of its input's channels must be fixed");
  settings.push_back({"group", groups.value()});
  product.multiply = [&](ValueId input, ValueId filters) {
    return borrow(node, "Conv", {input, filters}, settings);
  };
  return {channels_last(node.builder(), contract(node, product))};
}

Values conv_2d(Node& node) {
  const auto& options = node.options<schema::Conv2DOptions>();
  return convolution(node, sliding_2d(options), {0, 3, 1, 2}, options.fused_activation_function());
}

Values depthwise_conv_2d(Node& node) {
  const auto& options = node.options<schema::DepthwiseConv2DOptions>();
  return convolution(node, sliding_2d(options), {3, 0, 1, 2}, options.fused_activation_function());
}

Values conv_3d(Node& node) {
  const auto& options = node.options<schema::Conv3DOptions>();
  return convolution(node, sliding_3d(options), {4, 3, 0, 1, 2}, options.fused_activation_function());
}

// Its padding is that of the convolution which would turn its result into its input.
Values transposed_convolution(Node& node, const Sliding& sliding, const Permutation& order,
                              Activation activation) {
  const size_t rank = order.size();
  Product product{.input = image_input(node, 2, rank),
                  .order = order,
                  .input_position = 2,
                  .bias_position = 3,
                  .activation = activation};
  const Shape wanted = node.sizes(0, "output_shape");
  if (wanted.size() != rank)
    refuse(Fault::model, "its 'output_shape' must have {} sizes, but has {}", rank, wanted.size());
  product.multiply = [&](ValueId input, ValueId filters) {
    const onnx::NodeProto proto = onnx::proto_with(
        {{"strides", sliding.strides}, {"dilations", sliding.dilations}, {"auto_pad", "SAME_UPPER"}});
    onnx::Node forward = node.beside(proto, {});
    const Shape spatial(wanted.begin() + 1, wanted.end() - 1);
    onnx::Geometry geometry = geometry_of(forward, spatial, kernel_of(forward, filters));
    for (graph::WindowAxis& axis : geometry.window) {
      if (sliding.padding != schema::Padding::SAME) axis.padding = 0;
    }
    return convolve_transposed(node, input, filters,
                               {geometry.window, spatial_shape(node, input), {}, spatial}, 1);
  };
  return {channels_last(node.builder(), in_reals(node, product))};
}

Values transpose_conv(Node& node) {
  const auto& options = node.options<schema::TransposeConvOptions>();
  return transposed_convolution(node, {options.padding(), {options.stride_h(), options.stride_w()}, {1, 1}},
                                {3, 0, 1, 2}, options.fused_activation_function());
}

Values conv_3d_transpose(Node& node) {
  const auto& options = node.options<schema::Conv3DOptions>();
  return transposed_convolution(node, sliding_3d(options), {4, 3, 0, 1, 2},
                                options.fused_activation_function());
}

// Matrix products

// A dynamic-range model has only its weights as codes. Each row of the input is quantised by its own range.
ValueId in_dynamic_range(Node& node, const Product& product, const Codes& weights, bool is_asymmetric) {
  graph::Builder& builder = node.builder();
  const ValueId input = product.input;
  const size_t last = node.shape(input).size() - 1;
  const auto extreme = [&](graph::Reduction reduction) {
    return node.map({builder.reduce(input, reduction, {last})}, [&](const Scalars& x) {
      return graph::apply(combiner_of(reduction), {x[0], graph::literal(0, DType::f32)});
    });
  };
  const ValueId least = extreme(graph::Reduction::min);
  const ValueId scale = builder.map({least, extreme(graph::Reduction::max)}, [&](const Scalars& x) {
    const Scalar step = is_asymmetric ? (x[1] - x[0]) / 255 : max(x[1], -x[0]) / 127;
    return select(equal(step, graph::literal(0, DType::f32)), graph::literal(1, DType::f32), step);
  });
  const ValueId zero =
      !is_asymmetric ? builder.scalar(0, DType::i8) : builder.map({least, scale}, [](const Scalars& x) {
        return code_of(-x[0] / x[1], graph::literal(-128, DType::i8));
      });
  const ValueId codes =
      node.map({input, scale, zero}, [](const Scalars& x) { return code_of(x[0] / x[1], x[2]); });

  // A row's zero point is taken off afterwards, so that the operand is as plain as any.
  const ValueId columns = centred_weights(node, product, weights);
  ValueId sums = product.multiply(centred(node, codes, 0), columns);
  if (is_asymmetric) {
    sums = node.map({sums, zero, builder.reduce(columns, graph::Reduction::sum, {0})},
                    [](const Scalars& x) { return x[0] - cast(x[1], DType::i32) * x[2]; });
  }
  const ValueId result = node.map({sums, scale, along_axis(builder, weights.scales, DType::f32, 0, 1)},
                                  [](const Scalars& x) { return cast(x[0], DType::f32) * x[1] * x[2]; });
  return finish_reals(node, result, product);
}

Values fully_connected(Node& node) {
  graph::Builder& builder = node.builder();
  const auto& options = node.options<schema::FullyConnectedOptions>();
  if (options.weights_format() != 0)
    refuse(Fault::unsupported, "its weights are shuffled, which is not supported");
  const Index depth = shape_of_rank(node, node.input(weights_position), 2, "weights")[1];
  ValueId rows = node.input(0);
  if (!options.keep_num_dims() || node.shape(rows).empty()) {
    const ValueId shape =
        builder.concat({integer_list(builder, {-1}), builder.reshape(node.size_value(depth), {1})}, 0);
    rows = borrow(node, "Reshape", {rows, shape}, {{"allowzero", 1}});
  }
  const bool is_vector = node.shape(rows).size() == 1;
  if (is_vector) rows = builder.reshape(rows, {1, node.shape(rows)[0]});
  const Product product{.input = rows,
                        .order = {1, 0},
                        .channel_axis = -1,
                        .activation = options.fused_activation_function(),
                        .multiply = [&](ValueId left, ValueId right) { return builder.matmul(left, right); }};
  const std::optional<Codes> weights = filter_codes(node, product);
  const bool is_dynamic =
      node.dtype(rows) == DType::f32 && weights && node.dtype(node.input(weights_position)) == DType::i8;
  const ValueId result = is_dynamic
                             ? in_dynamic_range(node, product, *weights, options.asymmetric_quantize_inputs())
                             : contract(node, product);
  return {is_vector ? builder.reshape(result, {node.shape(result)[1]}) : result};
}

Values batch_matmul(Node& node) {
  graph::Builder& builder = node.builder();
  const auto& options = node.options<schema::BatchMatMulOptions>();
  const auto order_of = [&](size_t position, bool is_transposed) {
    const TensorType type = builder.type(node.input(position));
    if (type.shape.size() < 2) refuse(Fault::model, "expected matrices, but found {}", type);
    Permutation order = axes_between(0, type.shape.size());
    if (is_transposed) std::swap(order.back(), order.end()[-2]);
    return order;
  };
  const Permutation order = order_of(1, options.adj_y());
  const auto multiply = [&](ValueId left, ValueId right) { return builder.matmul(left, right); };
  const Product product{.input = builder.transpose(node.input(0), order_of(0, options.adj_x())),
                        .order = order,
                        .filter_axis = order.back(),
                        .channel_axis = -1,
                        .bias_position = std::nullopt,
                        .multiply = multiply};
  // An i32 result is the sums themselves.
  if (node.result_type() == DType::i32) {
    const ValueId left = centred(node, product.input, zero_of(node.declared_input(0)));
    return {
        multiply(left, centred(node, arranged(node, node.input(1), order), zero_of(node.declared_input(1))))};
  }
  return {contract(node, product)};
}

}  // namespace

std::vector<Operator> product_operators() {
  return {
      {"BATCH_MATMUL", batch_matmul},
      {"CONV_2D", conv_2d},
      {"CONV_3D", conv_3d},
      {"CONV_3D_TRANSPOSE", conv_3d_transpose},
      {"DEPTHWISE_CONV_2D", depthwise_conv_2d},
      {"FULLY_CONNECTED", fully_connected},
      {"TRANSPOSE_CONV", transpose_conv},
  };
}

}  // namespace strop::import::tflite
