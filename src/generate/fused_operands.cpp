#include "generate/fused_operands.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "graph/passes/quantised.hpp"
#include "graph/passes/views.hpp"

namespace strop::generate {
namespace {

using graph::FusedGraph;
using graph::Group;
using graph::map_through;
using graph::Node;
using graph::ValueId;

bool widens_f16(const Node& node) {
  const auto* map = node.as<graph::Map>();
  return map != nullptr && map->body == graph::cast(graph::operand(0, DType::f16), DType::f32);
}

// Nothing unless the offset is linear in the coordinates.
std::optional<StridedView> view_of(const Index& offset, const Shape& shape) {
  const Coordinates axes = graph::axis_variables(shape);

  const Coordinates origin(axes.size(), 0);
  StridedView view{substitute(offset, axes, origin), {}};
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    Coordinates step = origin;
    step[axis] = 1;
    view.strides.push_back(substitute(offset, axes, step) - view.offset);
  }
  if (view.at(axes) != offset) return std::nullopt;
  return view;
}

bool is_gathered(const FusedGraph& fused, const Group& group, ValueId value) {
  const Node& node = fused.graph[value];
  if (node.as<graph::Gather>() == nullptr || is_in_memory(fused, group, value) || node.type.shape.empty())
    return false;
  const size_t axis = graph::innermost_axis(node.type.shape, fused.orders[value]);
  return std::any_of(node.inputs.begin() + 1, node.inputs.end(),
                     [&](ValueId indices) { return fused.graph[indices].type.shape[axis] != 1; });
}

// The offsets at which a load of `value` reads stored values. An index that is data stands for a stride of 2.
void collect_offsets(const FusedGraph& fused, const Group& group, ValueId value, const Coordinates& at,
                     std::map<ValueId, Index>& offsets) {
  if (!offsets.try_emplace(value).second) return;
  const Node& node = fused.graph[value];
  if (is_in_memory(fused, group, value)) {
    offsets[value] = offset_in(fused, value, at);
  } else if (const auto* reindex = node.as<graph::Reindex>()) {
    collect_offsets(fused, group, node.inputs[0], map_through(reindex->source, node.type.shape, at), offsets);
  } else if (const auto* gather = node.as<graph::Gather>()) {
    Coordinates from = map_through(gather->lookup.fixed, node.type.shape, at);
    for (size_t i = 0; const size_t axis : gather->lookup.axes) {
      for (const Index& coordinate : operand_at(fused, node, node.inputs[++i], at))
        from[axis] += 2 * coordinate;
    }
    collect_offsets(fused, group, node.inputs[0], from, offsets);
  } else {
    for (const ValueId input : node.inputs)
      collect_offsets(fused, group, input, operand_at(fused, node, input, at), offsets);
  }
}

// The axis along which the fewest loads are neither contiguous nor broadcast, if some are contiguous there.
std::optional<size_t> crossing_axis_of(const FusedGraph& fused, const Group& group, ValueId value) {
  constexpr int lanes = 4;
  const Shape& shape = fused.graph[value].type.shape;
  if (shape.size() < 2) return std::nullopt;
  const Coordinates axes = graph::axis_variables(shape);
  std::map<ValueId, Index> offsets;
  collect_offsets(fused, group, value, axes, offsets);
  const auto count = [&](size_t axis, bool are_contiguous) {
    return std::ranges::count_if(offsets, [&](const auto& load) {
      return shape[axis] != 1 && depends_on(load.second, axes[axis]) &&
             graph::is_contiguous_along(load.second, shape, axis, lanes) == are_contiguous;
    });
  };
  std::optional<size_t> best;
  auto fewest = count(graph::innermost_axis(shape, fused.orders[group.anchor]), false);
  for (const size_t axis : fused.orders[value]) {
    if (fewest == 0 || count(axis, false) >= fewest || count(axis, true) == 0) continue;
    fewest = count(axis, false);
    best = axis;
  }
  return best;
}

std::optional<Located> locate_at(const FusedGraph& fused, const Group& group, ValueId value, Coordinates at) {
  while (!is_in_memory(fused, group, value)) {
    const Node& node = fused.graph[value];
    if (const auto* reindex = node.as<graph::Reindex>(); reindex != nullptr && !reindex->fill) {
      at = map_through(reindex->source, node.type.shape, at);
    } else if (widens_f16(node)) {
      at = operand_at(fused, node, node.inputs[0], at);
    } else {
      return std::nullopt;
    }
    value = node.inputs[0];
  }
  return Located{value, {fused.stored_type(value).dtype, offset_in(fused, value, at)}};
}

void describe_storage(Operand& operand, const FusedGraph& fused, const std::optional<Located>& located) {
  if (!located) return;
  operand.stored = located->elements;
  if (located->elements.dtype == operand.type.dtype)
    operand.view = view_of(located->elements.offset, operand.type.shape);
  const auto* constant = fused.graph[located->value].as<graph::Constant>();
  if (constant != nullptr && operand.view && is_static(operand.type.shape) &&
      is_static(operand.view->strides) && operand.view->offset.is_constant()) {
    operand.constant = constant->tensor;
  }
}

std::optional<SmallIntegers> integers_of(const FusedGraph& fused, const Group& group, ValueId value,
                                         const Operand& operand) {
  if (largest_byte_count(operand.type) == 0) return std::nullopt;
  if (operand.constant && operand.type.dtype == DType::i32) {
    const Interval range = range_of(*operand.constant);
    return SmallIntegers{range, range.max - range.min <= 255, -range.min, std::make_shared<Operand>(operand)};
  }
  const std::optional<graph::CentredOperand> centred = centred_operand(fused.graph, value);
  if (!centred) return std::nullopt;
  const auto constant_part = [&](ValueId part) {
    const TensorType& type = fused.graph[part].type;
    auto described = std::make_shared<Operand>(Operand{{type.dtype, operand.type.shape}});
    describe_storage(*described, fused, locate_at(fused, group, part, broadcast_to(type.shape, centred->at)));
    return described->constant ? described : nullptr;
  };
  SmallIntegers integers{range_of(fused.graph, *centred), true};
  if (centred->zero) {
    integers.fits_bytes = element_count(fused.graph[*centred->zero].type.shape) == 1;
    integers.zeros = constant_part(*centred->zero);
  } else {
    integers.known_shift = centred->known_zero - code_range(fused.graph[centred->codes].type.dtype).min;
    integers.known_zero = centred->known_zero;
  }
  if (operand.type.dtype == DType::i32 && (!centred->zero || integers.zeros))
    integers.numbers = constant_part(centred->codes);
  return integers;
}

}  // namespace

