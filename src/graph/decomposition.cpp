#include "graph/decomposition.hpp"

namespace strop::graph {
namespace {

using Scalars = std::vector<Scalar>;

ValueId subtract(Builder& builder, ValueId a, ValueId b) {
  return builder.map({a, b}, [](const Scalars& x) { return x[0] - x[1]; });
}

}  // namespace

ValueId mean(Builder& builder, ValueId input, const std::vector<size_t>& axes) {
  const Shape shape = builder.shape(input);
  Index count = 1;
  for (const size_t axis : axes) count *= shape.at(axis);
  if (count == 1) return input;
  return builder.map({builder.reduce(input, Reduction::sum, axes)},
                     [&](const Scalars& x) { return x[0] / size_value(count, x[0].dtype); });
}

ValueId decompose(Builder& builder, const Softmax& softmax, const std::vector<ValueId>& inputs) {
  const ValueId shifted =
      subtract(builder, inputs[0], builder.reduce(inputs[0], Reduction::max, {softmax.axis}));
  const ValueId powers =
      builder.map({shifted}, [](const Scalars& x) { return apply(ScalarOp::exp, {x[0]}); });
  const ValueId total = builder.reduce(powers, Reduction::sum, {softmax.axis});
  if (!softmax.logarithm) return builder.map({powers, total}, [](const Scalars& x) { return x[0] / x[1]; });
  return subtract(builder, shifted,
                  builder.map({total}, [](const Scalars& x) { return apply(ScalarOp::log, {x[0]}); }));
}

ValueId decompose(Builder& builder, const Normalize& normalize, const std::vector<ValueId>& inputs) {
  const ValueId centred =
      normalize.centred ? subtract(builder, inputs[0], mean(builder, inputs[0], normalize.axes)) : inputs[0];
  const ValueId squares = builder.map({centred}, [](const Scalars& x) { return x[0] * x[0]; });
  const ValueId deviation = builder.map({mean(builder, squares, normalize.axes)}, [&](const Scalars& x) {
    return apply(ScalarOp::sqrt, {x[0] + normalize.epsilon});
  });
  return builder.map({centred, deviation}, [](const Scalars& x) { return x[0] / x[1]; });
}

ValueId decompose(Builder& builder, const Attention& attention, const std::vector<ValueId>& inputs) {
  std::vector<ValueId> operands(inputs.begin() + 2, inputs.end());
  operands[0] = builder.matmul(inputs[0], inputs[1]);
  const ValueId scores = builder.map(operands, [&](const Scalars& /*x*/) { return attention.score; });
  operands[0] = decompose(builder, Softmax{builder.shape(scores).size() - 1}, {scores});
  if (attention.weight)
    operands[0] = builder.map(operands, [&](const Scalars& /*x*/) { return *attention.weight; });
  return builder.matmul(operands[0], inputs[2]);
}

}  // namespace strop::graph
