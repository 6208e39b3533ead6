#include "graph/decomposition.hpp"

namespace strop::graph {
namespace {

using Scalars = std::vector<Scalar>;

ValueId subtract(Builder& builder, ValueId a, ValueId b) {
  return builder.map({a, b}, [](const Scalars& x) { return x[0] - x[1]; });
}

// Whether `node` is a map that only applies `op` to its inputs in order.
bool applies(const Node& node, ScalarOp op) {
  const auto* map = node.as<Map>();
  if (map == nullptr || !accepts(op, node.type.dtype) || std::ssize(node.inputs) != operand_count(op))
    return false;
  Scalars operands;
  while (operands.size() < node.inputs.size())
    operands.push_back(operand(static_cast<int>(operands.size()), node.type.dtype));
  return map->body == apply(op, operands);
}

// sum(exp(x − max(x)))
bool is_softmax_divisor(const Graph& graph, const Node& node) {
  const auto* sum = node.as<Reduce>();
  if (sum == nullptr || sum->reduction != Reduction::sum) return false;
  const Node& powers = graph[node.inputs[0]];
  if (!applies(powers, ScalarOp::exp)) return false;
  const Node& shifted = graph[powers.inputs[0]];
  if (!applies(shifted, ScalarOp::subtract)) return false;
  const Node& shift = graph[shifted.inputs[1]];
  const auto* greatest = shift.as<Reduce>();
  return greatest != nullptr && *greatest == Reduce{Reduction::max, sum->axes} &&
         shift.inputs[0] == shifted.inputs[0];
}

}  // namespace

ValueId logarithm(Builder& builder, ValueId input) {
  if (!is_softmax_divisor(builder.graph(), builder.graph()[input]))
    return builder.map({input}, [](const Scalars& x) { return apply(ScalarOp::log, x); });
  // The greatest elements have the power 1. They are counted apart, and one of them is never added.
  const Node total = builder.graph()[input];
  const auto sum = [&](ValueId value) {
    const std::string own = builder.source();
    if (!total.sources.empty()) builder.set_source(total.sources[0]);
    const ValueId result = builder.add(total.operation, {value}, total.type);
    builder.set_source(own);
    return result;
  };
  const ValueId ones = builder.map(total.inputs, [](const Scalars& x) { return apply(ScalarOp::floor, x); });
  return builder.map({sum(subtract(builder, total.inputs[0], ones)), sum(ones)},
                     [](const Scalars& x) { return apply(ScalarOp::log1p, {x[0] + (x[1] - 1)}); });
}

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
  return subtract(builder, shifted, logarithm(builder, total));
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