std::vector<ValueId> operands_of(const FusedGraph& fused, const Group& group) {
  const Node& anchor = fused.graph[group.anchor];
  return is_fusible(anchor) ? std::vector{group.anchor} : anchor.inputs;
}

bool is_in_memory(const FusedGraph& fused, const Group& group, ValueId value) {
  return fused.stored[value] && value != group.result();
}

Index offset_in(const FusedGraph& fused, ValueId value, const Coordinates& at) {
  const graph::Placement placement = fused.placement_of(value);
  return placement.offset + graph::offset_of(at, placement.strides);
}

Coordinates operand_at(const FusedGraph& fused, const Node& node, ValueId input, Coordinates at) {
  for (size_t axis = 0; axis < at.size(); ++axis) {
    if (fused.graph[input].type.shape[axis] != node.type.shape[axis]) at[axis] = 0;
  }
  return at;
}

std::optional<Located> locate(const FusedGraph& fused, const Group& group, ValueId value) {
  return locate_at(fused, group, value, graph::axis_variables(fused.graph[value].type.shape));
}

std::vector<Operand> describe_operands(const FusedGraph& fused, const Group& group) {
  std::vector<Operand> operands;
  for (ValueId value : operands_of(fused, group)) {
    Operand& operand = operands.emplace_back(Operand{fused.graph[value].type, fused.orders[value]});
    operand.is_gathered = is_gathered(fused, group, value);
    const bool is_concat = fused.graph[group.anchor].as<graph::Concat>() != nullptr;
    operand.is_in_place =
        is_concat && group.epilogue.empty() && fused.is_in_place(group.anchor, operands.size() - 1);
    if (is_concat || value == group.anchor) operand.crossing_axis = crossing_axis_of(fused, group, value);
    describe_storage(operand, fused, locate(fused, group, value));
    const Node& anchor = fused.graph[group.anchor];
    if (anchor.as<graph::Convolution>() != nullptr || anchor.as<graph::MatMul>() != nullptr)
      operand.integers = integers_of(fused, group, value, operand);
  }
  return operands;
}

}  // namespace strop::generate
