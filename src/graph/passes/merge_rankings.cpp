// A detector takes each class in turn: it keeps the rows that pass a test, ranks them, gathers what belongs
// to the best few, and at last joins those of all classes. That is several kernels and a symbol for each
// class. Here the classes become the rows of one masked sort, one compaction lists what they kept, and each
// joined tensor is gathered directly.
#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "graph/passes/rewriter.hpp"
#include "graph/passes/simplify.hpp"
#include "graph/reindexing.hpp"

namespace strop::graph {
namespace {

// On a GPU, one work-group sorts all that passes of a class.
constexpr int64_t longest_ranked_row = 65536;

// One value of the old graph for each class.
using Alike = std::vector<ValueId>;

Alike inputs_of(const Graph& graph, Alike values, size_t position) {
  for (ValueId& value : values) value = graph[value].inputs[position];
  return values;
}

// Whether they are all the same operation, on tensors that differ at most along the first axis.
template <class Kind>
bool are_all(const Graph& graph, const Alike& values) {
  const Node& first = graph[values[0]];
  return std::ranges::all_of(values, [&](ValueId value) {
    const Node& node = graph[value];
    const Shape& shape = node.type.shape;
    return node.is<Kind>() && *node.as<Kind>() == *first.as<Kind>() &&
           node.inputs.size() == first.inputs.size() && node.type.dtype == first.type.dtype &&
           shape.size() == first.type.shape.size() &&
           (shape.empty() || std::equal(shape.begin() + 1, shape.end(), first.type.shape.begin() + 1));
  });
}

// The data of gathers that take whole rows, as the vectors `positions` say.
std::optional<Alike> rows_taken_from(const Graph& graph, const Alike& values, const Alike& positions) {
  if (!are_all<Gather>(graph, values)) return std::nullopt;
  const Node& first = graph[values[0]];
  Coordinates fixed = axis_variables(first.type.shape);
  fixed[0] = 0;
  Shape data = graph[first.inputs[0]].type.shape;
  data[0] = first.type.shape[0];
  if (first.as<Gather>()->lookup != Lookup{fixed, {0}} || data != first.type.shape) return std::nullopt;
  for (size_t i = 0; i < values.size(); ++i) {
    ValueId indices = graph[values[i]].inputs[1];
    const Node& node = graph[indices];
    const auto* reindex = node.as<Reindex>();
    if (reindex != nullptr && reindex->source == Coordinates{axis_variables(node.type.shape)[0]})
      indices = node.inputs[0];
    if (indices != positions[i] || graph[values[i]].type.shape[0] != graph[indices].type.shape[0])
      return std::nullopt;
  }
  return inputs_of(graph, values, 0);
}

struct Rankings {
  Alike sorts;
  Alike compactions;
  Alike keys;  // before the compactions
  int64_t most = 0;
  ValueId binder = 0;  // of the joined length
};

std::optional<Rankings> rankings_joined_by(const Graph& graph, const Node& concat) {
  if (!concat.is<Concat>() || concat.as<Concat>()->axis != 0) return std::nullopt;
  const auto binds_length = [&](const Node& node) {
    return node.is<BindSize>() && node.as<BindSize>()->symbol == concat.type.shape[0];
  };
  if (concat.type.shape[0].is_constant()) return std::nullopt;
  const auto binder = std::ranges::find_if(graph.nodes, binds_length);
  if (binder == graph.nodes.end() || use_counts(graph)[static_cast<size_t>(binder - graph.nodes.begin())] > 0)
    return std::nullopt;
  Rankings found{.most = graph[concat.inputs[0]].type.shape[0].bounds().max,
                 .binder = static_cast<ValueId>(binder - graph.nodes.begin())};
  for (const ValueId piece : concat.inputs) {
    const Shape length{graph[piece].type.shape[0]};
    const auto sort = std::find_if(graph.nodes.begin(), binder, [&](const Node& node) {
      return node.is<Sort>() && node.inputs.size() == 1 && node.type.shape == length;
    });
    if (sort == binder || !graph[sort->inputs[0]].is<Gather>()) return std::nullopt;
    const ValueId passed = graph[sort->inputs[0]].inputs[1];
    const auto* compact = graph[passed].as<Compact>();
    if (compact == nullptr || length[0] != min(compact->count, found.most)) return std::nullopt;
    // A narrower range, which the user may have given to the count, would go unchecked.
    const Interval rows{0, graph[graph[passed].inputs[0]].type.shape[0].bounds().max};
    if (compact->count.bounds() != rows || rows.max > longest_ranked_row) return std::nullopt;
    found.sorts.push_back(static_cast<ValueId>(sort - graph.nodes.begin()));
    found.compactions.push_back(passed);
  }
  const auto keys = rows_taken_from(graph, inputs_of(graph, found.sorts, 0), found.compactions);
  if (!keys || !are_all<Sort>(graph, found.sorts)) return std::nullopt;
  found.keys = *keys;
  return found;
}

class RankingMerger {
 public:
  RankingMerger(const Graph& graph, const Rankings& rankings)
      : old_(graph), rankings_(rankings), rewriter_(graph), classes_(std::ssize(rankings.sorts)) {}

