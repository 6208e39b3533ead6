// Values are visited from the last to the first, so a concat knows where it lies before its operands are
// given their parts of it, and concats nest to any depth. An operand stays where it is, and is copied, if its
// memory is not ours to choose, if a later concat has taken it, or if its vectors would be torn apart.
#include <algorithm>
#include <map>
#include <ranges>
#include <set>
#include <string>
#include <vector>

#include "base/arithmetic.hpp"
#include "graph/passes/views.hpp"

namespace strop::graph {
namespace {

// Where a value's elements are now and where they would be, over the axes of whatever reads or writes them.
struct Move {
  Index from;
  Index to;

  [[nodiscard]] Move through(const Coordinates& map, const Shape& domain) const {
    const Coordinates offsets = map_through({from, to}, domain, map);
    return {offsets[0], offsets[1]};
  }
};

class Placer {
 public:
  Placer(FusedGraph& fused, const std::vector<Index>& given_sizes, int lanes)
      : fused_(fused),
        graph_(fused.graph),
        given_sizes_(given_sizes),
        lanes_(lanes),
        users_(users_of(graph_)) {
    for (const NamedValue& output : graph_.outputs) outputs_.insert(output.value);
    for (const Group& group : fused.groups) writers_[group.result()] = &group;
  }

  void run() {
    std::set<ValueId> views;
    for (ValueId value = graph_.nodes.size(); value-- > 0;) {
      if (is_movable(value)) spread_rows(value);
      if (fused_.stored[value] && graph_[value].is<Concat>() && place_operands(value)) views.insert(value);
    }
    std::erase_if(fused_.groups, [&](const Group& group) { return views.contains(group.result()); });
  }

 private:
  // Outputs are dense, and so are the operands that bodies share.
  [[nodiscard]] bool is_movable(ValueId value) const {
    const auto has_bodies = [&](ValueId user) { return graph_[user].is<If, Loop>(); };
    return writers_.contains(value) && !fused_.placements.contains(value) && !outputs_.contains(value) &&
           std::ranges::none_of(users_[value], has_bodies) && largest_byte_count(graph_[value].type) > 0;
  }

  // An operand is written before the later ones exist, so their sizes must be known and valid from the start.
  [[nodiscard]] bool is_known_early(const Index& size) const {
    const auto is_given_size = [&](const Index& leaf) { return std::ranges::count(given_sizes_, leaf) > 0; };
    return always_at_most(0, size) && std::ranges::all_of(leaves(size), is_given_size);
  }

  [[nodiscard]] bool tears(const Move& move, ValueId domain) const {
    const Shape& shape = graph_[domain].type.shape;
    if (element_count(shape) == 1) return false;
    const size_t axis = innermost_axis(shape, fused_.orders[domain]);
    return is_contiguous_along(move.from, shape, axis, lanes_) &&
           !is_contiguous_along(move.to, shape, axis, lanes_);
  }

  [[nodiscard]] bool tears_loads(const Move& move, ValueId value, std::set<ValueId>& seen) const {
    if (tears(move, value)) return true;
    const Shape& shape = graph_[value].type.shape;
    return std::ranges::any_of(users_[value], [&](ValueId user) {
      const Node& node = graph_[user];
      const auto* reindex = node.as<Reindex>();
      if (reindex == nullptr && (!node.is<Map>() || node.type.shape != shape)) return false;
      if (!seen.insert(user).second) return false;
      const Move next = reindex != nullptr ? move.through(reindex->source, shape) : move;
      return fused_.stored[user] ? tears(next, user) : tears_loads(next, user, seen);
    });
  }

  [[nodiscard]] bool tears_stores(Move move, ValueId value) const {
    const Group& writer = *writers_.at(value);
    for (const ValueId member : writer.epilogue | std::views::reverse) {
      const auto* reindex = graph_[member].as<Reindex>();
      if (reindex != nullptr && reindex->destination)
        move = move.through(*reindex->destination, graph_[member].type.shape);
    }
    return tears(move, writer.anchor);
  }

  [[nodiscard]] bool keeps_vectors(ValueId value, const Shape& strides) const {
    const Coordinates axes = axis_variables(graph_[value].type.shape);
    const Move move{offset_of(axes, fused_.placement_of(value).strides), offset_of(axes, strides)};
    std::set<ValueId> seen;
    return !tears_loads(move, value, seen) && !tears_stores(move, value);
  }

  [[nodiscard]] bool is_multiplied(ValueId value) const {
    return std::ranges::any_of(users_[value], [&](ValueId user) {
      const Node& node = graph_[user];
      return node.is<Convolution, MatMul>() && node.inputs[0] == value;
    });
  }

