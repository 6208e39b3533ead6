#include "graph/known_values.hpp"

#include <algorithm>

#include "base/interruption.hpp"
#include "base/limits.hpp"
#include "graph/interpreter.hpp"
#include "graph/symbols.hpp"

namespace strop::graph {
namespace {

// A few bytes of a model can describe a broadcast, a window or a product of any size.
bool takes_too_long(const Graph& graph, const Node& node) {
  const auto size = [](const Index& count) { return static_cast<double>(count.value()); };
  double steps = 1;
  if (const auto* pool = node.as<WindowReduce>()) {
    for (const WindowAxis& axis : pool->window) steps *= size(axis.size);
  } else if (node.is<Convolution>()) {
    const Shape& filters = graph[node.inputs[1]].type.shape;
    for (const Index& extent : std::span(filters).subspan(1)) steps *= size(extent);
  } else if (node.is<MatMul>()) {
    steps = size(graph[node.inputs[0]].type.shape.back());
  } else {
    return false;
  }
  return steps * std::max(size(element_count(node.type.shape)), 1.0) >
         static_cast<double>(limits::folded_steps);
}

bool is_computable(const Node& node) {
  return !node.is<Input, BindSize, Require, If, Loop>() && symbols_used_by(node).empty();
}

bool grows_too_much(const Graph& graph, const Node& node) {
  int64_t added = element_count(node.type.shape).value();
  for (ValueId input : node.inputs) {
    added = std::max<int64_t>(added - element_count(graph[input].type.shape).value(), 0);
  }
  return !node.is<Constant>() && added > limits::folded_new_elements;
}

}  // namespace

bool KnownValues::is_known(ValueId value) {
  while (known_.size() <= value) {
    const Node& node = graph_[known_.size()];
    known_.push_back(std::ranges::all_of(node.inputs, [&](ValueId input) -> bool { return known_[input]; }) &&
                     is_computable(node) && !grows_too_much(graph_, node) && !takes_too_long(graph_, node));
  }
  return known_[value];
}

Tensor KnownValues::tensor(ValueId value) {
  ensure(is_known(value), "a value that is not known was asked for");
  tensors_.resize(known_.size());
  // A chain of constant nodes may be too long for recursion.
  std::vector<ValueId> pending{value};
  Tensor result;
  while (!pending.empty()) {
    const ValueId next = pending.back();
    std::optional<Tensor>& computed = tensors_[next];
    if (!computed) {
      std::vector<Tensor> operands;
      for (ValueId input : graph_[next].inputs) {
        if (const std::optional<Tensor>& operand = tensors_[input]) {
          operands.push_back(*operand);
        } else {
          pending.push_back(input);
        }
      }
      if (pending.back() != next) continue;
      check_interruption();
      computed = interpret_node(graph_[next], operands);
    }
    result = *computed;
    pending.pop_back();
  }
  return result;
}

}  // namespace strop::graph
