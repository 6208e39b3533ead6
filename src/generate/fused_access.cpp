#include "generate/fused_access.hpp"

#include <algorithm>

#include "base/arithmetic.hpp"
#include "generate/codes.hpp"
#include "generate/fused_operands.hpp"
#include "generate/gpu/quick_maths.hpp"
#include "graph/elements.hpp"

namespace strop::generate {
namespace {

using graph::FusedGraph;
using graph::Group;
using graph::map_through;
using graph::Node;
using graph::ValueId;

bool is_member(const Group& group, ValueId value) {
  return value == group.anchor || std::ranges::count(group.epilogue, value) > 0;
}

// Whether a few constant indices, such as those of a resize, need no check in the run.
bool stays_inside(const Node& indices, const Index& extent) {
  constexpr size_t most_bytes = 1U << 15U;
  const auto* constant = indices.as<graph::Constant>();
  if (constant == nullptr || constant->tensor.bytes.size() > most_bytes) return false;
  const auto least = static_cast<graph::Word>(std::max<int64_t>(extent.bounds().min, 0));
  return std::ranges::all_of(graph::widen<graph::Word>(constant->tensor),
                             [&](graph::Word index) { return index < least; });
}

// A zero point, which is better a literal: LLVM then cancels what one layer adds and the next takes off.
std::optional<double> single_code(const Node& node) {
  const auto* constant = node.as<graph::Constant>();
  if (constant == nullptr || !graph::is_code(node.type.dtype) || constant->tensor.bytes.size() != 1)
    return std::nullopt;
  return to_doubles(constant->tensor)[0];
}

bool varies_only_by_column(const Node& anchor, const Shape& shape) {
  return element_count(shape) == (anchor.as<graph::Convolution>() != nullptr ? shape[1] : shape.back());
}

}  // namespace

Callbacks FusedAccess::callbacks() {
  Callbacks callbacks = callbacks_of(group_);
  callbacks.result = [this](const Coordinates& at, Value value) { store(at, value, {}); };
  callbacks.prepare_result = [this](const Coordinates& at, int lanes) {
    return [this, at, memo = load_for_epilogue(group_, at, lanes)](Value value) { store(at, value, memo); };
  };
  callbacks.reread = [this](const Coordinates& at, int lanes) {
    ensure(group_.epilogue.empty(), "a kernel reads its result back through an epilogue");
    return load_vector(b_, buffer_of(group_.anchor), offset_in(fused_, group_.anchor, at), lanes);
  };
  return callbacks;
}

Callbacks FusedAccess::callbacks_of(const Group& group) {
  Callbacks callbacks;
  const std::vector<ValueId> values = operands_of(fused_, group);
  const std::vector<Operand> operands = describe_operands(fused_, group);
  for (size_t position = 0; position < values.size(); ++position) {
    const ValueId value = values[position];
    const auto load_operand = [this, value](const Coordinates& at, int lanes) {
      Memo memo;
      return load(value, at, lanes, memo);
    };
    const auto viewed_buffer = [this, value] {
      ValueId stored = value;
      while (!is_in_memory(fused_, group_, stored)) stored = fused_.graph[stored].inputs.at(0);
      return buffer_of(stored);
    };
    callbacks.operands.push_back({operands[position], load_operand, viewed_buffer});
  }
  if (group.inner) {
    callbacks.operands[0] = {operands[0]};
    Callbacks inner = callbacks_of(*group.inner);
    if (const ValueId kept = group.inner->result(); fused_.stored[kept]) {
      inner.result = [this, kept](const Coordinates& at, Value value) {
        store_vector(b_, buffer_of(kept), offset_in(fused_, kept, at), value);
      };
    }
    callbacks.inner = std::make_shared<const Callbacks>(std::move(inner));
  }
  for (size_t position = 0; Source& source : callbacks.operands) {
    if (source.integers && source.integers->fits_bytes)
      source.shift = [this, value = values[position], known = *source.integers] {
        return shift_of(value, known);
      };
    ++position;
  }
  callbacks.prepare_epilogue = [this, &group](const Coordinates& at, int lanes) {
    return [this, &group, at, memo = load_for_epilogue(group, at, lanes)](Value value) {
      return apply_epilogue(group, at, value, memo).result;
    };
  };
  callbacks.take_bias = [this, &group] { return take_bias(group); };
  callbacks.dense_memory = [this, &group](const graph::AxisOrder& order) {
    return dense_memory(group, order);
  };
  callbacks.fail = failing_as(b_, fused_.graph[group.anchor].sources);
  callbacks.pack_as = [this](DType dtype, int64_t elements, Packer packer) {
    arguments_.emplace_back(
        PackedConstants{ceil_divide(elements * size_of(dtype), size_of(DType::f32)), std::move(packer)});
    return b_.constant(dtype, elements);
  };
  callbacks.pack = std::bind_front(callbacks.pack_as, DType::f32);
  callbacks.temporary = [this](int name, kernel::Memory memory, DType dtype, int64_t elements) {
    arguments_.emplace_back(Temporary{name, elements * size_of(dtype), memory == kernel::Memory::output});
    return b_.argument(memory, dtype, elements);
  };
  callbacks.counters = [this](int64_t elements) {
    arguments_.emplace_back(Temporary{-1, elements * size_of(DType::i32), true, true});
    return b_.argument(kernel::Memory::output, DType::i32, elements);
  };
  return callbacks;
}

Loader FusedAccess::take_bias(const Group& group) {
  const auto reads_anchor = [&](ValueId member) {
    return std::ranges::count(fused_.graph[member].inputs, group.anchor) > 0;
  };
  if (std::ranges::count_if(group.epilogue, reads_anchor) != 1) return {};
  const Node& sum = fused_.graph[group.epilogue[0]];
  const auto* map = sum.as<graph::Map>();
  const DType dtype = sum.type.dtype == DType::i32 ? DType::i32 : DType::f32;
  if (map == nullptr || map->body != graph::operand(0, dtype) + graph::operand(1, dtype)) return {};
  const ValueId bias = sum.inputs[sum.inputs[0] == group.anchor ? 1 : 0];
  const std::optional<Located> located = bias != group.anchor ? locate(fused_, group, bias) : std::nullopt;
  if (!located || fused_.graph[located->value].as<graph::Constant>() == nullptr) return {};
  if (dtype == DType::i32 &&
      !varies_only_by_column(fused_.graph[group.anchor], fused_.graph[bias].type.shape))
    return {};
  taken_sums_.insert(group.epilogue[0]);
  return [this, &sum, bias](const Coordinates& at, int lanes) {
    Memo memo;
    return load(bias, operand_at(fused_, sum, bias, at), lanes, memo);
  };
}

std::vector<DenseMemory> FusedAccess::dense_memory(const Group& group, const graph::AxisOrder& order) {
  std::vector<DenseMemory> found;
  std::set<ValueId> seen;
  const std::function<void(ValueId, bool)> visit = [&](ValueId value, bool is_operand) {
    const Node& node = fused_.graph[value];
    const Shape& shape = node.type.shape;
    if (!seen.insert(value).second || !is_static(shape) || shape.size() != order.size()) return;
    if (fused_.stored[value] && node.type.dtype == DType::f32) {
      const graph::Placement placement = fused_.placement_of(value);
      if (placement.whole == value && fused_.orders[value] == order)
        found.push_back({buffer_of(value), placement.offset, placement.room, is_operand});
    }
    if (node.as<graph::Map>() == nullptr || is_in_memory(fused_, group_, value)) return;
    for (const ValueId input : node.inputs)
      if (fused_.graph[input].type.shape == shape) visit(input, is_operand);
  };
  visit(fused_.graph[group.anchor].inputs.at(0), true);
  const auto is_map = [&](ValueId member) { return fused_.graph[member].as<graph::Map>() != nullptr; };
  if (std::ranges::all_of(group.epilogue, is_map)) visit(group.result(), false);
  return found;
}

Buffer FusedAccess::buffer_of(ValueId value) {
  auto [buffer, is_new] = buffers_.try_emplace(value);
  if (is_new) {
    const TensorType type = fused_.stored_type(value);
    const bool is_result = value == group_.result() || (group_.inner && value == group_.inner->result());
    const auto memory = is_result ? kernel::Memory::output : kernel::Memory::input;
    const int64_t elements = fused_.placement_of(value).room;
    buffer->second = fused_.graph[value].as<graph::Constant>() != nullptr
                         ? b_.constant(type.dtype, elements)
                         : b_.argument(memory, type.dtype, elements);
    arguments_.emplace_back(value);
  }
  return buffer->second;
}

Value FusedAccess::load(ValueId value, const Coordinates& at, int lanes, Memo& memo) {
  for (const Computed& computed : memo) {
    if (computed.value == value && computed.result.type.lanes == lanes && computed.at == at)
      return computed.result;
  }
  const Node& node = fused_.graph[value];
  Value result;
  if (const std::optional<double> code = b_.is_for_gpu() ? std::nullopt : single_code(node)) {
    result = b_.literal({node.type.dtype, lanes}, *code);
  } else if (is_in_memory(fused_, group_, value)) {
    result = b_.cast_quickly(load_vector(b_, buffer_of(value), offset_in(fused_, value, at), lanes),
                             node.type.dtype);
  } else if (node.as<graph::Map>() != nullptr) {
    result = compute_map(node, at, lanes, memo);
  } else if (const auto* iota = node.as<graph::Iota>()) {
    result = index_vector(b_, map_through({iota->value}, node.type.shape, at)[0], lanes);
  } else if (node.as<graph::Gather>() != nullptr) {
    result = compute_gather(node, at, lanes, memo);
  } else {
    result = compute_reindex(node, at, lanes, memo);
  }
  memo.push_back({value, at, result});
  return result;
}

Value FusedAccess::shift_of(ValueId operand, const SmallIntegers& integers) {
  const kernel::Type word{DType::i32, 1};
  if (integers.known_shift) return b_.literal(word, static_cast<double>(*integers.known_shift));
  const graph::CentredOperand centred = centred_operand(fused_.graph, operand).value();
  Memo memo;
  const Value zero = b_.cast(load(centred.zero.value(), Coordinates(centred.at.size()), 1, memo), DType::i32);
  const int64_t least = code_range(fused_.graph[centred.codes].type.dtype).min;
  return b_.subtract(zero, b_.literal(word, static_cast<double>(least)));
}

const std::optional<graph::Requantisation>& FusedAccess::requantisation(const Node& node) {
  const auto [found, is_new] = requantisations_.try_emplace(&node);
  if (is_new) found->second = requantisation_of(fused_.graph, node);
  return found->second;
}

// Codes that a nested layer centres at once are never narrowed, nor given their zero point.
std::optional<Value> FusedAccess::compute_codes(const Node& node, const Coordinates& at, int lanes,
                                                Memo& memo) {
  const std::optional<graph::Centring> centring = centring_of(fused_.graph, node);
  if (centring && (centring->zero || is_in_memory(fused_, group_, centring->codes))) return std::nullopt;
  const Node& codes = centring ? fused_.graph[centring->codes] : node;
  const std::optional<graph::Requantisation>& map = requantisation(codes);
  if (!map ||
      (centring && (map->may_be_nan || map->zero != nullptr || map->known_zero != centring->known_zero)))
    return std::nullopt;
  const std::vector<Value> operands = load_inputs(codes, at, lanes, memo);
  const auto part = [&](const graph::Scalar& scalar) {
    return evaluate(b_, scalar, operands, lanes, failing_as(b_, codes.sources));
  };
  return (centring ? requantised_and_centred : requantised)(b_, *map, node.type.dtype, part);
}

std::vector<Value> FusedAccess::load_inputs(const Node& node, const Coordinates& at, int lanes, Memo& memo) {
  std::vector<Value> operands;
  for (ValueId input : node.inputs)
    operands.push_back(load(input, operand_at(fused_, node, input, at), lanes, memo));
  return operands;
}

Value FusedAccess::compute_map(const Node& node, const Coordinates& at, int lanes, Memo& memo) {
  if (!b_.is_for_gpu()) {
    if (const std::optional<Value> codes = compute_codes(node, at, lanes, memo)) return *codes;
  }
  const std::vector<Value> operands = load_inputs(node, at, lanes, memo);
  const graph::Scalar& body = std::get<graph::Map>(node.operation).body;
  const Failing fail = failing_as(b_, node.sources);
  return is_quick_ ? gpu::evaluate_quickly(b_, body, operands, lanes, fail)
                   : evaluate(b_, body, operands, lanes, fail);
}

// Where the lanes share their indices, as in a row of an embedding, the data is read as a vector.
Value FusedAccess::compute_gather(const Node& node, const Coordinates& at, int lanes, Memo& memo) {
  const graph::Lookup& lookup = std::get<graph::Gather>(node.operation).lookup;
  const auto varies = [&](ValueId indices) {
    return std::ranges::any_of(operand_at(fused_, node, indices, at),
                               [&](const Index& coordinate) { return depends_on(coordinate, lane(lanes)); });
  };
  if (lanes > 1 && std::any_of(node.inputs.begin() + 1, node.inputs.end(), varies)) {
    return lane_by_lane(b_, at, lanes,
                        [&](const Coordinates& one) { return compute_gather(node, one, 1, memo); });
  }

  const TensorType& data = fused_.graph[node.inputs[0]].type;
  Coordinates from = map_through(lookup.fixed, node.type.shape, at);
  kernel::Condition has_elements;
  for (size_t i = 0; const size_t axis : lookup.axes) {
    const ValueId indices = node.inputs[++i];
    const Value index = load(indices, operand_at(fused_, node, indices, at), 1, memo);
    from[axis] = !b_.is_for_gpu() && stays_inside(fused_.graph[indices], data.shape[axis])
                     ? b_.index_of(index, {0, planned(data.shape[axis]) - 1})
                     : looked_up(b_, index, data.shape, axis, failing_as(b_, node.sources));
    has_elements = has_elements && kernel::at_most(1, data.shape[axis]);
  }
  if (has_elements.always()) return load(node.inputs[0], from, lanes, memo);
  const kernel::Register result = b_.declare(b_.literal({data.dtype, lanes}, 0));
  b_.when(has_elements, [&] {
    Memo own;
    b_.assign(result, load(node.inputs[0], from, lanes, own));
  });
  return b_.read(result);
}

Value FusedAccess::compute_reindex(const Node& node, const Coordinates& at, int lanes, Memo& memo) {
  const auto& reindex = std::get<graph::Reindex>(node.operation);
  const ValueId input = node.inputs[0];
  const Coordinates input_at = map_through(reindex.source, node.type.shape, at);
  if (!reindex.fill) return load(input, input_at, lanes, memo);

  const TensorType& type = fused_.graph[input].type;
  const Coordinates axes = graph::axis_variables(node.type.shape);
  std::vector<size_t> padded;
  for (size_t axis = 0; axis < type.shape.size(); ++axis) {
    const auto same = std::ranges::find(axes, reindex.source[axis]);
    const bool is_kept =
        same != axes.end() && node.type.shape[static_cast<size_t>(same - axes.begin())] == type.shape[axis];
    if (!is_kept && !kernel::inside(reindex.source[axis], type.shape[axis]).always()) padded.push_back(axis);
  }
  // A padded load may be conditional or go lane by lane, so it shares no values with the rest of the access.
  const Source unpadded{{type}, [&](const Coordinates& inside, int count) {
                          Memo own;
                          return load(input, inside, count, own);
                        }};
  return load_padded(b_, unpadded, input_at, lanes, padded, *reindex.fill);
}

FusedAccess::Memo FusedAccess::load_for_epilogue(const Group& group, Coordinates at, int lanes) {
  Memo memo;
  for (ValueId member : group.epilogue) {
    const Node& node = fused_.graph[member];
    if (const auto* reindex = node.as<graph::Reindex>(); reindex != nullptr && reindex->destination) {
      at = map_through(*reindex->destination, fused_.graph[node.inputs[0]].type.shape, at);
      continue;
    }
    for (ValueId input : node.inputs) {
      if (!is_member(group, input) && !taken_sums_.contains(member))
        load(input, operand_at(fused_, node, input, at), lanes, memo);
    }
  }
  return memo;
}

FusedAccess::Computed FusedAccess::apply_epilogue(const Group& group, Coordinates at, Value value,
                                                  Memo memo) {
  memo.push_back({group.anchor, at, value});
  for (ValueId member : group.epilogue) {
    const Node& node = fused_.graph[member];
    if (const auto* reindex = node.as<graph::Reindex>(); reindex != nullptr && reindex->destination) {
      at = map_through(*reindex->destination, fused_.graph[node.inputs[0]].type.shape, at);
    } else if (!taken_sums_.contains(member)) {
      value = compute_map(node, at, value.type.lanes, memo);
    }
    memo.push_back({member, at, value});
  }
  return memo.back();
}

void FusedAccess::store(const Coordinates& at, Value value, Memo memo) {
  const Computed last = apply_epilogue(group_, at, value, std::move(memo));
  const Buffer result = buffer_of(last.value);
  store_vector(b_, result, offset_in(fused_, last.value, last.at),
               b_.cast_quickly(last.result, result.dtype));
}

}  // namespace strop::generate
