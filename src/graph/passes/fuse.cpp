// Fusion decides which values are stored.
//
// First each anchor takes the longest run of maps and reindexing after it that has a single way out, and
// applies it while storing. Then, from the outputs backwards, each remaining map is computed inside its
// users' loads, unless that would compute its elements again and again. Reindexing is only address
// arithmetic, so it is repeated in any number of loads. So is the centring of an anchor's quantised operand,
// which leaves its codes to be stored.
#include "graph/passes/fuse.hpp"

#include <algorithm>
#include <set>
#include <span>

#include "graph/passes/quantised.hpp"
#include "graph/symbols.hpp"

namespace strop::graph {
namespace {

// Callbacks are expanded at every access of an unrolled tile, so their length bounds the size of a kernel.
constexpr size_t longest_callback = 32;

bool windows_overlap(const Window& window) {
  return std::ranges::any_of(window, [](const WindowAxis& axis) { return axis.size > axis.stride; });
}

// Whether `user` loads an element of `value` more than once. An f32 contraction does not: it copies a
// computed operand into a scratch tile first.
bool reads_repeatedly(const Graph& graph, const Node& user, ValueId value) {
  const Shape& shape = graph[value].type.shape;
  if (user.is<Map>()) return shape != user.type.shape;
  if (const auto* pool = user.as<WindowReduce>()) return windows_overlap(pool->window);
  if (user.is<MatMul>()) return user.type.dtype != DType::f32 && user.inputs[0] == value;
  if (const auto* convolution = user.as<Convolution>()) {
    return user.inputs[1] == value || user.type.dtype != DType::f32 ||
           (convolution->groups > 1 && windows_overlap(convolution->window));
  }
  if (user.is<Gather>()) {
    const bool is_index = std::find(user.inputs.begin() + 1, user.inputs.end(), value) != user.inputs.end();
    // Indices seldom name an element twice, unless they have to.
    const bool picks_few = always_at_most(element_count(user.type.shape), element_count(shape));
    return is_index ? shape != user.type.shape : !picks_few;
  }
  if (user.is<Scatter>()) {
    return value != user.inputs[0] && shape != graph[user.inputs[1]].type.shape;
  }
  if (user.is<Attention>()) {
    // A mask of queries by keys is computed again for each head, since storing it would take as much memory
    // as a head's scores.
    const auto masks = std::span(user.inputs).subspan(3);
    return std::ranges::find(masks, value) != masks.end() && (shape.back() == 1 || shape.end()[-2] == 1);
  }
  if (const auto* reindex = user.as<Reindex>()) {
    return !reindex->fill && !always_at_most(element_count(user.type.shape), element_count(shape));
  }
  return false;
}

// A scatter reads its result back, and a kernel cannot use the size that it binds.
bool stores_through_callback(const Node& anchor) {
  return !anchor.is<Scatter>() && symbols_bound_by(anchor).empty() && !anchor.is<If, Loop>();
}

class Fuser {
 public:
  explicit Fuser(LaidOutGraph laid_out)
      : fused_{std::move(laid_out), {}},
        users_(users_of(fused_.graph)),
        readers_(fused_.graph.nodes.size()) {}

  FusedGraph run() {
    const Graph& graph = fused_.graph;
    for (ValueId value = 0; value < graph.nodes.size(); ++value) {
      if (is_given(graph[value]) || is_fusible(graph[value])) continue;
      add_group({value, stores_through_callback(graph[value]) ? epilogue_of(value) : std::vector<ValueId>{}});
    }
    for (ValueId value = graph.nodes.size(); value-- > 0;) {
      if (is_fusible(graph[value]) && !readers_[value]) place(value);
    }
    std::ranges::sort(fused_.groups, {}, &Group::result);
    return std::move(fused_);
  }

 private:
  // Where a value is computed.
  struct Reader {
    std::optional<ValueId>
        site;  // values with one site are read at the same coordinates; none if it has several
    bool repeats = false;
    size_t depth = 0;
  };

  void add_group(Group group) {
    fused_.stored[group.result()] = true;
    readers_[group.anchor] = Reader{group.anchor};
    for (ValueId member : group.epilogue) readers_[member] = Reader{group.result()};
    fused_.groups.push_back(std::move(group));
  }

  // Whether vectors that are contiguous in `from` stay so when they are stored as `to`.
  bool stays_contiguous(ValueId from, ValueId to) const {
    const Shape& shape = fused_.graph[from].type.shape;
    if (element_count(shape) == 1) return true;
    const Coordinates axes = axis_variables(shape);
    const auto* reindex = fused_.graph[to].as<Reindex>();
    const Index offset = offset_of(reindex != nullptr ? reindex->destination.value_or(axes) : axes,
                                   strides_of(fused_.graph[to].type.shape, fused_.orders[to]));
    const Index& along = axes[innermost_axis(shape, fused_.orders[from])];
    return !depends_on(offset - along, along);
  }

  bool is_read_by_anchor(ValueId value) const {
    for (std::vector<ValueId> waiting = users_[value]; !waiting.empty();) {
      const ValueId user = waiting.back();
      waiting.pop_back();
      if (!is_fusible(fused_.graph[user])) return true;
      if (fused_.graph[user].is<Reindex>())
        waiting.insert(waiting.end(), users_[user].begin(), users_[user].end());
    }
    return false;
  }

  bool centres_operand(ValueId value) const {
    return centring_of(fused_.graph, fused_.graph[value]) && is_read_by_anchor(value);
  }

