#include "import/onnx/operators/operands.hpp"

#include <cstdint>
#include <limits>
#include <utility>

#include "base/half.hpp"

namespace strop::import::onnx {

Shape shape_of_rank(Node& node, ValueId value, size_t rank, std::string_view role) {
  Shape shape = node.shape(value);
  if (shape.size() != rank) {
    refuse(Fault::model, "its '{}' must have {} axes, but is {}", role, rank, node.builder().type(value));
  }
  return shape;
}

Shape shape_with_channels(Node& node, ValueId input) {
  Shape shape = node.shape(input);
  if (shape.size() < 2)
    refuse(Fault::model, "expected batch and channel axes, but found the shape {}", shape);
  return shape;
}

ValueId shaped(Node& node, ValueId value, const Shape& shape, std::string_view role) {
  return node.builder().with_shape(value, shape, format("the size of its '{}' and the size it needs", role));
}

ValueId broadcastable(Node& node, ValueId value, const Shape& shape) {
  const Shape own = node.shape(value);
  check_broadcasts_to(own, shape);
  const size_t missing = shape.size() - own.size();
  Shape aligned = shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (axis < missing || own[axis - missing] == 1) aligned[axis] = 1;
  }
  return node.builder().broadcast(value, aligned);
}

int64_t count_attribute(Node& node, std::string_view name) {
  const int64_t count = required(node.integer(name), name);
  if (count < 1) refuse(Fault::model, "'{}' must be 1 or more, but is {}", name, count);
  return count;
}

ValueId widened(Node& node, ValueId value) {
  const DType dtype = node.dtype(value);
  if (!is_float(dtype)) refuse(Fault::model, "expected a floating-point input, but found {}", dtype);
  return node.cast(value, working_type(dtype));
}

ValueId combine(Node& node, ScalarOp op, ValueId a, ValueId b) {
  return node.map({a, b}, [&](const Scalars& x) { return graph::apply(op, x); });
}

ValueId multiply(graph::Builder& builder, ValueId left, ValueId right) {
  const bool is_row = builder.shape(left).size() == 1;
  const bool is_column = builder.shape(right).size() == 1;
  if (is_row) left = builder.reshape(left, {1, builder.shape(left)[0]});
  if (is_column) right = builder.reshape(right, {builder.shape(right)[0], 1});
  const ValueId product = builder.matmul(left, right);
  Shape shape = builder.shape(product);
  if (is_row) shape.erase(shape.end() - 2);
  if (is_column) shape.pop_back();
  return builder.reshape(product, shape);
}

ValueId square(Node& node, ValueId value) {
  return node.map({value}, [](const Scalars& x) { return x[0] * x[0]; });
}

ValueId zeros(Node& node, const Shape& shape, DType dtype) {
  return node.builder().broadcast(node.builder().scalar(0, dtype), shape);
}

graph::Tensor integer_tensor(Extents extents, std::span<const int64_t> values) {
  return {DType::i64, std::move(extents), Bytes::copy_of(std::as_bytes(values))};
}

ValueId size_list(Node& node, const Shape& sizes) {
  Values elements;
  for (const Index& size : sizes) elements.push_back(node.builder().reshape(node.size_value(size), {1}));
  return node.builder().concat(elements, 0);
}

ValueId diagonal_offsets(Node& node, const Shape& shape) {
  return node.builder().iota({shape.end()[-2], shape.back()},
                             [](const Coordinates& at) { return at[1] - at[0]; });
}

ValueId split_axis(Node& node, ValueId value, size_t axis, int64_t parts) {
  Shape shape = node.shape(value);
  const Index size = shape.at(axis);
  node.builder().require(-(size % parts), {{"an axis of ", format(" does not split into {} parts", parts)}},
                         {size});
  shape[axis] = size / parts;
  shape.insert(shape.begin() + static_cast<ptrdiff_t>(axis), parts);
  return node.builder().reshape(value, shape);
}

ValueId merge_axes_from(Node& node, ValueId value, size_t first) {
  Shape shape = node.shape(value);
  const Index count = element_count(Shape(shape.begin() + static_cast<ptrdiff_t>(first), shape.end()));
  shape.resize(first);
  shape.push_back(count);
  return node.builder().reshape(value, shape);
}

ValueId repeat_to(Node& node, ValueId value, size_t axis, const Index& size) {
  Shape shape = node.shape(value);
  const Index own = shape.at(axis);
  if (own == size) return value;
  const Index times = max(size / max(own, 1), 1);
  node.builder().require(min(size - times * own, times * own - size),
                         {{"", " heads do not form equal groups for ", ""}}, {size, own});
  shape[axis] = size;
  return node.builder().reindex(value, shape, [&](Coordinates at) {
    at[axis] = at[axis] / times;
    return at;
  });
}

DType position_type(const Index& size) {
  return always_at_most(size, std::numeric_limits<int32_t>::max()) ? DType::i32 : DType::i64;
}

ValueId position_of_extreme(Node& node, ValueId value, graph::Reduction extreme, size_t axis,
                            bool takes_last) {
  graph::Builder& builder = node.builder();
  const Shape shape = node.shape(value);
  const DType dtype = position_type(shape[axis]);
  const ValueId best = builder.reduce(value, extreme, {axis});
  const ValueId positions = builder.cast(builder.positions(shape, axis), dtype);
  const ValueId candidates = builder.map({value, best, positions}, [&](const Scalars& x) {
    const Scalar is_best = is_float(x[0].dtype) ? equal(x[0], x[1]) | !equal(x[0], x[0]) : equal(x[0], x[1]);
    return select(is_best, x[2], graph::size_value(takes_last ? 0 : shape[axis] - 1, dtype));
  });
  return builder.cast(
      builder.reduce(candidates, takes_last ? graph::Reduction::max : graph::Reduction::min, {axis}),
      DType::i64);
}

void require_not_negative(Node& node, ValueId indices) {
  graph::Builder& builder = node.builder();
  constexpr int64_t lowest_told = -(int64_t{1} << 30U);
  const ValueId least =
      builder.reduce(indices, graph::Reduction::min, axes_between(0, node.shape(indices).size()));
  const ValueId told = node.map({least}, [](const Scalars& x) { return graph::clamp(x[0], lowest_told, 0); });
  const Index index = builder.bind_size(told, "least_index", {lowest_told, 0});
  builder.require(index, {{"the index ", " is negative"}}, {index});
}

}  // namespace strop::import::onnx
