// Each Reindex is composed with the one that it reads, which has been merged already. That one stays for as
// long as something else reads it.
#include "graph/passes/rewriter.hpp"
#include "graph/passes/simplify.hpp"
#include "graph/reindexing.hpp"

namespace strop::graph {
namespace {

// Composing can multiply a map's size, so a long chain of shuffles is cut where its map grows past this.
constexpr size_t most_atoms = 256;

size_t atom_count(const std::vector<Index>& indices) {
  size_t count = 0;
  for (const Index& index : indices) {
    for (const Index::Term& term : index.terms()) count += 1 + atom_count(term.atom->operands);
  }
  return count;
}

// Reads one piece in place of the concatenation, where it reads no other.
void skip_concat(const Graph& graph, Node& node) {
  const Node& whole = graph[node.inputs[0]];
  const auto* concat = whole.as<Concat>();
  const auto& reindex = std::get<Reindex>(node.operation);
  if (concat == nullptr || reindex.fill) return;
  Coordinates source = reindex.source;
  Index& position = source[concat->axis];
  for (const ValueId piece : whole.inputs) {
    const Index& extent = graph[piece].type.shape[concat->axis];
    if (!always_at_most(0, position)) return;
    if (always_at_most(position + 1, extent)) {
      node = {Reindex{std::move(source)}, {piece}, node.type, whole.sources};
      return;
    }
    position += -extent;
  }
}

void absorb_input(const Graph& graph, Node& node) {
  const Node& inner = graph[node.inputs[0]];
  const auto* first = inner.as<Reindex>();
  if (first == nullptr) return;
  std::optional<Reindex> both = compose(*first, std::get<Reindex>(node.operation),
                                        graph[inner.inputs[0]].type.shape, inner.type.shape, node.type.shape);
  if (!both || atom_count(both->source) + atom_count(both->destination.value_or(Coordinates{})) > most_atoms)
    return;
  node = {std::move(*both), inner.inputs, node.type, inner.sources};
}

}  // namespace

Graph merge_reindexing(const Graph& graph) {
  Rewriter rewriter(graph);
  const std::vector<int> uses = use_counts(graph);
  for (ValueId value = 0; value < graph.nodes.size(); ++value) {
    if (!graph[value].is<Reindex>()) {
      rewriter.keep(value);
      continue;
    }
    Node node = rewriter.translated(value);
    if (uses[graph[value].inputs[0]] == 1) skip_concat(rewriter.graph(), node);
    absorb_input(rewriter.graph(), node);
    const ValueId input = node.inputs[0];
    if (is_identity(std::get<Reindex>(node.operation), rewriter.graph()[input].type.shape, node.type.shape)) {
      rewriter.credit(input, node.sources);
      rewriter.replace(value, input);
    } else {
      rewriter.replace(value, rewriter.add(std::move(node)));
    }
  }
  return remove_dead_values(rewriter.finish());
}

}  // namespace strop::graph