  // A pixel starts on a whole vector where that wastes little. Rows that lie a large power of two apart crowd
  // into a few sets of the caches, so they get one more line: those of a product's left operand, which a tile
  // reads side by side, and a concat's, of which each kernel touches only a part.
  void spread_rows(ValueId value) {
    constexpr int64_t most_waste = 8;  // one part in so many
    constexpr int64_t page = 1024;
    constexpr int64_t line = 16;
    const Node& node = graph_[value];
    Shape shape = node.type.shape;
    if (node.type.dtype != DType::f32 || shape.size() < 2) return;
    const size_t axis = fused_.orders[value].back();
    if (!shape[axis].is_constant() || element_count(shape) == shape[axis]) return;
    const bool is_image = axis == 1 && shape.size() > 2 && element_count(shape) != shape[0] * shape[1];
    const int64_t length = shape[axis].value();
    int64_t pitch = is_image ? round_up(length, lanes_) : length;
    if ((pitch - length) * most_waste > length) return;

    const bool is_concat = is_image && node.is<Concat>();
    if (is_concat ? pitch % (page / 4) == 0 : pitch % page == 0 && is_multiplied(value)) pitch += line;
    if (pitch == length) return;
    shape[axis] = pitch;
    const Shape strides = strides_of(shape, fused_.orders[value]);
    if (keeps_vectors(value, strides))
      fused_.placements[value] = {value, 0, 0, strides, element_count(shape).bounds().max};
  }

  void put(ValueId value, ValueId whole, const Index& first, const Shape& strides) {
    // A plan has no offsets into outputs.
    const int64_t start = first.is_constant() && !outputs_.contains(whole) ? first.value() : 0;
    Coordinates last = graph_[value].type.shape;
    for (Index& extent : last) extent = std::max<int64_t>(extent.bounds().max - 1, 0);
    const int64_t end = (first + offset_of(last, strides)).bounds().max + 1;
    fused_.placements[value] = {whole, start, first - start, strides,
                                std::min(end, fused_.placement_of(whole).room) - start};
  }

  // An operand that only renames a stored value's elements, as a flattened head of a detector does.
  bool place_through(ValueId operand, ValueId whole, const Index& first, const Shape& strides) {
    const Node& node = graph_[operand];
    const auto* reindex = node.as<Reindex>();
    if (reindex == nullptr || !reindex->destination || !is_movable(node.inputs[0])) return false;
    const ValueId source = node.inputs[0];
    // The source is written before the run has checked that the two have the same sizes.
    for (ValueId between = source; between < operand; ++between) {
      if (graph_[between].is<Require>()) return false;
    }
    const Coordinates axes = axis_variables(graph_[source].type.shape);
    const Index offset = offset_of(*reindex->destination, strides);
    Shape steps;
    for (size_t axis = 0; axis < axes.size(); ++axis) {
      Coordinates step(axes.size(), 0);
      step[axis] = 1;
      steps.push_back(substitute(offset, axes, step));
    }
    if (offset_of(axes, steps) != offset || !keeps_vectors(source, steps)) return false;
    put(source, whole, first, steps);
    put(operand, whole, first, strides);
    fused_.stored[operand] = true;
    return true;
  }

  // True if none is left to copy.
  bool place_operands(ValueId concat) {
    const Node& node = graph_[concat];
    const size_t axis = std::get<Concat>(node.operation).axis;
    for (const ValueId operand : node.inputs) {
      const auto is_known = [&](const Index& size) { return is_known_early(size); };
      if (!std::ranges::all_of(graph_[operand].type.shape, is_known)) return false;
    }
    const Placement own = fused_.placement_of(concat);
    // In an output, each operand's place is a part of its kernel, so an unrolled sequence would share none.
    constexpr size_t most_in_output = 32;
    if (outputs_.contains(own.whole) && node.inputs.size() > most_in_output) return false;
    Index first = own.start + own.offset;
    bool is_complete = true;
    for (const ValueId operand : node.inputs) {
      if (is_movable(operand) && keeps_vectors(operand, own.strides)) {
        put(operand, own.whole, first, own.strides);
      } else if (fused_.stored[operand] || !place_through(operand, own.whole, first, own.strides)) {
        is_complete = false;
      }
      first += graph_[operand].type.shape[axis] * own.strides[axis];
    }
    // Some launch should answer for the source nodes.
    std::vector<std::string>& heir = fused_.graph.nodes[node.inputs.back()].sources;
    if (is_complete) heir.insert(heir.end(), node.sources.begin(), node.sources.end());
    return is_complete;
  }

  FusedGraph& fused_;
  const Graph& graph_;
  const std::vector<Index>& given_sizes_;  // the symbols that the model's inputs bind
  int lanes_;
  std::vector<std::vector<ValueId>> users_;
  std::set<ValueId> outputs_;
  std::map<ValueId, const Group*> writers_;  // by result
};

void place_in_region(FusedGraph& region, const std::vector<Index>& given_sizes, int lanes) {
  Placer(region, given_sizes, lanes).run();
  for (auto& [value, bodies] : region.bodies) {
    for (FusedGraph& body : bodies) place_in_region(body, given_sizes, lanes);
  }
}

}  // namespace

bool is_contiguous_along(const Index& offset, const Shape& shape, size_t axis, int lanes) {
  const int64_t extent = std::max<int64_t>(shape[axis].bounds().max, 1);
  const int64_t width = std::min<int64_t>(lanes, extent);
  const Index lane = Index::variable("lane", {0, width - 1});
  const Index vector = Index::variable("vector", {0, extent / width - 1});
  return width == 1 ||
         !depends_on(substitute(offset, {axis_variables(shape)[axis]}, {vector * width + lane}) - lane, lane);
}

FusedGraph place_values(FusedGraph fused, int lanes) {
  place_in_region(fused, fused.graph.symbols, lanes);
  return fused;
}

}  // namespace strop::graph
