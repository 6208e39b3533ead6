#include "graph/passes/layout.hpp"

#include <algorithm>
#include <map>
#include <numeric>

#include "base/overloaded.hpp"
#include "graph/passes/quantised.hpp"

namespace strop::graph {
namespace {

// With fewer channels than this, as in a picture, a kernel reads the planes where they lie.
constexpr int64_t channels_worth_moving = 8;

bool same_layout(const Shape& shape, AxisOrder a, AxisOrder b) {
  const auto is_unit = [&](size_t axis) { return shape[axis] == 1; };
  std::erase_if(a, is_unit);
  std::erase_if(b, is_unit);
  return a == b;
}

// Each axis of the result takes the place of the input axis that it moves along. Broadcast axes go outermost.
// Of those that end in the same input axis, as in a pixel shuffle, one that also moves along an outer axis is
// outer.
AxisOrder order_through(const Coordinates& source, const Shape& shape, const AxisOrder& input_order) {
  const Coordinates axes = axis_variables(shape);
  std::vector<std::pair<size_t, size_t>> place(shape.size());  // the innermost and the outermost
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    for (size_t position = 0; position < input_order.size(); ++position) {
      if (!depends_on(source[input_order[position]], axes[axis])) continue;
      place[axis] = {position + 1, place[axis].first == 0 ? position : place[axis].second};
    }
  }
  AxisOrder order = row_major(shape.size());
  std::ranges::stable_sort(order, {}, [&](size_t axis) { return place[axis]; });
  return order;
}

class LayoutChooser {
 public:
  LaidOutGraph run(const Graph& graph) {
    std::vector<bool> is_output(graph.nodes.size());
    for (const NamedValue& output : graph.outputs) is_output[output.value] = true;
    std::vector<ValueId> moved;
    for (Node node : graph.nodes) {
      for (ValueId& input : node.inputs) input = moved[input];
      if (node.is<Convolution, WindowReduce>() || samples_pixels(node)) {
        node.inputs[0] = with_channels_last(node.inputs[0]);
      }
      if (node.is<If, Loop>()) {
        for (ValueId& input : node.inputs) input = stored_row_major(input);
      }
      if (node.is<Compact>()) store_before_flattening(node.inputs[0]);
      const bool given = is_given(node);
      AxisOrder order = preferred_order(node);
      // A key-value cache is joined straight into the output, rather than joined and then copied.
      if (node.is<Concat>() && is_output[moved.size()] && order.back() + 1 == order.size())
        order = row_major(order.size());
      moved.push_back(add(std::move(node), std::move(order), given));
    }
    result_.graph.symbols = graph.symbols;
    result_.graph.assignments = graph.assignments;
    for (const auto& [name, value] : graph.inputs) result_.graph.inputs.push_back({name, moved[value]});
    for (const auto& [name, value] : graph.outputs)
      result_.graph.outputs.push_back({name, as_output(moved[value])});
    return std::move(result_);
  }

 private:
  ValueId add(Node node, AxisOrder order, bool stored) {
    result_.graph.nodes.push_back(std::move(node));
    result_.orders.push_back(std::move(order));
    result_.stored.push_back(stored);
    return result_.graph.nodes.size() - 1;
  }

  ValueId add_copy(ValueId value, AxisOrder order) {
    const TensorType type = result_.graph[value].type;
    return add({Map{operand(0, type.dtype)}, {value}, type, {}, result_.graph[value].origin},
               std::move(order), true);
  }

  // Whether a gather takes all the channels of each pixel that it picks, and enough pixels to pay for moving
  // them.
  bool samples_pixels(const Node& node) const {
    const auto* gather = node.as<Gather>();
    if (gather == nullptr || gather->lookup.axes.size() < 2) return false;
    const Shape& data = result_.graph[node.inputs[0]].type.shape;
    const Coordinates axes = axis_variables(node.type.shape);
    const auto channels =
        static_cast<size_t>(std::ranges::find(axes, gather->lookup.fixed[1]) - axes.begin());
    const auto is_shared = [&](ValueId indices) { return result_.graph[indices].type.shape[channels] == 1; };
    constexpr int64_t moves_per_pick = 4;
    return channels < axes.size() && node.type.shape[channels] == data[1] &&
           std::ranges::count(gather->lookup.axes, data.size() - 1) > 0 &&
           std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_shared) &&
           element_count(data).bounds().max / moves_per_pick <= element_count(node.type.shape).bounds().max;
  }

  ValueId with_channels_last(ValueId value) {
    const Shape& shape = result_.graph[value].type.shape;
    if (shape[1].bounds().max < channels_worth_moving || innermost_axis(shape, result_.orders[value]) == 1) {
      return value;
    }
    auto [copy, is_new] = channels_last_copies_.try_emplace(value);
    if (is_new) copy->second = copy_channels_last(value);
    return copy->second;
  }

