// A graph is first fused alike for every target. For a processor, the copies of that layout are taken out
// again, a few rewrites let more values stay where they are, and it is laid out and fused a second time.
#include "graph/passes/views.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "graph/passes/quantised.hpp"
#include "graph/passes/rewriter.hpp"
#include "graph/passes/simplify.hpp"

namespace strop::graph {
namespace {

bool is_plain_copy(const Graph& graph, const Node& node) {
  const auto* map = node.as<Map>();
  return map != nullptr && map->body == operand(0, node.type.dtype) &&
         graph[node.inputs[0]].type == node.type;
}

// Those that `choose_layouts` put in.
Graph without_copies(const Graph& graph) {
  Rewriter rewriter(graph);
  for (ValueId value = 0; value < graph.nodes.size(); ++value) {
    const Node& node = graph[value];
    if (is_plain_copy(graph, node)) {
      rewriter.replace(value, rewriter.moved(node.inputs[0]));
    } else {
      rewriter.keep(value);
    }
  }
  return rewriter.finish();
}

// Puts a value in the place of all its slices, where they stand side by side in their order.
std::vector<ValueId> with_splits_undone(const Graph& graph, const std::vector<ValueId>& operands,
                                        size_t axis) {
  std::vector<ValueId> joined;
  for (size_t first = 0; first < operands.size(); ++first) {
    joined.push_back(operands[first]);
    Index covered = 0;
    for (size_t last = first; last < operands.size(); ++last) {
      const Node& slice = graph[operands[last]];
      if (!moves_only_along(graph, slice, axis) || slice.inputs != graph[operands[first]].inputs ||
          std::get<Reindex>(slice.operation).source[axis] != axis_variables(slice.type.shape)[axis] + covered)
        break;
      covered += slice.type.shape[axis];
      if (covered != graph[slice.inputs[0]].type.shape[axis]) continue;
      joined.back() = slice.inputs[0];
      first = last;
      break;
    }
  }
  return joined;
}

// A value can lie in only one concat. So one that begins or ends with all of an earlier one, as in a
// DenseNet, takes that for an operand.
Graph nest_concats(Graph graph) {
  std::map<std::pair<size_t, std::vector<ValueId>>, ValueId> earlier;
  for (ValueId value = 0; value < graph.nodes.size(); ++value) {
    const auto* concat = graph[value].as<Concat>();
    if (concat == nullptr) continue;
    const std::vector<ValueId> all = with_splits_undone(graph, graph[value].inputs, concat->axis);
    std::vector<ValueId>& operands = graph.nodes[value].inputs = all;
    for (ptrdiff_t others = 1; others + 1 < std::ssize(all) && operands == all; ++others) {
      if (const auto head = earlier.find({concat->axis, {all.begin(), all.end() - others}});
          head != earlier.end()) {
        operands.assign(all.end() - others - 1, all.end());
        operands.front() = head->second;
      } else if (const auto tail = earlier.find({concat->axis, {all.begin() + others, all.end()}});
                 tail != earlier.end()) {
        operands.assign(all.begin(), all.begin() + others + 1);
        operands.back() = tail->second;
      }
    }
    earlier[{concat->axis, all}] = value;
  }
  return graph;
}

// A window loads each element many times, so channels that it would have to gather are gathered once.
void store_gathered_channels(LaidOutGraph& laid_out) {
  const Graph& graph = laid_out.graph;
  for (const Node& node : graph.nodes) {
    const auto* convolution = node.as<Convolution>();
    if (!node.is<WindowReduce>() && (convolution == nullptr || convolution->groups == 1)) continue;
    const Node& input = graph[node.inputs[0]];
    if (moves_only_along(graph, input, 1) &&
        !is_contiguous_along(std::get<Reindex>(input.operation).source[1], input.type.shape, 1,
                             widest_vector))
      laid_out.stored[node.inputs[0]] = true;
  }
}

// Whether a node makes at least two elements of each, and reads a line of its operand by whole vectors.
bool enlarges_lines(const Graph& graph, const Node& node) {
  const auto* gather = node.as<Gather>();
  const auto* reindex = node.as<Reindex>();
  if (gather == nullptr && (reindex == nullptr || reindex->fill)) return false;
  const Coordinates& source = gather != nullptr ? gather->lookup.fixed : reindex->source;
  const Index along = axis_variables(node.type.shape).back();
  const auto is_shared = [&](ValueId indices) { return graph[indices].type.shape.back() == 1; };
  bool is_in_step = false;
  for (int copies = 1; copies <= widest_vector; copies *= 2)
    is_in_step = is_in_step || (!source.empty() && source.back() == along / copies);
  return is_in_step && std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_shared) &&
         largest_byte_count(graph[node.inputs[0]].type) <= largest_byte_count(node.type) / 2;
}

// Those from which only maps lead to `result`. None if it has any other source of its own size.
std::set<ValueId> enlargements_behind(const Graph& graph, const std::vector<int>& uses, ValueId result) {
  std::set<ValueId> found;
  for (std::set<ValueId> waiting{result}; !waiting.empty();) {
    const ValueId value = waiting.extract(waiting.begin()).value();
    const Node& node = graph[value];
    if (uses[value] != 1) return {};
    if (enlarges_lines(graph, node)) {
      found.insert(value);
      continue;
    }
    if (!node.is<Map>()) return {};
    for (const ValueId input : node.inputs) {
      if (graph[input].type.shape == node.type.shape) waiting.insert(input);
    }
  }
  return found;
}

// An image that is enlarged on its way out changes its layout while it is still small.
LaidOutGraph transpose_before_enlarging(const LaidOutGraph& old) {
  const std::vector<int> uses = use_counts(old.graph);
  std::set<ValueId> enlargements;
  for (const NamedValue& output : old.graph.outputs) {
    const Node& node = old.graph[output.value];
    if (node.type.shape.empty() || !is_plain_copy(old.graph, node)) continue;
    enlargements.merge(enlargements_behind(old.graph, uses, node.inputs[0]));
  }
  LaidOutGraph laid_out;
  Rewriter rewriter(old.graph);
  std::map<ValueId, ValueId> copies;
  for (ValueId value = 0; value < old.graph.nodes.size(); ++value) {
    Node node = rewriter.translated(value);
    if (enlargements.contains(value) &&
        laid_out.orders[node.inputs[0]].back() + 1 != laid_out.orders[node.inputs[0]].size()) {
      const auto [copy, is_new] = copies.try_emplace(node.inputs[0]);
      if (is_new) {
        const TensorType type = rewriter.graph()[node.inputs[0]].type;
        copy->second = rewriter.add({Map{operand(0, type.dtype)}, {node.inputs[0]}, type, {}});
        laid_out.orders.push_back(row_major(type.shape.size()));
        laid_out.stored.push_back(true);
      }
      node.inputs[0] = copy->second;
    }
    rewriter.replace(value, rewriter.add(std::move(node)));
    laid_out.orders.push_back(old.orders[value]);
    laid_out.stored.push_back(old.stored[value]);
  }
  laid_out.graph = rewriter.finish();
  return laid_out;
}

bool is_mostly_in_place(const FusedGraph& placed, ValueId concat) {
  const Node& node = placed.graph[concat];
  int64_t copied = 0;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (!placed.is_in_place(concat, i)) copied += largest_byte_count(placed.graph[node.inputs[i]].type);
  }
  return copied <= largest_byte_count(node.type) / 2;
}

