// Reductions over whole axes, and what is made of them: softmax and the losses.
#include <algorithm>
#include <limits>

#include "graph/decomposition.hpp"
#include "import/onnx/operators.hpp"
#include "import/onnx/operators/operands.hpp"

namespace strop::import::onnx {
namespace {

using graph::Reduction;
/// Reduces the axes and keeps them. The result may have a wider type than the input.
using Reducer = ValueId (*)(Node&, ValueId, const Axes&);

template <Reduction reduction>
ValueId reduce(Node& node, ValueId input, const Axes& axes) {
  return node.builder().reduce(input, reduction, axes);
}

constexpr Reducer sum_over = reduce<Reduction::sum>;

ValueId each(Node& node, ScalarOp op, ValueId input) {
  return node.map({input}, [&](const Scalars& x) { return graph::apply(op, x); });
}

ValueId as_real(Node& node, ValueId input) {
  return is_float(node.dtype(input)) ? input : node.cast(input, DType::f64);
}

ValueId mean(Node& node, ValueId input, const Axes& axes) {
  // A mean fits its type even where the sum does not.
  const DType dtype = node.dtype(input);
  if (!is_float(dtype)) input = node.cast(input, is_signed_integer(dtype) ? DType::i64 : DType::u64);
  return graph::mean(node.builder(), input, axes);
}

ValueId sum_of_squares(Node& node, ValueId input, const Axes& axes) {
  return sum_over(node, square(node, input), axes);
}

ValueId l1_norm(Node& node, ValueId input, const Axes& axes) {
  return sum_over(node, each(node, ScalarOp::abs, input), axes);
}

ValueId l2_norm(Node& node, ValueId input, const Axes& axes) {
  return each(node, ScalarOp::sqrt, sum_of_squares(node, as_real(node, input), axes));
}

ValueId log_sum(Node& node, ValueId input, const Axes& axes) {
  return each(node, ScalarOp::log, sum_over(node, as_real(node, input), axes));
}

ValueId log_sum_exp(Node& node, ValueId input, const Axes& axes) {
  input = as_real(node, input);
  // Subtracting an infinite maximum would give NaN, where the plain formula gives that infinity.
  const ValueId shift = node.map({reduce<Reduction::max>(node, input, axes)}, [](const Scalars& x) {
    const Scalar infinity = graph::literal(std::numeric_limits<double>::infinity(), x[0].dtype);
    return select(less(graph::apply(ScalarOp::abs, x), infinity), x[0], graph::literal(0, x[0].dtype));
  });
  const ValueId powers = each(node, ScalarOp::exp, combine(node, ScalarOp::subtract, input, shift));
  return combine(node, ScalarOp::add, log_sum(node, powers, axes), shift);
}

ValueId reduce_in_working_type(Node& node, Reducer reducer, ValueId input, const Axes& axes) {
  const DType dtype = node.dtype(input);
  // A pass widens half types without the rounding of a cast, but a constant may be folded before that.
  if (node.is_constant(input)) input = node.cast(input, working_type(dtype));
  return node.cast(reducer(node, input, axes), dtype);
}

ValueId drop_unless_kept(Node& node, ValueId reduced, const Axes& axes) {
  if (node.flag("keepdims", true)) return reduced;
  const Shape shape = node.shape(reduced);
  Shape rest;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (std::ranges::find(axes, axis) == axes.end()) rest.push_back(shape[axis]);
  }
  return node.builder().reshape(reduced, rest);
}

template <Reducer reducer, int64_t axes_are_input_since = 18>
Values reduce_axes(Node& node) {
  const ValueId input = node.input(0);
  const size_t rank = node.shape(input).size();
  const bool empty_means_none = node.flag("noop_with_empty_axes");
  Axes axes = axes_in(node.integers_moved("axes", axes_are_input_since, 1).value_or(Integers{}), rank);
  if (axes.empty() && !empty_means_none) axes = axes_between(0, rank);
  return {drop_unless_kept(node, reduce_in_working_type(node, reducer, input, axes), axes)};
}

template <Reducer reducer>
Values global_pool(Node& node) {
  const ValueId input = node.input(0);
  const Shape shape = shape_with_channels(node, input);
  return {reduce_in_working_type(node, reducer, input, axes_between(2, shape.size()))};
}

template <Reduction extreme>
Values argument_of(Node& node) {
  const ValueId input = node.input(0);
  const Shape shape = node.shape(input);
  const size_t axis = axis_in(node.integer("axis").value_or(0), shape.size());
  const bool takes_last = node.flag("select_last_index");
  const ValueId positions = position_of_extreme(node, input, extreme, axis, takes_last);
  node.builder().require(shape[axis] - min(element_count(node.shape(positions)), 1),
                         {{format("axis {} is empty, so it has no extreme", axis)}});
  return {drop_unless_kept(node, positions, {axis})};
}

using RowFunction = ValueId (*)(Node&, ValueId, size_t axis);

template <bool logarithm>
ValueId softmax(Node& node, ValueId input, size_t axis) {
  return decompose(node.builder(), graph::Softmax{axis, logarithm}, {input});
}

ValueId hardmax(Node& node, ValueId input, size_t axis) {
  const ValueId first = position_of_extreme(node, input, Reduction::max, axis, false);
  return combine(node, ScalarOp::equal, first, node.builder().positions(node.shape(input), axis));
}

template <RowFunction function>
Values on_rows(Node& node) {
  const ValueId input = node.input(0);
  const Shape shape = node.shape(input);
  // Before opset 13, the axis and all after it count as one.
  const bool flattens = node.opset() < 13;
  const size_t axis = axis_in(node.integer("axis").value_or(flattens ? 1 : -1), shape.size());
  const ValueId rows = flattens ? merge_axes_from(node, input, axis) : input;
  return {node.builder().reshape(node.cast(function(node, rows, axis), node.dtype(input)), shape)};
}

Values lp_normalization(Node& node) {
  const ValueId input = widened(node, node.input(0));
  const size_t axis = axis_in(node.integer("axis").value_or(-1), node.shape(input).size());
  const int64_t order = node.integer("p").value_or(2);
  if (order != 1 && order != 2) refuse(Fault::model, "'p' must be 1 or 2, but is {}", order);
  const ValueId norm = (order == 1 ? l1_norm : l2_norm)(node, input, {axis});
  const ValueId result = node.map({input, norm}, [](const Scalars& x) {
    const Scalar zero = graph::literal(0, x[0].dtype);
    return select(equal(x[1], zero), zero, x[0] / x[1]);
  });
  return {node.cast(result, node.dtype(node.input(0)))};
}

ValueId class_scores(Node& node) {
  const Shape shape = node.shape(node.input(0));
  if (shape.size() < 2) refuse(Fault::model, "expected batch and class axes, but found the shape {}", shape);
  return widened(node, node.input(0));
}

ValueId loss_of(Node& node, ValueId log_probabilities) {
  graph::Builder& builder = node.builder();
  const DType dtype = node.dtype(log_probabilities);
  const Index classes = node.shape(log_probabilities)[1];
  Shape samples = node.shape(log_probabilities);
  samples.erase(samples.begin() + 1);
  Shape column = samples;
  column.insert(column.begin() + 1, 1);

  const ValueId given = builder.reshape(shaped(node, node.input(1), samples, "target"), column);
  const std::optional<int64_t> ignored = node.integer("ignore_index");
  const ValueId is_ignored = builder.map({given}, [&](const Scalars& x) {
    if (!ignored) return graph::literal(0, DType::boolean);
    return equal(graph::cast(x[0], DType::i64), graph::size_value(*ignored, DType::i64));
  });
  const auto unless_ignored = [&](ValueId value) {
    return node.map({is_ignored, value},
                    [](const Scalars& x) { return select(x[0], graph::literal(0, x[1].dtype), x[1]); });
  };
  // The ignored value need not be a class, so it must not be looked up.
  const ValueId targets = unless_ignored(given);
  const std::optional<ValueId> table = node.optional_input(2);
  const ValueId weights =
      table ? builder.take(node.cast(shaped(node, *table, {classes}, "weight"), dtype), targets, 0)
            : builder.scalar(1, dtype);
  const ValueId losses = unless_ignored(node.map({builder.take_along(log_probabilities, targets, 1), weights},
                                                 [](const Scalars& x) { return -x[0] * x[1]; }));

  const auto total = [&](ValueId value) {
    return builder.reshape(sum_over(node, value, axes_between(0, column.size())), {});
  };
  const std::string_view reduction = node.text("reduction").value_or("mean");
  if (reduction == "none") return builder.reshape(losses, samples);
  if (reduction == "sum") return total(losses);
  if (reduction != "mean")
    refuse(Fault::model, "'reduction' must be 'none', 'sum' or 'mean', but is '{}'", reduction);
  return combine(node, ScalarOp::divide, total(losses), total(unless_ignored(weights)));
}

Values negative_log_likelihood_loss(Node& node) {
  return {node.cast(loss_of(node, class_scores(node)), node.dtype(node.input(0)))};
}

Values softmax_cross_entropy_loss(Node& node) {
  const DType dtype = node.dtype(node.input(0));
  const ValueId log_probabilities = softmax<true>(node, class_scores(node), 1);
  return {node.cast(loss_of(node, log_probabilities), dtype), node.cast(log_probabilities, dtype)};
}

}  // namespace