  // Of a quantised operand, only the codes are copied.
  ValueId copy_channels_last(ValueId value) {
    Node node = result_.graph[value];
    const AxisOrder order = channels_last(node.type.shape.size());
    const std::optional<Centring> centring = centring_of(result_.graph, node);
    if (!centring) return centred_operand(result_.graph, value) ? value : add_copy(value, order);
    std::ranges::replace(node.inputs, centring->codes, add_copy(centring->codes, order));
    return add(std::move(node), order, false);
  }

  // Such a kernel gains less from its operands' order than a copy after it would cost.
  bool moves_single_elements(const Node& node) const {
    const auto is_column = [&](ValueId piece) { return result_.graph[piece].type.shape.back() == 1; };
    return node.is<Gather>() || (node.is<Concat>() && std::ranges::all_of(node.inputs, is_column));
  }

  ValueId stored_row_major(ValueId value) {
    const Shape& shape = result_.graph[value].type.shape;
    if (!result_.stored[value] && moves_single_elements(result_.graph[value]))
      result_.orders[value] = row_major(shape.size());
    if (!same_layout(shape, result_.orders[value], row_major(shape.size())))
      return add_copy(value, row_major(shape.size()));
    result_.stored[value] = true;
    return value;
  }

  // A compaction is one task, and its vectors would straddle the rows of a mask that it computed itself.
  void store_before_flattening(ValueId mask) {
    const Node& node = result_.graph[mask];
    const auto* reindex = node.as<Reindex>();
    if (reindex != nullptr && reindex->destination) result_.stored[node.inputs[0]] = true;
  }

  ValueId as_output(ValueId value) {
    if (!result_.stored[value]) return stored_row_major(value);
    return add_copy(value, row_major(result_.orders[value].size()));
  }

  // Follows a computed operand where there is one: its kernel may store the result in passing.
  AxisOrder order_of_operands(const Node& node) const {
    const auto rank = [&](ValueId input) {
      const Node& source = result_.graph[input];
      const bool is_computed = !is_given(source) && !source.is<Iota>();
      return std::pair{
          std::ranges::count_if(source.type.shape, [](const Index& extent) { return extent != 1; }),
          is_computed};
    };
    if (node.inputs.empty()) return row_major(node.type.shape.size());
    return result_.orders[*std::ranges::max_element(node.inputs, {}, rank)];
  }

  // The axes along which the indices vary take the place of the axis that they index.
  AxisOrder order_of_gather(const Lookup& lookup, const Node& node) const {
    const Coordinates axes = axis_variables(node.type.shape);
    Coordinates source = lookup.fixed;
    for (size_t i = 0; i < lookup.axes.size(); ++i) {
      const Shape& indices = result_.graph[node.inputs[i + 1]].type.shape;
      for (size_t axis = 0; axis < axes.size(); ++axis) {
        if (indices[axis] != 1 && !varies_with(lookup.fixed, axes[axis]))
          source[lookup.axes[i]] += axes[axis];
      }
    }
    return order_through(source, node.type.shape, result_.orders[node.inputs[0]]);
  }

  AxisOrder preferred_order(const Node& node) const {
    const size_t rank = node.type.shape.size();
    const auto of_first = [&] { return result_.orders[node.inputs[0]]; };
    return std::visit(
        Overloaded{[&](const Convolution&) { return channels_last(rank); },
                   [&](const WindowReduce&) { return channels_last(rank); },
                   [&](const Map&) { return order_of_operands(node); },
                   [&](const Concat&) { return order_of_operands(node); },
                   [&](const Reduce&) { return of_first(); }, [&](const Scan&) { return of_first(); },
                   [&](const Scatter&) { return of_first(); }, [&](const Softmax&) { return of_first(); },
                   [&](const Normalize&) { return of_first(); },
                   [&](const Gather& gather) { return order_of_gather(gather.lookup, node); },
                   [&](const Reindex& reindex) {
                     return order_through(reindex.source, node.type.shape, of_first());
                   },
                   [&](const auto&) { return row_major(rank); }},
        node.operation);
  }

  LaidOutGraph result_;
  std::map<ValueId, ValueId> channels_last_copies_;
};

}  // namespace

AxisOrder row_major(size_t rank) {
  AxisOrder order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

AxisOrder channels_last(size_t rank) {
  AxisOrder order = row_major(rank);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

size_t innermost_axis(const Shape& shape, const AxisOrder& order) {
  const auto found =
      std::find_if(order.rbegin(), order.rend(), [&](size_t axis) { return shape[axis] != 1; });
  return found == order.rend() ? order.back() : *found;
}

Shape strides_of(const Shape& shape, const AxisOrder& order) {
  Shape strides(shape.size());
  Index stride = 1;
  for (size_t position = order.size(); position-- > 0;) {
    strides[order[position]] = stride;
    stride *= shape[order[position]];
  }
  return strides;
}

Index offset_of(const Coordinates& at, const Shape& strides) {
  return std::inner_product(at.begin(), at.end(), strides.begin(), Index(0));
}

bool is_given(const Node& node) { return node.is<Input, Constant, Result>(); }

LaidOutGraph choose_layouts(const Graph& graph) { return LayoutChooser().run(graph); }

}  // namespace strop::graph
