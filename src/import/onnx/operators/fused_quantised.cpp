// The operators that ONNX Runtime's quantiser writes. Each is a standard one between a dequantisation and a
// quantisation, and `keep_integers` then moves its work onto the integers.
#include <utility>

#include "import/onnx/borrowed.hpp"
#include "import/onnx/operators.hpp"
#include "import/onnx/operators/operands.hpp"
#include "import/quantised.hpp"

namespace strop::import::onnx {
namespace {

ValueId dequantised_input(Node& node, size_t position, size_t scale, size_t zero) {
  return borrow(node, "DequantizeLinear",
                {node.input(position), node.input(scale), node.optional_input(zero)});
}

// The tensor at `position`, which its scale and its zero point follow.
ValueId dequantised_input(Node& node, size_t position) {
  return dequantised_input(node, position, position + 1, position + 2);
}

// By the scale at `position` and the zero point after it, to the type of the input at `like`.
Values quantised_result(Node& node, ValueId value, size_t position, size_t like = 0) {
  const std::optional<ValueId> given = node.optional_input(position + 1);
  const ValueId zero = given ? *given : node.builder().scalar(0, node.dtype(node.input(like)));
  return borrow_all(node, "QuantizeLinear", {value, node.input(position), zero});
}

template <ScalarOp op>
Values qlinear_binary(Node& node) {
  const ValueId left = dequantised_input(node, 0);
  return quantised_result(node, combine(node, op, left, dequantised_input(node, 3)), 6);
}

Values qlinear_unary(Node& node, std::string_view name, const Settings& settings = {}) {
  return quantised_result(node, borrow(node, name, {dequantised_input(node, 0)}, settings), 3);
}

Values qlinear_sigmoid(Node& node) { return qlinear_unary(node, "Sigmoid"); }

Values qlinear_leaky_relu(Node& node) { return qlinear_unary(node, "LeakyRelu", passed_on(node, {"alpha"})); }

Values qlinear_softmax(Node& node) {
  // Softmax takes one axis since then, and all from it on before.
  constexpr int64_t of_one_axis = 13;
  const int64_t meant = node.integer("opset").value_or(node.opset());
  if ((meant < of_one_axis) != (node.opset() < of_one_axis))
    refuse(Fault::unsupported, "it is Softmax of opset {}, but the model has opset {}", meant, node.opset());
  return qlinear_unary(node, "Softmax", {{"axis", node.integer("axis").value_or(-1)}});
}

Values qlinear_pool(Node& node, std::string_view name, const Settings& settings) {
  graph::Builder& builder = node.builder();
  ValueId value = dequantised_input(node, 0);
  const size_t rank = node.shape(value).size();
  const bool moves = node.flag("channels_last") && rank > 2;
  if (moves) value = builder.move_axis(value, rank - 1, 1);
  value = borrow(node, name, {value}, settings);
  return quantised_result(node, moves ? builder.move_axis(value, 1, rank - 1) : value, 3);
}

Values qlinear_global_average_pool(Node& node) { return qlinear_pool(node, "GlobalAveragePool", {}); }

Values qlinear_average_pool(Node& node) {
  return qlinear_pool(
      node, "AveragePool",
      passed_on(node, {"ceil_mode", "count_include_pad", "kernel_shape", "pads", "strides", "auto_pad"}));
}

Values qlinear_concat(Node& node) {
  Operands parts{dequantised_input(node, 2)};
  for (size_t position = 5; position < node.input_count(); position += 3)
    parts.emplace_back(dequantised_input(node, position));
  return quantised_result(node, borrow(node, "Concat", std::move(parts), passed_on(node, {"axis"})), 0, 2);
}

Values qlinear_where(Node& node) {
  const ValueId chosen =
      borrow(node, "Where", {node.input(0), dequantised_input(node, 1), dequantised_input(node, 4)});
  return quantised_result(node, chosen, 7, 1);
}

// Its bias counts in steps of the sums.
Values quantised_gemm(Node& node) {
  const auto matrix = [&](size_t position, std::string_view is_transposed) {
    shape_of_rank(node, node.input(position), 2, position == 0 ? "A" : "B");
    const ValueId value = node.input(position);
    return node.flag(is_transposed) ? node.builder().move_axis(value, 1, 0) : value;
  };
  ValueId sums =
      borrow(node, "MatMulInteger",
             {matrix(0, "transA"), matrix(3, "transB"), node.optional_input(2), node.optional_input(5)});
  const Shape shape = node.shape(sums);
  if (const std::optional<ValueId> bias = node.optional_input(6))
    sums = combine(node, ScalarOp::add, sums, broadcastable(node, *bias, shape));
  const double alpha = node.real("alpha").value_or(1);
  const ValueId factor =
      node.map({node.input(1), node.input(4)}, [&](const Scalars& x) { return x[0] * x[1] * alpha; });
  const ValueId result = node.map({sums, broadcastable(node, factor, shape)},
                                  [](const Scalars& x) { return cast(x[0], DType::f32) * x[1]; });
  return node.optional_input(7) ? quantised_result(node, result, 7) : Values{result};
}

Values scaled_product(Node& node, const Values& codes, const Values& scales, const Operands& zeros,
                      std::optional<ValueId> bias) {
  const ValueId sums = borrow(node, "MatMulInteger", {codes[0], codes[1], zeros[0], zeros[1]});
  const Shape shape = node.shape(sums);
  const ValueId factor = broadcastable(node, combine(node, ScalarOp::multiply, scales[0], scales[1]), shape);
  const ValueId result =
      node.map({sums, factor}, [](const Scalars& x) { return cast(x[0], x[1].dtype) * x[1]; });
  return {bias ? combine(node, ScalarOp::add, result, broadcastable(node, *bias, shape)) : result};
}

Values matmul_integer_to_float(Node& node) {
  return scaled_product(node, {node.input(0), node.input(1)}, {node.input(2), node.input(3)},
                        {node.optional_input(4), node.optional_input(5)}, node.optional_input(6));
}

Values dynamic_quantize_matmul(Node& node) {
  const Values left = borrow_all(node, "DynamicQuantizeLinear", {node.input(0)});
  return scaled_product(node, {left[0], node.input(1)}, {left[1], node.input(2)},
                        {left[2], node.optional_input(3)}, node.optional_input(4));
}

Values quantised_attention(Node& node) {
  const Settings settings = passed_on(node, {"num_heads", "unidirectional", "do_rotary",
                                             "past_present_share_buffer", "scale", "mask_filter_value"});
  const ValueId input = dequantised_input(node, 0, 3, 6);
  return borrow_all(node, "com.microsoft.Attention",
                    {input, dequantised_input(node, 1, 4, 7), node.input(2), node.optional_input(5),
                     node.optional_input(8)},
                    settings);
}

// After the two lists of numbers come five tables, the mask, the tables' scales and their zero points.
Values quantised_embedding(Node& node) {
  Operands inputs{node.input(0), node.optional_input(1)};
  for (size_t table = 2; table < 7; ++table) {
    inputs.push_back(node.optional_input(table)
                         ? std::optional(dequantised_input(node, table, table + 6, table + 11))
                         : std::nullopt);
  }
  inputs.push_back(node.optional_input(7));
  return borrow_all(node, "com.microsoft.EmbedLayerNormalization", std::move(inputs),
                    passed_on(node, {"epsilon"}));
}

// Its weights are transposed, with a scale for each direction or for each column.
Values dynamic_quantize_lstm(Node& node) {
  graph::Builder& builder = node.builder();
  const auto weights = [&](size_t position, size_t scale) {
    const Shape shape = shape_of_rank(node, node.input(position), 3, "weights");
    const auto spread = [&](ValueId parameter) {
      const Index columns = node.shape(parameter).size() == 2 ? shape[2] : Index(1);
      return builder.reshape(parameter, {shape[0], 1, columns});
    };
    const ValueId reals =
        node.map({node.input(position), spread(node.input(scale + 1)), spread(node.input(scale))},
                 [](const Scalars& x) { return real_of(x[0], x[1], x[2]); });
    return builder.move_axis(reals, 2, 1);
  };
  Operands inputs{node.input(0), weights(1, 8), weights(2, 10)};
  while (inputs.size() < 8) inputs.push_back(node.optional_input(inputs.size()));

  return borrow_all(node, "LSTM", std::move(inputs),
                    passed_on(node, {"hidden_size", "input_forget", "clip", "direction", "activations"}));
}

Values as_quantize_linear(Node& node) { return find_operator("QuantizeLinear")->translate(node); }
Values as_dequantize_linear(Node& node) { return find_operator("DequantizeLinear")->translate(node); }

}  // namespace

std::vector<Operator> fused_quantised_operators() {
  return {
      {"com.microsoft.DequantizeLinear", as_dequantize_linear},
      {"com.microsoft.DynamicQuantizeLSTM", dynamic_quantize_lstm, "In f32, on the weights' real numbers."},
      {"com.microsoft.DynamicQuantizeMatMul", dynamic_quantize_matmul},
      {"com.microsoft.MatMulIntegerToFloat", matmul_integer_to_float},
      {"com.microsoft.QAttention", quantised_attention,
       "No `do_rotary`, and no shared buffer for the cache."},
      {"com.microsoft.QEmbedLayerNormalization", quantised_embedding},
      {"com.microsoft.QGemm", quantised_gemm},
      {"com.microsoft.QLinearAdd", qlinear_binary<ScalarOp::add>},
      {"com.microsoft.QLinearAveragePool", qlinear_average_pool},
      {"com.microsoft.QLinearConcat", qlinear_concat},
      {"com.microsoft.QLinearGlobalAveragePool", qlinear_global_average_pool},
      {"com.microsoft.QLinearLeakyRelu", qlinear_leaky_relu},
      {"com.microsoft.QLinearMul", qlinear_binary<ScalarOp::multiply>},
      {"com.microsoft.QLinearSigmoid", qlinear_sigmoid},
      {"com.microsoft.QLinearSoftmax", qlinear_softmax},
      {"com.microsoft.QLinearWhere", qlinear_where},
      {"com.microsoft.QuantizeLinear", as_quantize_linear},
  };
}

}  // namespace strop::import::onnx
