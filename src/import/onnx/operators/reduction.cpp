// Reductions over whole axes, and the normalisations.
#include <algorithm>

#include "import/onnx/operators.hpp"

namespace strop::import::onnx {
namespace {

using graph::Reduction;
using Axes = std::vector<size_t>;
/// Reduces the axes and keeps them.
using Reducer = ValueId (*)(Node&, ValueId, const Axes&);

template <Reduction reduction>
ValueId reduce(Node& node, ValueId input, const Axes& axes) {
  return node.builder().reduce(input, reduction, axes);
}

ValueId mean(Node& node, ValueId input, const Axes& axes) {
  const Shape shape = node.shape(input);
  Index count = 1;
  for (const size_t axis : axes) count *= shape[axis];
  if (count == 1) return input;
  return node.map({reduce<Reduction::sum>(node, input, axes)},
                  [&](const Scalars& x) { return x[0] / graph::size_value(count, x[0].dtype); });
}

template <Reducer reducer, int64_t axes_are_input_since>
Values reduce_axes(Node& node) {
  const ValueId input = node.input(0);
  const Shape shape = node.shape(input);
  const bool keeps_axes = node.integer("keepdims").value_or(1) != 0;
  const bool empty_means_none = node.integer("noop_with_empty_axes").value_or(0) != 0;
  Axes axes =
      axes_in(node.integers_moved("axes", axes_are_input_since, 1).value_or(Integers{}), shape.size());
  if (axes.empty() && !empty_means_none) axes = axes_between(0, shape.size());
  const ValueId reduced = reducer(node, input, axes);
  if (keeps_axes) return {reduced};
  Shape rest;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (std::ranges::find(axes, axis) == axes.end()) rest.push_back(shape[axis]);
  }
  return {node.builder().reshape(reduced, rest)};
}

template <Reducer reducer>
Values global_pool(Node& node) {
  const ValueId input = node.input(0);
  const Shape shape = node.shape(input);
  if (shape.size() < 2)
    refuse(Fault::model, "expected batch and channel axes, but found the shape {}", shape);
  return {reducer(node, input, axes_between(2, shape.size()))};
}

Values softmax(Node& node) {
  const ValueId input = node.input(0);
  const size_t rank = node.shape(input).size();
  // Before opset 13, the axis and all after it count as one.
  const bool flattens = node.opset() < 13;
  const size_t axis = axis_in(node.integer("axis").value_or(flattens ? 1 : -1), rank);
  const Axes axes = axes_between(axis, flattens ? rank : axis + 1);
  const ValueId powers = node.map({input, reduce<Reduction::max>(node, input, axes)}, [](const Scalars& x) {
    return graph::apply(ScalarOp::exp, {x[0] - x[1]});
  });
  return {node.map({powers, reduce<Reduction::sum>(node, powers, axes)},
                   [](const Scalars& x) { return x[0] / x[1]; })};
}

Scalar deviation(const Scalar& variance, double epsilon) {
  return graph::apply(ScalarOp::sqrt, {variance + epsilon});
}

Values layer_normalization(Node& node) {
  const ValueId input = node.input(0);
  const Shape shape = node.shape(input);
  const DType dtype = node.dtype(input);
  const Axes axes = axes_between(axis_in(node.integer("axis").value_or(-1), shape.size()), shape.size());
  const double epsilon = node.real("epsilon").value_or(1e-5F);
  const DType stash = dtype_of(node.integer("stash_type").value_or(1), "its stash_type");

  const ValueId wide = node.cast(input, size_of(stash) > size_of(dtype) ? stash : dtype);
  const ValueId average = mean(node, wide, axes);
  const ValueId centred = node.map({wide, average}, [](const Scalars& x) { return x[0] - x[1]; });
  const ValueId variance =
      mean(node, node.map({centred}, [](const Scalars& x) { return x[0] * x[0]; }), axes);
  const ValueId inverse = node.map(
      {variance}, [&](const Scalars& x) { return graph::literal(1, x[0].dtype) / deviation(x[0], epsilon); });

  Values inputs{centred, inverse, node.input(1)};
  if (const std::optional<ValueId> bias = node.optional_input(2)) inputs.push_back(*bias);
  for (const ValueId value : inputs) check_broadcasts_to(node.shape(value), shape);
  const ValueId result = node.map(inputs, [&](const Scalars& x) {
    const Scalar scaled = graph::cast(x[0] * x[1], dtype) * x[2];
    return x.size() == 4 ? scaled + x[3] : scaled;
  });
  return {result, node.cast(average, stash), node.cast(inverse, stash)};
}

Values batch_normalization(Node& node) {
  node.ignore("momentum");
  if (node.integer("training_mode").value_or(0) != 0) {
    refuse(Fault::unsupported, "training mode is not supported. Export the model in evaluation mode");
  }
  if (node.integer("spatial").value_or(1) == 0) refuse(Fault::unsupported, "spatial=0 is not supported");
  const double epsilon = node.real("epsilon").value_or(1e-5F);
  const ValueId input = node.input(0);
  const Shape shape = node.shape(input);
  const Index channels = shape.size() > 1 ? shape[1] : 1;
  Shape per_channel(shape.size(), 1);
  if (shape.size() > 1) per_channel[1] = channels;

  const auto parameter = [&](size_t position) {
    const ValueId value = node.input(position);
    if (node.shape(value) != Shape{channels}) {
      refuse(Fault::model, "input {} must have one value for each of {} channels, but has the shape {}",
             position, channels, node.shape(value));
    }
    return node.builder().reshape(node.cast(value, node.dtype(input)), per_channel);
  };
  const ValueId scale = node.map({parameter(1), parameter(4)},
                                 [&](const Scalars& x) { return x[0] / deviation(x[1], epsilon); });
  const ValueId shift =
      node.map({parameter(2), parameter(3), scale}, [](const Scalars& x) { return x[0] - x[1] * x[2]; });
  return {node.map({input, scale, shift}, [](const Scalars& x) { return x[0] * x[1] + x[2]; })};
}

}  // namespace

std::vector<Operator> reduction_operators() {
  return {
      {"BatchNormalization", batch_normalization},
      {"GlobalAveragePool", global_pool<mean>},
      {"GlobalMaxPool", global_pool<reduce<Reduction::max>>},
      {"LayerNormalization", layer_normalization},
      {"ReduceMax", reduce_axes<reduce<Reduction::max>, 18>},
      {"ReduceMean", reduce_axes<mean, 18>},
      {"ReduceMin", reduce_axes<reduce<Reduction::min>, 18>},
      {"ReduceSum", reduce_axes<reduce<Reduction::sum>, 13>},
      {"Softmax", softmax},
  };
}

}  // namespace strop::import::onnx
