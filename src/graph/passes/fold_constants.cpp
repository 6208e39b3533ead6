// A known value becomes a constant unless it only spreads smaller constants out. Such a value is still
// computed in passing where a reduction or a contraction reads it.
#include <algorithm>

#include "graph/known_values.hpp"
#include "graph/passes/rewriter.hpp"
#include "graph/passes/simplify.hpp"

namespace strop::graph {
namespace {

struct Folding {
  bool folds = false;
  int64_t stored = 0;  ///< how many elements of constants it takes to give the value
};

Folding folding_of(const Node& node, const std::vector<Folding>& earlier) {
  const int64_t count = element_count(node.type.shape).value();
  int64_t stored = 0;
  bool reads_spread = false;
  for (ValueId input : node.inputs) {
    stored = std::min(stored + earlier[input].stored, count);
    reads_spread = reads_spread || !earlier[input].folds;
  }
  const bool passes_on = node.as<Map>() != nullptr || node.as<Concat>() != nullptr;
  const bool spreads = stored < count && (node.as<Reindex>() != nullptr || (passes_on && reads_spread));
  return {!spreads, spreads ? stored : count};
}

}  // namespace

Graph fold_constants(const Graph& graph) {
  KnownValues known(graph);
  std::vector<Folding> foldings;
  for (ValueId value = 0; value < graph.nodes.size(); ++value) {
    foldings.push_back(known.is_known(value) ? folding_of(graph[value], foldings) : Folding{});
  }

  // Only the constants that something reads afterwards are computed. Each one that is folded away hands its
  // sources to the last node that read it.
  std::vector<bool> needed(graph.nodes.size());
  std::vector<std::optional<ValueId>> heir(graph.nodes.size());
  for (const NamedValue& input : graph.inputs) needed[input.value] = true;
  for (const NamedValue& output : graph.outputs) needed[output.value] = true;
  for (ValueId value = graph.nodes.size(); value-- > 0;) {
    // What is not known may be needed for a size that it binds or checks. `remove_dead_values` judges that.
    if (!known.is_known(value)) needed[value] = true;
    if (needed[value]) heir[value] = value;
    for (ValueId input : graph[value].inputs) {
      if (needed[value] && !foldings[value].folds) needed[input] = true;
      if (!heir[input]) heir[input] = heir[value];
    }
  }

  Rewriter rewriter(graph);
  for (ValueId value = 0; value < graph.nodes.size(); ++value) {
    if (!needed[value]) continue;
    if (foldings[value].folds) {
      rewriter.replace(value, rewriter.add({Constant{known.tensor(value)}, {}, graph[value].type, {}}));
    } else {
      rewriter.keep(value);
    }
  }
  for (ValueId value = 0; value < graph.nodes.size(); ++value) {
    const std::optional<ValueId>& reader = heir[value];
    if (reader && !needed[value]) rewriter.credit(rewriter.moved(*reader), graph[value].sources);
  }
  return rewriter.finish();
}

}  // namespace strop::graph