  bool can_follow(ValueId value, const std::set<ValueId>& members, bool is_only_way_out) const {
    const Node& node = fused_.graph[value];
    if (readers_[value] || !is_fusible(node) || node.is<Gather>() || centres_operand(value)) return false;
    const auto* reindex = node.as<Reindex>();
    if (reindex != nullptr && !(reindex->destination && is_only_way_out)) return false;
    return std::ranges::all_of(node.inputs, [&](ValueId input) {
      return !members.contains(input) ||
             (!reads_repeatedly(fused_.graph, node, input) && stays_contiguous(input, value));
    });
  }

  // Users are taken in the graph's order, so a path that leaves the run cannot come back into it.
  std::vector<ValueId> epilogue_of(ValueId anchor) const {
    std::vector<ValueId> run;
    std::set<ValueId> members{anchor};
    std::set<ValueId> waiting(users_[anchor].begin(), users_[anchor].end());
    size_t closed = 0;  // the length at which the run last had a single way out
    ValueId last = anchor;
    while (!fused_.stored[last] && !waiting.empty() && run.size() < longest_callback) {
      last = waiting.extract(waiting.begin()).value();
      if (!can_follow(last, members, waiting.empty())) break;
      run.push_back(last);
      members.insert(last);
      if (waiting.empty()) closed = run.size();
      waiting.insert(users_[last].begin(), users_[last].end());
    }
    run.resize(closed);
    return run;
  }

  Reader reader_of(ValueId value) const {
    std::optional<Reader> all;
    for (ValueId user : users_[value]) {
      const Node& node = fused_.graph[user];
      Reader one = readers_[user].value_or(Reader{});
      if (one.site && !node.is<Map>()) one.site = user;
      one.repeats = one.repeats || reads_repeatedly(fused_.graph, node, value);
      ++one.depth;
      all = !all ? one
                 : Reader{all->site == one.site ? one.site : std::nullopt, all->repeats || one.repeats,
                          std::max(all->depth, one.depth)};
    }
    return all.value_or(Reader{});
  }

  void place(ValueId value) {
    const Reader reader = reader_of(value);
    const bool is_free = fused_.graph[value].is<Reindex, Iota>() || centres_operand(value);
    if (fused_.stored[value] || reader.depth > longest_callback ||
        (!is_free && (!reader.site || reader.repeats))) {
      add_group({value, {}});
    } else {
      readers_[value] = reader;
    }
  }

  FusedGraph fused_;
  std::vector<std::vector<ValueId>> users_;
  std::vector<std::optional<Reader>> readers_;
};

void collect_members(const FusedGraph& fused, ValueId value, std::set<ValueId>& members) {
  if (!members.insert(value).second) return;
  for (ValueId input : fused.graph[value].inputs) {
    if (!fused.stored[input]) collect_members(fused, input, members);
  }
}

}  // namespace

Placement FusedGraph::placement_of(ValueId value) const {
  if (const auto found = placements.find(value); found != placements.end()) return found->second;
  const TensorType& type = graph[value].type;
  return {value, 0, 0, strides_of(type.shape, orders[value]), largest_byte_count(type) / size_of(type.dtype)};
}

bool FusedGraph::is_in_place(ValueId concat, size_t operand) const {
  const Node& node = graph[concat];
  const auto inner = placements.find(node.inputs[operand]);
  if (inner == placements.end()) return false;
  const Placement outer = placement_of(concat);
  const size_t axis = std::get<Concat>(node.operation).axis;
  Index expected = outer.start + outer.offset;
  for (const ValueId earlier : std::span(node.inputs).first(operand))
    expected += graph[earlier].type.shape[axis] * outer.strides[axis];
  const Placement& own = inner->second;
  return own.whole == outer.whole && own.start + own.offset == expected && own.strides == outer.strides;
}

FusedGraph fuse(LaidOutGraph laid_out) { return Fuser(std::move(laid_out)).run(); }

bool is_fusible(const Node& node) { return node.is<Map, Reindex, Gather, Iota>(); }

void collect_loaded(const FusedGraph& fused, ValueId value, std::set<ValueId>& loaded) {
  if (!loaded.insert(value).second || fused.stored[value]) return;
  for (const ValueId input : fused.graph[value].inputs) collect_loaded(fused, input, loaded);
}

std::vector<std::string> sources_of(const FusedGraph& fused, const Group& group) {
  std::set<ValueId> members;
  collect_members(fused, group.result(), members);
  std::vector<std::string> sources;
  for (ValueId member : members) {
    for (const std::string& source : fused.graph[member].sources) {
      if (std::ranges::find(sources, source) == sources.end()) sources.push_back(source);
    }
  }
  return sources;
}

std::string to_string(const FusedGraph& fused) {
  std::string text = to_string(fused.graph);
  for (size_t position = 0; position < fused.groups.size(); ++position) {
    const Group& group = fused.groups[position];
    std::set<ValueId> members;
    collect_members(fused, group.result(), members);
    std::string anchors{name_of(fused.graph[group.anchor].operation)};
    for (const Group* inner = group.inner.get(); inner != nullptr; inner = inner->inner.get())
      anchors += format(" around {}", name_of(fused.graph[inner->anchor].operation));
    text += format("kernel {}: {} of %{}, stored {}with axes in the order [{}]\n", position, anchors,
                   join(members, " %"), fused.halved.contains(group.result()) ? "as f16 " : "",
                   join(fused.orders[group.result()], ", "));
    const auto bodies = fused.bodies.find(group.anchor);
    if (bodies == fused.bodies.end()) continue;
    for (const FusedGraph& body : bodies->second)
      text += strop::format("body of %{} {{\n{}}}\n", group.anchor, body);
  }
  for (const auto& [value, placement] : fused.placements) {
    text += strop::format("%{} lies {}with the strides [{}]\n", value,
                          placement.whole == value ? ""
                                                   : strop::format("in %{} from {}, ", placement.whole,
                                                                   placement.start + placement.offset),
                          join(placement.strides, ", "));
  }
  return text;
}

}  // namespace strop::graph