// A concat that has to copy most of its operands had better apply the maps after it meanwhile.
void store_views(LaidOutGraph& laid_out, const std::vector<Index>& given_sizes) {
  std::vector<ValueId> concats;
  for (ValueId value = 0; value < laid_out.graph.nodes.size(); ++value) {
    if (laid_out.graph[value].is<Concat>()) concats.push_back(value);
  }
  if (concats.empty()) return;
  LaidOutGraph trial = laid_out;
  trial.graph.symbols = given_sizes;
  for (const ValueId concat : concats) trial.stored[concat] = true;
  const FusedGraph placed = place_values(fuse(std::move(trial)), widest_vector);
  for (const ValueId concat : concats) {
    if (is_mostly_in_place(placed, concat)) laid_out.stored[concat] = true;
  }
}

FusedGraph fuse_region(FusedGraph old, const std::vector<Index>& given_sizes) {
  Graph graph = without_copies(old.graph);
  const auto sums_integers = [](const Node& node) {
    return node.is<Convolution>() && node.type.dtype == DType::i32;
  };
  if (std::ranges::any_of(graph.nodes, sums_integers))
    graph = remove_dead_values(sum_small_groups_in_floats(graph));
  graph = fold_channel_shuffles(graph);
  graph = pool_before_products(graph);
  graph = split_phases(graph);
  graph = remove_dead_values(nest_concats(std::move(graph)));
  LaidOutGraph laid_out = transpose_before_enlarging(choose_layouts(graph));
  store_gathered_channels(laid_out);
  store_views(laid_out, given_sizes);
  FusedGraph fused = fuse(std::move(laid_out));
  // No pass here adds, drops or reorders control flow.
  auto bodies = old.bodies.begin();
  for (ValueId value = 0; value < fused.graph.nodes.size(); ++value) {
    if (!fused.graph[value].is<If, Loop>()) continue;
    for (FusedGraph& body : (bodies++)->second)
      fused.bodies[value].push_back(fuse_region(std::move(body), given_sizes));
  }
  return fused;
}

}  // namespace

FusedGraph fuse_for_views(FusedGraph fused) {
  const std::vector<Index> given_sizes = fused.graph.symbols;
  return fuse_region(std::move(fused), given_sizes);
}

bool moves_only_along(const Graph& graph, const Node& node, size_t axis) {
  const auto* reindex = node.as<Reindex>();
  if (reindex == nullptr || reindex->fill) return false;
  Shape shape = graph[node.inputs[0]].type.shape;
  if (shape.size() != node.type.shape.size() || !shape[axis].is_constant()) return false;
  shape[axis] = node.type.shape[axis];
  Coordinates source = axis_variables(node.type.shape);
  const Index own = std::exchange(source[axis], reindex->source[axis]);
  return shape == node.type.shape && shape[axis].is_constant() && source == reindex->source &&
         std::ranges::all_of(leaves(source[axis]), [&](const Index& leaf) { return leaf == own; });
}

}  // namespace strop::graph
