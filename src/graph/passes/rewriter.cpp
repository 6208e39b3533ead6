#include "graph/passes/rewriter.hpp"

#include <set>

#include "base/interruption.hpp"

namespace strop::graph {

ValueId Rewriter::moved(ValueId old) const {
  const std::optional<ValueId>& value = moved_.at(old);
  if (!value) bug("a pass dropped a value that is still read");
  return *value;
}

Node Rewriter::translated(ValueId old) const {
  Node node = old_[old];
  for (ValueId& input : node.inputs) input = moved(input);
  return node;
}

ValueId Rewriter::add(Node node) {
  node.origin.reset();
  graph_.nodes.push_back(std::move(node));
  return graph_.nodes.size() - 1;
}

ValueId Rewriter::add_constant(Tensor tensor, std::vector<std::string> sources) {
  TensorType type{tensor.dtype, to_shape(tensor.extents)};
  return add({Constant{std::move(tensor)}, {}, std::move(type), std::move(sources)});
}

void Rewriter::keep(ValueId old) {
  moved_[old] = add(translated(old));
  graph_.nodes.back().origin = old_[old].origin;
}

void Rewriter::replace(ValueId old, ValueId value) {
  ensure(old_[old].type == graph_[value].type, "a pass changed a value's type");
  moved_[old] = value;
  if (!graph_[value].origin) graph_.nodes[value].origin = old_[old].origin;
  credit(value, old_[old].sources);
}

void Rewriter::credit(ValueId value, const std::vector<std::string>& sources) {
  std::vector<std::string>& own = graph_.nodes.at(value).sources;
  own.insert(own.end(), sources.begin(), sources.end());
}

Graph Rewriter::finish() {
  check_interruption();
  // Repeats are dropped once, here: searching at each credit would be quadratic.
  for (Node& node : graph_.nodes) {
    if (node.sources.size() < 2) continue;
    std::set<std::string> seen;
    std::erase_if(node.sources, [&](const std::string& source) { return !seen.insert(source).second; });
  }
  for (const NamedValue& input : old_.inputs) graph_.inputs.push_back({input.name, moved(input.value)});
  for (const NamedValue& output : old_.outputs) graph_.outputs.push_back({output.name, moved(output.value)});
  graph_.symbols = old_.symbols;
  graph_.assignments = old_.assignments;
  return std::move(graph_);
}

}  // namespace strop::graph