  // Nothing unless it rids the graph of the classes' own compactions.
  std::optional<Graph> run() && {
    for (ValueId value = 0; value < old_.nodes.size(); ++value) {
      if (value == rankings_.binder) {
        if (!rank()) return std::nullopt;
      } else if (const std::optional<ValueId> whole = joined(old_[value])) {
        rewriter_.replace(value, *whole);
      } else {
        rewriter_.keep(value);
      }
    }
    const Graph merged = rewriter_.finish();
    const std::vector<bool> live = live_values(merged);
    if (std::ranges::any_of(rankings_.compactions, [&](ValueId each) { return live[rewriter_.moved(each)]; }))
      return std::nullopt;
    return remove_dead_values(merged);
  }

 private:
  // Which rows a value has for its class.
  enum class Rows : uint8_t { best, passed, all };

  ValueId add(Operation operation, std::vector<ValueId> inputs, TensorType type, const Alike& replaced = {}) {
    const ValueId value = rewriter_.add({std::move(operation), std::move(inputs), std::move(type)});
    for (const ValueId each : replaced) rewriter_.credit(value, old_[each].sources);
    return value;
  }

  // The values along a new first axis.
  std::optional<ValueId> stacked(const Alike& values) {
    auto [known, is_new] = stacks_.try_emplace(values);
    if (is_new) known->second = stack(values);
    return known->second;
  }

  std::optional<ValueId> stack(const Alike& values) {
    const Node& first = old_[values[0]];
    if (std::ranges::any_of(values, [&](ValueId each) { return old_[each].type != first.type; }))
      return std::nullopt;
    TensorType type = first.type;
    type.shape.insert(type.shape.begin(), classes_);
    const Coordinates axes = axis_variables(type.shape);
    const Coordinates inner(axes.begin() + 1, axes.end());
    if (std::ranges::count(values, values[0]) == classes_)
      return add(Reindex{inner}, {rewriter_.moved(values[0])}, type);
    if (are_all<Map>(old_, values)) {
      std::vector<ValueId> inputs;
      for (size_t position = 0; position < first.inputs.size(); ++position) {
        const std::optional<ValueId> input = stacked(inputs_of(old_, values, position));
        if (!input) return std::nullopt;
        inputs.push_back(*input);
      }
      return add(first.operation, inputs, type, values);
    }
    if (std::ranges::all_of(values, [&](ValueId each) { return old_[each].is<Constant>(); }))
      return stack_constants(values, type);

    // Slices of one tensor, at even steps.
    const auto is_slice = [&](ValueId each) {
      const auto* reindex = old_[each].as<Reindex>();
      return reindex != nullptr && !reindex->fill && old_[each].inputs == first.inputs;
    };
    if (!std::ranges::all_of(values, is_slice)) return std::nullopt;
    const auto source_of = [&](size_t i) -> const Coordinates& {
      return old_[values[i]].as<Reindex>()->source;
    };
    Coordinates source = map_through(source_of(0), first.type.shape, inner);
    for (size_t axis = 0; axis < source.size(); ++axis) {
      const Index step = source_of(1)[axis] - source_of(0)[axis];
      for (size_t i = 1; i < values.size(); ++i) {
        if (!step.is_constant() || source_of(i)[axis] != source_of(i - 1)[axis] + step) return std::nullopt;
      }
      source[axis] += step * axes[0];
    }
    return add(Reindex{source}, {rewriter_.moved(first.inputs[0])}, type, values);
  }

