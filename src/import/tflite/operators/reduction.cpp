// Reductions, and what is made of them.
#include <algorithm>

#include "graph/decomposition.hpp"
#include "graph/elements.hpp"
#include "import/onnx/operators/operands.hpp"
#include "import/tflite/codes.hpp"
#include "import/tflite/layout.hpp"
#include "import/tflite/operators.hpp"

namespace strop::import::tflite {
namespace {

using onnx::Axes;
/// Reduces the axes of the operator's first input, which is given in some layout, and keeps them.
using Reducer = ValueId (*)(Node&, ValueId input, const Axes&);

// An axis may be named twice.
Translate reducing(Reducer reducer) {
  return [reducer](Node& node) -> Values {
    const ValueId input = node.input(0);
    const Shape shape = node.shape(input);
    const Layout layout(node.builder(), {input});
    std::vector<bool> is_reduced(shape.size());
    Axes axes;
    for (const int64_t named : onnx::required(node.constant_integers(1, "axes"), "axes")) {
      if (shape.empty() || is_reduced[axis_in(named, shape.size())]) continue;
      is_reduced[axis_in(named, shape.size())] = true;
      axes.push_back(layout.axis(named));
    }
    std::ranges::sort(axes);
    const ValueId result = layout.leave(reducer(node, layout.enter(input), axes));
    if (node.options<schema::ReducerOptions>().keep_dims()) return {result};
    Shape rest;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (!is_reduced[axis]) rest.push_back(shape[axis]);
    }
    return {node.builder().reshape(result, rest)};
  };
}

template <graph::Reduction reduction>
ValueId of_elements(Node& node, ValueId input, const Axes& axes) {
  return node.builder().reduce(input, reduction, axes);
}

ValueId product_over(Node& node, ValueId input, const Axes& axes) {
  return as_result(node, node.builder().reduce(dequantised(node, input, node.declared_input(0)),
                                               graph::Reduction::product, axes));
}

template <bool is_mean>
ValueId sum_over(Node& node, ValueId input, const Axes& axes) {
  graph::Builder& builder = node.builder();
  Index count = 1;
  for (const size_t axis : axes) count *= node.shape(input)[axis];
  const std::optional<Quantisation> from = quantisation_of(node.declared_input(0));
  const DType dtype = node.dtype(input);
  const bool fits_i32 =
      from && count.is_constant() && count.value() < (int64_t{1} << (31 - 8 * size_of(dtype)));
  if (!fits_i32) {
    const ValueId reals = dequantised(node, input, node.declared_input(0));
    if (!is_mean) return as_result(node, builder.reduce(reals, graph::Reduction::sum, axes));
    if (is_float(node.dtype(reals))) return as_result(node, graph::mean(builder, reals, axes));
    return node.cast(graph::mean(builder, node.cast(reals, DType::i64), axes), dtype);
  }
  const ValueId offsets = centred(node, input, from->zero_point);
  const double divisor = is_mean ? static_cast<double>(std::max<int64_t>(count.value(), 1)) : 1;
  return from_sums(node, builder.reduce(offsets, graph::Reduction::sum, axes), {from->scale / divisor}, 0,
                   Activation::NONE);
}

Translate position_of(std::string_view op) {
  return [op](Node& node) -> Values {
    const ValueId positions =
        borrow(node, op, {node.input(0)}, {{"axis", node.constant_integer(1, "axis")}, {"keepdims", 0}});
    return {node.cast(positions, node.result_type())};
  };
}

Values cumsum(Node& node) {
  const auto& options = node.options<schema::CumsumOptions>();
  return {borrow(node, "CumSum", {real_input(node, 0), node.input(1)},
                 {{"exclusive", options.exclusive()}, {"reverse", options.reverse()}})};
}

// `compute` works along one axis, which is the last of the file's.
Values along_channels(Node& node, const std::function<ValueId(ValueId reals, size_t axis)>& compute,
                      Activation activation = Activation::NONE) {
  const ValueId input = real_input(node, 0);
  const Layout layout(node.builder(), {input});
  return {layout.leave(as_result(node, compute(layout.enter(input), layout.axis(-1)), activation))};
}

Values softmax(Node& node) {
  const double beta = node.options<schema::SoftmaxOptions>().beta();
  return along_channels(node, [&](ValueId reals, size_t axis) {
    if (beta != 1) reals = node.map({reals}, [&](const Scalars& x) { return x[0] * beta; });
    return decompose(node.builder(), graph::Softmax{axis}, {reals});
  });
}

Values log_softmax(Node& node) {
  return along_channels(node, [&](ValueId reals, size_t axis) {
    return decompose(node.builder(), graph::Softmax{axis, true}, {reals});
  });
}

Values l2_normalization(Node& node) {
  constexpr double least_norm = 1e-6;
  const auto normalise = [&](ValueId reals, size_t axis) {
    return node.map({reals, node.builder().reduce(square(node, reals), graph::Reduction::sum, {axis})},
                    [](const Scalars& x) {
                      return x[0] / max(graph::apply(ScalarOp::sqrt, {x[1]}),
                                        graph::literal(least_norm, x[1].dtype));
                    });
  };
  return along_channels(node, normalise, node.options<schema::L2NormOptions>().fused_activation_function());
}

// How many of the boundaries each element has reached.
Values bucketize(Node& node) {
  graph::Builder& builder = node.builder();
  const Shape shape = node.shape(node.input(0));
  const std::vector<double> listed = list_of<double>(node.options<schema::BucketizeOptions>().boundaries());
  const DType dtype = node.dtype(node.input(0)) == DType::f64 ? DType::f64 : DType::f32;
  const ValueId boundaries = builder.constant(graph::from_doubles(dtype, {std::ssize(listed)}, listed));
  const ValueId reached =
      builder.map({builder.reshape(node.input(0), onnx::joined(shape, {1})), boundaries},
                  [&](const Scalars& x) { return cast(!less(cast(x[0], dtype), x[1]), DType::i32); });
  return {builder.reshape(builder.reduce(reached, graph::Reduction::sum, {shape.size()}), shape)};
}

}  // namespace

std::vector<Operator> reduction_operators() {
  constexpr std::string_view constant_axes = "The axes must be constant.";
  using graph::Reduction;
  return {
      {"ARG_MAX", position_of("ArgMax"), constant_axes},
      {"ARG_MIN", position_of("ArgMin"), constant_axes},
      {"BUCKETIZE", bucketize},
      {"CUMSUM", cumsum, constant_axes},
      {"L2_NORMALIZATION", l2_normalization},
      {"LOG_SOFTMAX", log_softmax},
      {"MEAN", reducing(sum_over<true>), constant_axes},
      {"REDUCE_ALL", reducing(of_elements<Reduction::min>), constant_axes},
      {"REDUCE_ANY", reducing(of_elements<Reduction::max>), constant_axes},
      {"REDUCE_MAX", reducing(of_elements<Reduction::max>), constant_axes},
      {"REDUCE_MIN", reducing(of_elements<Reduction::min>), constant_axes},
      {"REDUCE_PROD", reducing(product_over), constant_axes},
      {"SOFTMAX", softmax},
      {"SUM", reducing(sum_over<false>), constant_axes},
  };
}

}  // namespace strop::import::tflite
