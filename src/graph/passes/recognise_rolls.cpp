// Exporters write a roll as two slices and a concat. As one `Reindex` it is fused into its neighbours.
#include <optional>
#include <utility>

#include "graph/passes/for_processors.hpp"
#include "graph/passes/rewriter.hpp"
#include "graph/passes/simplify.hpp"

namespace strop::graph {
namespace {

// Where a slice begins along `axis`, if `node` is one that takes all of the other axes.
std::optional<Index> start_of_slice(const Node& node, size_t axis) {
  const auto* reindex = node.as<Reindex>();
  Coordinates axes = axis_variables(node.type.shape);
  if (reindex == nullptr || reindex->fill || reindex->source.size() != axes.size()) return std::nullopt;
  const Index start = reindex->source[axis] - axes[axis];
  axes[axis] += start;
  return reindex->source == axes ? std::optional(start) : std::nullopt;
}

// Along the last axis, a vector would wrap around.
std::optional<Node> as_roll(const Graph& graph, const Node& node) {
  const auto* concat = node.as<Concat>();
  if (concat == nullptr || node.inputs.size() != 2 || concat->axis + 1 == node.type.shape.size())
    return std::nullopt;
  const size_t axis = concat->axis;
  const Index& extent = node.type.shape[axis];
  const Node& end = graph[node.inputs[0]];
  const Node& beginning = graph[node.inputs[1]];
  const Index& shift = beginning.type.shape[axis];
  if (!extent.is_constant() || extent == 0 || !shift.is_constant() || start_of_slice(end, axis) != shift ||
      start_of_slice(beginning, axis) != Index(0) || end.inputs != beginning.inputs ||
      graph[end.inputs[0]].type != node.type) {
    return std::nullopt;
  }
  const auto turned = [&](const Index& by) {
    Coordinates at = axis_variables(node.type.shape);
    at[axis] = (at[axis] + by) % extent;
    return at;
  };
  Node roll{Reindex{turned(shift), std::nullopt, turned(extent - shift)}, end.inputs, node.type, end.sources};
  roll.sources.insert(roll.sources.end(), beginning.sources.begin(), beginning.sources.end());
  return roll;
}

}  // namespace

Graph recognise_rolls(const Graph& graph) {
  Rewriter rewriter(graph);
  for (ValueId value = 0; value < graph.nodes.size(); ++value) {
    if (std::optional<Node> roll = as_roll(graph, graph[value])) {
      roll->inputs[0] = rewriter.moved(roll->inputs[0]);
      rewriter.replace(value, rewriter.add(std::move(*roll)));
    } else {
      rewriter.keep(value);
    }
  }
  return remove_dead_values(rewriter.finish());
}

}  // namespace strop::graph