  ValueId stack_constants(const Alike& values, const TensorType& type) {
    const Tensor all = Tensor::zeros(type.dtype, to_extents(type.shape));
    for (std::byte* next = all.bytes.writable(); const ValueId each : values)
      next = std::ranges::copy(old_[each].as<Constant>()->tensor.bytes.span(), next).out;
    return add(Constant{all}, {}, type, values);
  }

  bool rank() {
    const std::optional<ValueId> keys = stacked(rankings_.keys);
    const std::optional<ValueId> mask = stacked(inputs_of(old_, rankings_.compactions, 0));
    if (!keys || !mask || rewriter_.graph()[*keys].type.shape != rewriter_.graph()[*mask].type.shape)
      return false;
    places_ = min(rewriter_.graph()[*keys].type.shape[1], rankings_.most);
    length_ = old_[rankings_.binder].as<BindSize>()->symbol;
    const Shape table{classes_, places_};
    const Shape flat{element_count(table)};
    const ValueId order =
        add(old_[rankings_.sorts[0]].operation, {*keys, *mask}, {DType::i64, table}, rankings_.sorts);
    for (const ValueId each : rankings_.compactions) rewriter_.credit(order, old_[each].sources);
    order_ = add(reshaping(table, flat), {order}, {DType::i64, flat});
    const Scalar is_used = less(literal(-1, DType::i64), operand(0, DType::i64));
    const ValueId used = add(Map{is_used}, {order_}, {DType::boolean, flat});
    kept_ = add(Compact{length_}, {used}, {DType::i64, {length_}}, {rankings_.binder});
    return true;
  }

  // These three are made anew for each use, and at its shape, so that they are fused into it.
  ValueId places_kept(const Shape& shape) {
    return add(Reindex{{axis_variables(shape)[0]}}, {kept_.value()}, {DType::i64, shape});
  }
  ValueId rows_kept(const Shape& shape) {
    return add(Gather{{{0}, {0}}}, {order_, places_kept(shape)}, {DType::i64, shape});
  }
  ValueId classes_kept(const Shape& shape) {
    return add(Map{operand(0, DType::i64) / size_value(max(places_, 1), DType::i64)}, {places_kept(shape)},
               {DType::i64, shape});
  }

  std::optional<ValueId> joined(const Node& concat) {
    const auto has_length_of = [&](ValueId piece, ValueId sort) {
      return old_[piece].type.shape[0] == old_[sort].type.shape[0];
    };
    if (!kept_ || !concat.is<Concat>() || concat.as<Concat>()->axis != 0 || concat.type.shape[0] != length_ ||
        !std::ranges::equal(concat.inputs, rankings_.sorts, has_length_of))
      return std::nullopt;
    return kept_of(concat.inputs, Rows::best);
  }

  // From the stack of `values`, by class and else at `fixed`; and perhaps by row too.
  std::optional<ValueId> look_up(const Alike& values, Coordinates fixed, bool by_row,
                                 const TensorType& type) {
    const std::optional<ValueId> data = stacked(values);
    if (!data) return std::nullopt;
    fixed.insert(fixed.begin(), 0);
    if (!by_row) return add(Gather{{fixed, {0}}}, {*data, classes_kept(type.shape)}, type);
    return add(Gather{{fixed, {0, 1}}}, {*data, classes_kept(type.shape), rows_kept(type.shape)}, type);
  }

