#include "graph/passes/rewriter.hpp"
#include "graph/passes/simplify.hpp"

namespace strop::graph {

Graph remove_dead_values(const Graph& graph) {
  std::vector<bool> live(graph.nodes.size());
  for (const NamedValue& input : graph.inputs) live[input.value] = true;
  for (const NamedValue& output : graph.outputs) live[output.value] = true;
  for (ValueId value = graph.nodes.size(); value-- > 0;) {
    if (!live[value]) continue;
    for (ValueId input : graph[value].inputs) live[input] = true;
  }

  Rewriter rewriter(graph);
  for (ValueId value = 0; value < graph.nodes.size(); ++value) {
    if (live[value]) rewriter.keep(value);
  }
  return rewriter.finish();
}

}  // namespace strop::graph
