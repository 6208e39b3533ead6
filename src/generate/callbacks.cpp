#include "generate/callbacks.hpp"

#include <algorithm>

namespace strop::generate {
namespace {

Index in_lane(const Index& index, int lanes, int which) { return substitute(index, {lane(lanes)}, {which}); }

bool is_contiguous(const Index& offset, int lanes) { return !depends_on(offset - lane(lanes), lane(lanes)); }

Value lane_by_lane(Builder& b, int lanes, const std::function<Value(int)>& scalar) {
  std::vector<Value> scalars;
  scalars.reserve(static_cast<size_t>(lanes));
  for (int which = 0; which < lanes; ++which) scalars.push_back(scalar(which));
  return b.pack(std::move(scalars));
}

}  // namespace

Index lane(int lanes) { return Index::variable("lane", {0, lanes - 1}); }

Coordinates broadcast_to(const Shape& shape, Coordinates at) {
  for (size_t axis = 0; axis < at.size(); ++axis) {
    if (shape[axis] == 1) at[axis] = 0;
  }
  return at;
}

Value load_vector(Builder& b, Buffer buffer, const Index& offset, int lanes) {
  if (is_contiguous(offset, lanes)) return b.load(buffer, offset - lane(lanes), lanes);
  if (!depends_on(offset, lane(lanes))) return b.splat(b.load(buffer, offset, 1), lanes);
  return lane_by_lane(b, lanes, [&](int which) { return b.load(buffer, in_lane(offset, lanes, which), 1); });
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
    return lane_by_lane(b, lanes, [&](int which) {
      Coordinates one = at;
      for (Index& coordinate : one) coordinate = in_lane(coordinate, lanes, which);
      return load_padded(b, source, one, 1, axes, fill);
    });
  }
  if (!may_be_empty) return b.choose(is_inside, source.load(nearest, lanes), padding);

  const kernel::Register result = b.declare(padding);
  b.when(is_inside, [&] { b.assign(result, source.load(at, lanes)); });
  return b.read(result);
}

}  // namespace strop::generate
