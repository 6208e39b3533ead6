#include <algorithm>

#include "graph/passes/simplify.hpp"
#include "graph/symbols.hpp"

namespace strop::graph {

std::vector<bool> live_values(const Graph& graph) {
  std::vector<bool> live(graph.nodes.size());
  for (const NamedValue& input : graph.inputs) live[input.value] = true;
  for (const NamedValue& output : graph.outputs) live[output.value] = true;

  const bool binds_symbols =
      std::ranges::any_of(graph.nodes, [](const Node& node) { return !symbols_bound_by(node).empty(); });
  SymbolSet used;
  for (const SizeAssignment& assignment : graph.assignments) add_symbols_in(assignment.value, used);
  for (ValueId value = graph.nodes.size(); value-- > 0;) {
    const Node& node = graph[value];
    // A size with one possible value has become a number, so no use of it shows.
    const auto* size = node.as<BindSize>();
    const bool checks = node.is<Require>() || (size != nullptr && size->symbol.is_constant());
    if (checks || std::ranges::any_of(symbols_bound_by(node),
                                      [&](const Index& symbol) { return used.contains(symbol); })) {
      live[value] = true;
    }
    if (!live[value]) continue;
    for (ValueId input : node.inputs) live[input] = true;
    if (binds_symbols) used.merge(symbols_used_by(node));
  }
  return live;
}

// In place, since it follows most passes, and copying is most of what a deep graph costs to compile.
Graph remove_dead_values(Graph graph) {
  const std::vector<bool> live = live_values(graph);
  std::vector<ValueId> moved(live.size());
  ValueId kept = 0;
  for (ValueId value = 0; value < live.size(); ++value) {
    if (!live[value]) continue;
    for (ValueId& input : graph.nodes[value].inputs) input = moved[input];
    if (kept != value) graph.nodes[kept] = std::move(graph.nodes[value]);
    moved[value] = kept++;
  }
  graph.nodes.resize(kept);
  for (NamedValue& input : graph.inputs) input.value = moved[input.value];
  for (NamedValue& output : graph.outputs) output.value = moved[output.value];
  return graph;
}

}  // namespace strop::graph