  // The values' rows that the rankings keep, class after class.
  std::optional<ValueId> kept_of(const Alike& values, Rows rows) {
    auto [known, is_new] = gathered_.try_emplace({values, rows});
    if (is_new) known->second = gather_kept(values, rows);
    return known->second;
  }

  std::optional<ValueId> gather_kept(const Alike& values, Rows rows) {
    const Node& first = old_[values[0]];
    TensorType type = first.type;
    type.shape[0] = length_;
    Coordinates fixed = axis_variables(type.shape);
    fixed[0] = 0;
    if (rows == Rows::all || first.type.shape[0] == 1) return look_up(values, fixed, rows == Rows::all, type);
    if (rows == Rows::passed && values == rankings_.compactions) return rows_kept(type.shape);

    std::optional<ValueId> result;
    const bool is_best = rows == Rows::best;
    if (const auto data = rows_taken_from(old_, values, is_best ? rankings_.sorts : rankings_.compactions)) {
      result = kept_of(*data, is_best ? Rows::passed : Rows::all);
    } else if (are_all<Reindex>(old_, values)) {
      result = kept_of_reindex(values, rows, type);
    } else if (are_all<Map>(old_, values)) {
      std::vector<ValueId> inputs;
      for (size_t position = 0; position < first.inputs.size(); ++position) {
        const std::optional<ValueId> input = kept_of(inputs_of(old_, values, position), rows);
        if (!input) return std::nullopt;
        inputs.push_back(*input);
      }
      result = add(first.operation, inputs, type);
    }
    for (size_t i = 0; result && i < values.size(); ++i) rewriter_.credit(*result, old_[values[i]].sources);
    return result;
  }

  // One that repeats a row, or leaves each row where it is.
  std::optional<ValueId> kept_of_reindex(const Alike& values, Rows rows, const TensorType& type) {
    const Node& first = old_[values[0]];
    const Reindex& reindex = *first.as<Reindex>();
    const Index row = axis_variables(first.type.shape)[0];
    const auto moving =
        std::ranges::count_if(reindex.source, [&](const Index& at) { return depends_on(at, row); });
    const Coordinates source = map_through(reindex.source, first.type.shape, axis_variables(type.shape));
    const Alike inputs = inputs_of(old_, values, 0);
    if (reindex.fill) return std::nullopt;
    if (moving == 0) return look_up(inputs, source, false, type);
    const auto keeps_length = [&](ValueId value, ValueId input) {
      return old_[value].type.shape[0] == old_[input].type.shape[0];
    };
    if (moving > 1 || reindex.source[0] != row || !std::ranges::equal(values, inputs, keeps_length))
      return std::nullopt;
    const std::optional<ValueId> input = kept_of(inputs, rows);
    return input ? std::optional(add(Reindex{source}, {*input}, type)) : std::nullopt;
  }

  const Graph& old_;
  const Rankings& rankings_;
  Rewriter rewriter_;
  int64_t classes_;
  std::map<Alike, std::optional<ValueId>> stacks_;
  std::map<std::pair<Alike, Rows>, std::optional<ValueId>> gathered_;
  Index places_;  // that each class has in `order_`
  Index length_;
  ValueId order_ = 0;
  std::optional<ValueId> kept_;  // the places in `order_` that are used
};

}  // namespace

Graph merge_rankings(Graph graph) {
  for (ValueId value = 0; value < graph.nodes.size(); ++value) {
    const std::optional<Rankings> rankings = rankings_joined_by(graph, graph[value]);
    if (!rankings) continue;
    if (std::optional<Graph> merged = RankingMerger(graph, *rankings).run())
      return merge_rankings(std::move(*merged));
  }
  return graph;
}

}  // namespace strop::graph
