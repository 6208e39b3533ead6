// Operators that make a value, or pass one on.
#include <algorithm>

#include "graph/elements.hpp"
#include "import/onnx/operators.hpp"

namespace strop::import::onnx {
namespace {

graph::Tensor integer_tensor(Extents extents, const Integers& values) {
  return {DType::i64, std::move(extents), Bytes::copy_of(std::as_bytes(std::span(values)))};
}

graph::Tensor constant_value(Node& node) {
  if (const auto tensor = node.tensor("value")) return *tensor;
  if (const auto tensor = node.tensor("sparse_value")) return *tensor;
  if (const auto real = node.real("value_float")) return graph::from_doubles(DType::f32, {}, {*real});
  if (const auto reals = node.reals("value_floats"))
    return graph::from_doubles(DType::f32, {std::ssize(*reals)}, *reals);
  if (const auto integer = node.integer("value_int")) return integer_tensor({}, {*integer});
  if (const auto integers = node.integers("value_ints"))
    return integer_tensor({std::ssize(*integers)}, *integers);
  node.check_all_read();
  refuse(Fault::model, "it has no value");
}

Values constant(Node& node) { return {node.builder().constant(constant_value(node))}; }

Values constant_of_shape(Node& node) {
  graph::Builder& builder = node.builder();
  const ValueId value = builder.constant(node.tensor("value").value_or(graph::Tensor::zeros(DType::f32, {})));
  return {builder.broadcast(builder.reshape(value, {}), node.sizes(0, "shape"))};
}

Values shape(Node& node) {
  const Shape all = node.shape(node.input(0));
  const int64_t rank = std::ssize(all);
  const auto position = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const int64_t start = position(node.integer("start").value_or(0));
  const int64_t end = std::max(position(node.integer("end").value_or(rank)), start);
  const Shape sizes(all.begin() + start, all.begin() + end);

  graph::Builder& builder = node.builder();
  if (is_static(sizes)) return {builder.constant(integer_tensor({end - start}, to_extents(sizes)))};
  Values elements;
  for (const Index& size : sizes) {
    const ValueId element = node.map({}, [&](const Scalars&) { return graph::size_value(size, DType::i64); });
    elements.push_back(builder.reshape(element, {1}));
  }
  return {builder.concat(elements, 0)};
}

Values identity(Node& node) { return {required(node.input_of_any_kind(0), "input")}; }

Values dropout(Node& node) {
  node.ignore("ratio");
  node.ignore("seed");
  node.optional_input(1);  // the ratio matters only in training
  if (node.constant_number(2, "training_mode").value_or(0) != 0 && node.constant_number(1, "ratio") != 0.0) {
    refuse(Fault::unsupported, "training mode is not supported. Export the model in evaluation mode");
  }
  const ValueId input = node.input(0);
  const DType mask_type = node.opset() < 10 ? node.dtype(input) : DType::boolean;
  const ValueId kept = node.builder().constant(graph::from_doubles(mask_type, {}, {1}));
  return {input, node.builder().broadcast(kept, node.shape(input))};
}

}  // namespace

std::vector<Operator> value_operators() {
  return {
      {"Constant", constant}, {"ConstantOfShape", constant_of_shape},
      {"Dropout", dropout},   {"Identity", identity},
      {"Shape", shape},
  };
}

}  // namespace strop::import::onnx
