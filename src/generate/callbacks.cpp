#include "generate/callbacks.hpp"

#include <algorithm>
#include <cmath>

#include "base/half.hpp"
#include "base/overloaded.hpp"
#include "generate/activations.hpp"
#include "generate/cpu/shuffles.hpp"
#include "graph/failures.hpp"

namespace strop::generate {
namespace {

Index in_lane(const Index& index, int lanes, int which) { return substitute(index, {lane(lanes)}, {which}); }

bool is_contiguous(const Index& offset, int lanes) { return !depends_on(offset - lane(lanes), lane(lanes)); }

bool may_divide_by_zero(const graph::Scalar::Apply& apply) {
  if (apply.op != ScalarOp::divide && apply.op != ScalarOp::remainder) return false;
  const graph::Scalar& divisor = apply.operands[1];
  const auto* literal = std::get_if<graph::Scalar::Literal>(&divisor.form);
  return !is_float(divisor.dtype) && (literal == nullptr || std::abs(literal->value) < 1);
}

void nest(Builder& b, const Shape& shape, Coordinates at,
          const std::function<void(const Coordinates&)>& body) {
  if (at.size() == shape.size()) {
    body(at);
    return;
  }
  b.loop(shape[at.size()], [&](const Index& coordinate) {
    at.push_back(coordinate);
    nest(b, shape, at, body);
  });
}

// Nothing but the load is conditional. A branch that also unpacked or widened the halves would wait for them
// before the next load could begin.
Value load_halves_if(Builder& b, const kernel::Condition& exists, const Source& source, const Coordinates& at,
                     int lanes, double fill) {
  const int per_word = lanes % 2 == 0 ? 2 : 1;
  const kernel::Type word{DType::u32};
  std::vector<kernel::Register> words;
  while (std::ssize(words) < lanes / per_word)
    words.push_back(b.declare(b.literal(word, narrow_f16(static_cast<float>(fill)) * double{0x10001})));
  b.when(exists, [&] {
    const Value halves = load_vector(b, source.buffer(), source.offset_at(at), lanes);
    const Value bits = b.cast(b.reinterpret(halves, DType::u16), DType::u32);
    for (int first = 0; const kernel::Register each : words) {
      const Value low = b.part(bits, first, 1);
      b.assign(each, per_word == 1
                         ? low
                         : b.apply(ScalarOp::bit_or, {low, b.shift_left(b.part(bits, first + 1, 1), 16)}));
      first += per_word;
    }
  });
  std::vector<Value> halves;
  for (const kernel::Register each : words) {
    halves.push_back(b.read(each));
    if (per_word == 2) halves.push_back(b.apply(ScalarOp::shift_right, {halves.back(), b.literal(word, 16)}));
  }
  return b.cast_quickly(b.reinterpret(b.cast(b.pack(halves), DType::u16), DType::f16), DType::f32);
}

}  // namespace

Coordinates point_at(const Index& position, const Shape& shape) {
  Coordinates point = unflatten(position, shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) point[axis] = min(point[axis], planned(shape[axis]) - 1);
  return point;
}

Coordinates spread_over_tasks(Builder& b, const Shape& grid) {
  return point_at(b.tasks(element_count(grid)), grid);
}

Shape extents_along(const Shape& shape, std::span<const size_t> axes) {
  Shape extents;
  for (const size_t axis : axes) extents.push_back(shape[axis]);
  return extents;
}

void set_along(Coordinates& at, std::span<const size_t> axes, const Coordinates& point) {
  for (size_t i = 0; i < axes.size(); ++i) at[axes[i]] = point[i];
}

Index Operand::offset_at(const Coordinates& at) const {
  if (!stored) bug("a computed operand is asked where it lies");
  return graph::map_through({stored->offset}, type.shape, at)[0];
}

void loop_nest(Builder& b, const Shape& shape, const std::function<void(const Coordinates&)>& body) {
  nest(b, shape, {}, body);
}

Failing failing_as(Builder& b, const std::vector<std::string>& sources) {
  return [&b, &sources](const Failure& failure, std::vector<Value> numbers) {
    b.fail(graph::blame(sources, failure), std::move(numbers));
  };
}

Index lane(int lanes) { return Index::variable("lane", {0, lanes - 1}); }

Coordinates broadcast_to(const Shape& shape, Coordinates at) {
  for (size_t axis = 0; axis < at.size(); ++axis) {
    if (shape[axis] == 1) at[axis] = 0;
  }
  return at;
}

Value lane_by_lane(Builder& b, const Coordinates& at, int lanes,
                   const std::function<Value(const Coordinates&)>& element) {
  std::vector<Value> scalars;
  for (int which = 0; which < lanes; ++which) {
    Coordinates one = at;
    for (Index& coordinate : one) coordinate = in_lane(coordinate, lanes, which);
    scalars.push_back(element(one));
  }
  return b.pack(std::move(scalars));
}

Value index_vector(Builder& b, const Index& index, int lanes) {
  const Index first = in_lane(index, lanes, 0);
  const auto each_lane = [&](const Index& of) {
    return lane_by_lane(b, {of}, lanes,
                        [&](const Coordinates& one) { return b.index_value(DType::i64, one[0]); });
  };
  if (leaves(index - first).size() > 1) return each_lane(index);
  const Value start = b.splat(b.index_value(DType::i64, first), lanes);
  return index == first ? start : b.add(start, each_lane(index - first));
}

Value evaluate(Builder& b, const graph::Scalar& scalar, const std::vector<Value>& operands, int lanes,
               const Failing& fail) {
  const auto part = [&](const graph::Scalar& of) { return evaluate(b, of, operands, lanes, fail); };
  if (const std::optional<Value> whole = whole_activation(b, scalar, part)) return *whole;
  const Overloaded compute{
      [&](const graph::Scalar::Operand& operand) {
        return operands.at(static_cast<size_t>(operand.position));
      },
      [&](const graph::Scalar::Literal& literal) { return b.literal({scalar.dtype, lanes}, literal.value); },
      [&](const graph::Scalar::Size& size) {
        return b.splat(b.index_value(scalar.dtype, size.value), lanes);
      },
      [&](const graph::Scalar::Apply& apply) {
        std::vector<Value> values;
        values.reserve(apply.operands.size());
        for (const graph::Scalar& operand : apply.operands) values.push_back(part(operand));
        if (may_divide_by_zero(apply)) {
          const Value is_zero = b.apply(ScalarOp::equal, {values[1], b.literal(values[1].type, 0)});
          b.when(b.any(is_zero), [&] { fail(graph::division_by_zero(), {}); });
        }
        if (apply.op == ScalarOp::reinterpret) return b.reinterpret(values[0], scalar.dtype);
        return apply.op == ScalarOp::cast ? b.cast(values[0], scalar.dtype) : b.apply(apply.op, values);
      }};
  return std::visit(compute, scalar.form);
}

Value load_vector(Builder& b, Buffer buffer, const Index& offset, int lanes) {
  if (is_contiguous(offset, lanes)) return b.load(buffer, offset - lane(lanes), lanes);
  if (!depends_on(offset, lane(lanes))) return b.splat(b.load(buffer, offset, 1), lanes);
  if (!b.is_for_gpu()) {
    if (const std::optional<Value> picked = cpu::load_nearby(b, buffer, offset, lanes)) return *picked;
  }
  return lane_by_lane(b, {offset}, lanes, [&](const Coordinates& one) { return b.load(buffer, one[0], 1); });
}

void store_vector(Builder& b, Buffer buffer, const Index& offset, Value value) {
  const int lanes = value.type.lanes;
  if (is_contiguous(offset, lanes)) {
    b.store(buffer, offset - lane(lanes), value);
    return;
  }
  for (int which = 0; which < lanes; ++which)
    b.store(buffer, in_lane(offset, lanes, which), b.part(value, which, 1));
}

Value load_padded(Builder& b, const Source& source, const Coordinates& at, int lanes,
                  std::span<const size_t> axes, double fill) {
  const Shape& shape = source.type.shape;
  kernel::Condition is_inside;
  Coordinates nearest = at;
  bool may_be_empty = false;
  for (size_t axis : axes) {
    is_inside = is_inside && kernel::inside(at[axis], shape[axis]);
    nearest[axis] = clamp(at[axis], 0, shape[axis] - 1);
    may_be_empty = may_be_empty || shape[axis].bounds().min < 1;
  }
  if (is_inside.always()) return source.load(at, lanes);

  const Value padding = b.literal({source.type.dtype, lanes}, fill);
  if (is_inside.never() || largest_byte_count(source.type) == 0) return padding;
  if (std::ranges::any_of(is_inside.non_negative,
                          [&](const Index& side) { return depends_on(side, lane(lanes)); })) {
    return lane_by_lane(b, at, lanes,
                        [&](const Coordinates& one) { return load_padded(b, source, one, 1, axes, fill); });
  }
  if (!may_be_empty && !source.skips_padding)
    return b.choose(is_inside, source.load(nearest, lanes), padding);

  const bool is_halved =
      source.stored && source.stored->dtype == DType::f16 && source.type.dtype == DType::f32;
  if (source.skips_padding && is_halved && (fill == 0 || std::isinf(fill)))
    return load_halves_if(b, is_inside, source, at, lanes, fill);
  const kernel::Register result = b.declare(padding);
  b.when(is_inside, [&] { b.assign(result, source.load(at, lanes)); });
  return b.read(result);
}

Index looked_up(Builder& b, Value index, const Shape& shape, size_t axis, const Failing& fail) {
  const Value size = b.index_value(DType::i64, shape[axis]);
  const Value is_negative = b.apply(ScalarOp::less, {index, b.literal(index.type, 0)});
  const Value wrapped = b.apply(ScalarOp::select, {is_negative, b.add(index, size), index});
  // As an unsigned number, a negative one is too large.
  const Value inside = b.apply(ScalarOp::less, {b.cast(wrapped, DType::u64), b.cast(size, DType::u64)});
  b.when(kernel::at_most(b.index_of(inside, {0, 1}), 0),
         [&] { fail(graph::index_out_of_range(axis), {index, size}); });
  return b.index_of(b.apply(ScalarOp::select, {inside, wrapped, b.literal(index.type, 0)}),
                    {0, std::max<int64_t>(shape[axis].bounds().max - 1, 0)});
}

void set_size(Builder& b, const Index& symbol, Value size, const Failing& fail) {
  const Index clamped = b.index_of(size, symbol.bounds());
  const Value kept = b.index_value(DType::i64, clamped);
  const Value fits = b.apply(ScalarOp::equal, {kept, size});
  b.when(kernel::at_most(b.index_of(fits, {0, 1}), 0),
         [&] { fail(graph::size_out_of_range(symbol), {size}); });
  b.set_symbol(symbol, kept);
}

}  // namespace strop::generate
