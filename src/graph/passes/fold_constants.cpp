// A known value becomes a constant unless it only spreads smaller constants out, or would be a second
// copy of large weights. Such a value is still computed in passing where a reduction or a contraction reads
// it.
#include <algorithm>

#include "graph/known_values.hpp"
#include "graph/passes/rewriter.hpp"
#include "graph/passes/simplify.hpp"

namespace strop::graph {
namespace {

// A copy of fewer elements costs little memory, and saves work in every run.
constexpr int64_t large_count = int64_t{1} << 14U;

struct Folding {
  bool folds = false;
  int64_t stored = 0;  ///< how many bytes of constants it takes to give the value
};

// Half-precision or quantised weights on their way to a wider type.
bool widens_weights(const Graph& graph, const Node& node) {
  const auto is_narrow = [&](ValueId input) {
    const TensorType& type = graph[input].type;
    return type.shape == node.type.shape && type.dtype != DType::boolean &&
           size_of(type.dtype) < std::min<int64_t>(size_of(node.type.dtype), 4);
  };
  return node.is<Map>() && std::ranges::any_of(node.inputs, is_narrow);
}

// Weights are packed from wherever they lie, so their transposition needs no copy.
bool transposes_weights(const Graph& graph, ValueId value, const std::vector<ValueId>& users) {
  const auto* reindex = graph[value].as<Reindex>();
  if (reindex == nullptr || !reindex->destination || users.empty()) return false;
  const Coordinates axes = axis_variables(graph[value].type.shape);
  const auto is_axis = [&](const Index& source) {
    return source == 0 || std::ranges::count(axes, source) > 0;
  };
  const auto reads_weights = [&](ValueId user) {
    const Node& node = graph[user];
    return node.is<MatMul>() ? node.inputs[0] != value : widens_weights(graph, node);
  };
  return std::ranges::all_of(reindex->source, is_axis) && std::ranges::all_of(users, reads_weights);
}

Folding folding_of(const Graph& graph, ValueId value, const std::vector<ValueId>& users,
                   const std::vector<Folding>& earlier) {
  const Node& node = graph[value];
  const int64_t bytes = largest_byte_count(node.type);
  int64_t stored = 0;
  bool reads_spread = false;
  for (ValueId input : node.inputs) {
    stored = std::min(stored + earlier[input].stored, bytes);
    reads_spread = reads_spread || !earlier[input].folds;
  }
  const bool passes_on = node.is<Map, Concat>();
  // Filters are packed, and so stored in full, in any case.
  const bool is_filters = std::ranges::any_of(
      users, [&](ValueId user) { return graph[user].is<Convolution>() && graph[user].inputs[1] == value; });
  const bool spreads = stored < bytes && (node.is<Reindex>() ? !is_filters : passes_on && reads_spread);
  const bool stays = spreads || (element_count(node.type.shape).value() >= large_count &&
                                 (widens_weights(graph, node) || transposes_weights(graph, value, users)));
  return {!stays, stays ? stored : bytes};
}

}  // namespace

Graph fold_constants(const Graph& graph) {
  KnownValues known(graph);
  const std::vector<std::vector<ValueId>> users = users_of(graph);
  std::vector<Folding> foldings;
  for (ValueId value = 0; value < graph.nodes.size(); ++value) {
    foldings.push_back(known.is_known(value) ? folding_of(graph, value, users[value], foldings) : Folding{});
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