std::vector<Operator> reduction_operators() {
  constexpr std::string_view constant_axes = "`axes` must be constant.";
  return {
      {"ArgMax", argument_of<Reduction::max>},
      {"ArgMin", argument_of<Reduction::min>},
      {"GlobalAveragePool", global_pool<mean>},
      {"GlobalMaxPool", global_pool<reduce<Reduction::max>>},
      {"Hardmax", on_rows<hardmax>},
      {"LogSoftmax", on_rows<softmax<true>>},
      {"LpNormalization", lp_normalization},
      {"NegativeLogLikelihoodLoss", negative_log_likelihood_loss},
      {"ReduceL1", reduce_axes<l1_norm>, constant_axes},
      {"ReduceL2", reduce_axes<l2_norm>, constant_axes},
      {"ReduceLogSum", reduce_axes<log_sum>, constant_axes},
      {"ReduceLogSumExp", reduce_axes<log_sum_exp>, constant_axes},
      {"ReduceMax", reduce_axes<reduce<Reduction::max>>, constant_axes},
      {"ReduceMean", reduce_axes<mean>, constant_axes},
      {"ReduceMin", reduce_axes<reduce<Reduction::min>>, constant_axes},
      {"ReduceProd", reduce_axes<reduce<Reduction::product>>, constant_axes},
      {"ReduceSum", reduce_axes<sum_over, 13>, constant_axes},
      {"ReduceSumSquare", reduce_axes<sum_of_squares>, constant_axes},
      {"Softmax", on_rows<softmax<false>>},
      {"SoftmaxCrossEntropyLoss", softmax_cross_entropy_loss},
  };
}

}  // namespace strop::import::onnx
