// Products and determinants of matrices.
#include "import/onnx/bodies.hpp"
#include "import/onnx/operators.hpp"
#include "import/onnx/operators/operands.hpp"

namespace strop::import::onnx {
namespace {

Values matmul(Node& node) {
  const ValueId left = node.input(0);
  return {multiply(node.builder(), left, node.input(1))};
}

// Swaps the last two axes if the attribute asks for it.
ValueId transposed_by(Node& node, std::string_view attribute, ValueId value) {
  const size_t rank = node.shape(value).size();
  if (!node.flag(attribute) || rank < 2) return value;
  return node.builder().move_axis(value, rank - 1, rank - 2);
}

ValueId scaled(Node& node, ValueId value, double factor) {
  return factor == 1 ? value : node.map({value}, [&](const Scalars& x) { return x[0] * factor; });
}

Values gemm(Node& node) {
  if (node.opset() < 29) shape_of_rank(node, node.input(0), 2, "A");
  shape_of_rank(node, node.input(1), 2, "B");
  const ValueId left = transposed_by(node, "transA", node.input(0));
  const ValueId product = multiply(node.builder(), left, transposed_by(node, "transB", node.input(1)));
  const double alpha = node.real("alpha").value_or(1);
  const double beta = node.real("beta").value_or(1);
  const DType dtype = node.dtype(product);
  const auto term = [&](ValueId value, double factor) {
    const bool has_fractions = !is_float(dtype) && (alpha != 1 || (beta != 1 && beta != 0));
    return scaled(node, has_fractions ? node.cast(value, DType::f64) : value, factor);
  };
  ValueId result = term(product, alpha);
  if (const std::optional<ValueId> bias = node.optional_input(2); bias && beta != 0) {
    result =
        combine(node, ScalarOp::add, result, term(broadcastable(node, *bias, node.shape(product)), beta));
  }
  return {node.cast(result, dtype)};
}

Values fused_matmul(Node& node) {
  const auto operand = [&](size_t position, std::string_view rows_are_first, std::string_view is_transposed) {
    ValueId value = node.input(position);
    const size_t rank = node.shape(value).size();
    if (node.flag(rows_are_first) && rank > 2) value = node.builder().move_axis(value, 0, rank - 2);
    return transposed_by(node, is_transposed, value);
  };
  const ValueId left = operand(0, "transBatchA", "transA");
  const ValueId product = multiply(node.builder(), left, operand(1, "transBatchB", "transB"));
  return {scaled(node, product, node.real("alpha").value_or(1))};
}

Values grouped_matmul(Node& node) {
  graph::Builder& builder = node.builder();
  const ValueId tokens = node.input(0);
  const Shape rows = shape_of_rank(node, tokens, 2, "input");
  const ValueId weights = transposed_by(node, "transB", node.input(1));
  const Shape stack = shape_of_rank(node, weights, 3, "weights");
  const Index choices = shape_of_rank(node, node.input(2), 2, "group_indices")[1];
  const ValueId groups = shaped(node, node.input(2), {rows[0], choices}, "group_indices");
  const Shape shape{rows[0], choices, stack[2]};

  ValueId result = 0;
  if (always_at_most(rows[0] * choices, stack[0])) {
    const ValueId row = builder.reshape(tokens, {rows[0], 1, 1, rows[1]});
    result = builder.reshape(builder.matmul(row, builder.take(weights, groups, 0)), shape);
  } else {
    // A copy of a matrix for each token would cost more than multiplying by every matrix and choosing then.
    result =
        builder.gather(builder.matmul(tokens, weights), {0}, {builder.reshape(groups, {rows[0], choices, 1})},
                       shape, [](const Coordinates& at) { return Coordinates{0, at[0], at[2]}; });
  }
  const std::optional<ValueId> bias = node.optional_input(3);
  if (!bias) return {result};
  const ValueId chosen = builder.take(shaped(node, *bias, {stack[0], stack[2]}, "bias"), groups, 0);
  return {combine(node, ScalarOp::add, result, chosen)};
}

// One step of Gaussian elimination on [count, size, size]. Of the rows from `step` on, the one that is
// largest in that column comes first, and is subtracted from the others. The rows before it are never read
// again.
Values eliminate(Node& node, const Index& step, ValueId matrices, ValueId determinants) {
  graph::Builder& builder = node.builder();
  const Scalar here = graph::size_value(step, DType::i64);
  const ValueId rows = builder.positions(node.shape(matrices), 1);
  const auto column_of = [&](ValueId value) { return builder.slice(value, 2, {step, 1}); };
  const ValueId magnitudes = builder.map({rows, column_of(matrices)}, [&](const Scalars& x) {
    return select(less(x[0], here), graph::literal(-1, x[1].dtype), graph::apply(ScalarOp::abs, {x[1]}));
  });
  const ValueId best = position_of_extreme(node, magnitudes, graph::Reduction::max, 1, false);
  const ValueId order = builder.map({rows, best}, [&](const Scalars& x) {
    return select(equal(x[0], here), x[1], select(equal(x[0], x[1]), here, x[0]));
  });
  const ValueId swapped = builder.take_along(matrices, builder.broadcast(order, node.shape(matrices)), 1);
  const ValueId first = builder.slice(swapped, 1, {step, 1});
  const ValueId pivots = column_of(first);
  const ValueId ratios = builder.map({column_of(swapped), pivots}, [](const Scalars& x) {
    return select(equal(x[1], graph::literal(0, x[1].dtype)), x[1], x[0] / x[1]);
  });
  return {builder.map({swapped, ratios, first}, [](const Scalars& x) { return x[0] - x[1] * x[2]; }),
          builder.map({determinants, pivots, best}, [&](const Scalars& x) {
            return x[0] * graph::cast(select(equal(x[2], here), x[1], -x[1]), DType::f64);
          })};
}

Values determinant(Node& node) {
  graph::Builder& builder = node.builder();
  const ValueId input = widened(node, node.input(0));
  const Shape shape = node.shape(input);
  if (shape.size() < 2) refuse(Fault::model, "expected matrices, but found the shape {}", shape);
  const Index& size = shape.back();
  builder.require_equal(shape.end()[-2], size, "the sides of a matrix");
  const Shape batch(shape.begin(), shape.end() - 2);
  const Index count = element_count(batch);
  // A product of pivots may leave the range of f32 on the way to a result within it.
  const Values start{builder.reshape(input, {count, size, size}),
                     builder.broadcast(builder.scalar(1, DType::f64), {count, 1, 1})};
  const Values end = repeat(node, size, start, [](Node& body, const Index& step, const Values& carried) {
    return eliminate(body, step, carried[0], carried[1]);
  });
  return {builder.reshape(node.cast(end[1], node.dtype(node.input(0))), batch)};
}

}  // namespace

std::vector<Operator> matrix_operators() {
  return {
      {"Det", determinant},
      {"Gemm", gemm},
      {"GroupedMatMul", grouped_matmul, "Given more choices than groups, it multiplies by every group."},
      {"MatMul", matmul},
      {"com.microsoft.FusedMatMul", fused_matmul},
      {"com.microsoft.TransposeMatMul", fused_matmul},
  };
}

}  // namespace strop::import::onnx
