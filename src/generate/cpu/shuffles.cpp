#include "generate/cpu/shuffles.hpp"

#include <algorithm>
#include <bit>
#include <functional>
#include <utility>

namespace strop::generate::cpu {
namespace {

// LLVM makes one shuffle of two vectors from a selection by such a constant.
Value lanes_where(Builder& b, int lanes, const std::function<bool(int lane)>& holds) {
  std::vector<Value> bits;
  for (int i = 0; i < lanes; ++i) bits.push_back(b.literal({DType::boolean, 1}, holds(i) ? 1 : 0));
  return b.pack(bits);
}

// The fewest vectors that hold the elements at `places`, and none before the first or after the last.
std::vector<Interval> covering_vectors(std::vector<int64_t> places) {
  std::ranges::sort(places);
  const auto span = static_cast<size_t>(places.back() - places.front() + 1);
  const auto widest = static_cast<int64_t>(std::bit_floor(std::min(span, places.size())));
  std::vector<Interval> vectors;
  for (auto first = places.begin(); first != places.end();) {
    const auto end = std::lower_bound(first, places.end(), *first + widest);
    const auto width = static_cast<int64_t>(std::bit_ceil(static_cast<size_t>(end[-1] - *first + 1)));
    const int64_t start = std::min(*first, places.back() + 1 - width);
    vectors.push_back({start, start + width - 1});
    first = end;
  }
  return vectors;
}

}  // namespace

Value stretched_to(Builder& b, Value value, int lanes) {
  std::vector<int> picks;
  for (int i = 0; i < lanes; ++i) picks.push_back(std::min(i, value.type.lanes - 1));
  return b.shuffle(value, std::move(picks));
}

Value padded_to(Builder& b, Value value, int lanes, double padding) {
  const Value is_real = lanes_where(b, lanes, [&](int i) { return i < value.type.lanes; });
  return b.apply(ScalarOp::select,
                 {is_real, stretched_to(b, value, lanes), b.literal({value.type.dtype, lanes}, padding)});
}

void swap_blocks(Builder& b, Value& low, Value& high, int distance) {
  std::vector<int> partners;
  std::vector<float> sides;
  for (int i = 0; i < low.type.lanes; ++i) {
    partners.push_back(i ^ distance);
    sides.push_back(static_cast<float>(i & distance));
  }
  // A table is defined only once, however many pairs are swapped.
  const Value is_upper = b.cast(b.table(sides), DType::boolean);
  const Value from_low = b.shuffle(low, partners);
  low = b.apply(ScalarOp::select, {is_upper, b.shuffle(high, partners), low});
  high = b.apply(ScalarOp::select, {is_upper, high, from_low});
}

// Each round swaps the blocks at one scale.
void transpose(Builder& b, std::vector<Value>& square) {
  const size_t lanes = square.size();
  for (size_t distance = 1; distance < lanes; distance *= 2) {
    for (size_t i = 0; i < lanes; ++i) {
      if ((i & distance) == 0) swap_blocks(b, square[i], square[i + distance], static_cast<int>(distance));
    }
  }
}

// Each round folds two vectors into one, so a total takes about four instructions.
std::vector<Value> sum_lanes_of_each(Builder& b, std::vector<Value> parts) {
  const int lanes = parts[0].type.lanes;
  const auto count = static_cast<int>(parts.size());
  for (int distance = 1; distance < lanes; distance *= 2) {
    std::vector<int> partners;
    for (int i = 0; i < lanes; ++i) partners.push_back(i ^ distance);
    const Value is_upper = lanes_where(b, lanes, [&](int i) { return (i & distance) != 0; });
    std::vector<Value> folded;
    for (size_t i = 0; i < parts.size(); i += 2) {
      Value kept = parts[i];
      Value moved = parts[i];
      if (i + 1 < parts.size()) {
        kept = b.apply(ScalarOp::select, {is_upper, parts[i + 1], parts[i]});
        moved = b.apply(ScalarOp::select, {is_upper, parts[i], parts[i + 1]});
      }
      folded.push_back(b.add(kept, b.shuffle(moved, partners)));
    }
    parts = std::move(folded);
  }
  parts.back() = b.part(parts.back(), 0, (count - 1) % lanes + 1);
  return parts;
}

std::optional<Value> load_nearby(Builder& b, Buffer buffer, const Index& offset, int lanes) {
  if (buffer.dtype != DType::f32) return std::nullopt;
  const Index origin = substitute(offset, {lane(lanes)}, {0});
  std::vector<int64_t> places;
  for (int which = 0; which < lanes; ++which) {
    const Index place = substitute(offset, {lane(lanes)}, {which}) - origin;
    if (!place.is_constant()) return std::nullopt;
    places.push_back(place.value());
  }
  const std::vector<Interval> vectors = covering_vectors(places);
  if (2 * vectors.size() > places.size()) return std::nullopt;

  std::optional<Value> result;
  for (const Interval& vector : vectors) {
    std::vector<int> picks;
    for (const int64_t place : places)
      picks.push_back(static_cast<int>(std::clamp(place, vector.min, vector.max) - vector.min));
    const auto width = static_cast<int>(vector.max - vector.min + 1);
    const Value picked = b.shuffle(b.load(buffer, origin + vector.min, width), picks);
    const auto is_reached = [&](int i) { return places[static_cast<size_t>(i)] >= vector.min; };
    result =
        result ? b.apply(ScalarOp::select, {lanes_where(b, lanes, is_reached), picked, *result}) : picked;
  }
  return result;
}

bool is_worth_transposing(const Operand& source, const graph::AxisOrder& order, int lanes) {
  const Shape& shape = source.type.shape;
  if (!source.crossing_axis || source.type.dtype != DType::f32 || lanes == 1) return false;
  const size_t innermost = graph::innermost_axis(shape, order);
  return *source.crossing_axis != innermost &&
         2 * std::min(planned(shape[innermost]), planned(shape[*source.crossing_axis])) >= lanes;
}

// A square passes through the scratch, so that what is fused into the load is built only once for it.
void copy_transposing(Builder& b, const Source& source, const graph::AxisOrder& order, int lanes,
                      const Index& parts, const Index& part, const Sink& sink) {
  const Shape& shape = source.type.shape;
  const size_t read = *source.crossing_axis;
  const size_t written = graph::innermost_axis(shape, order);
  const Buffer staged = b.scratch(DType::f32, int64_t{lanes} * lanes);

  const auto square = [&](const Coordinates& corner, int across, int along) {
    b.loop(along, [&](const Index& row) {
      Coordinates at = corner;
      at[read] += lane(across);
      at[written] += row;
      const Value loaded = source.load(at, across);
      b.store(staged, row * lanes, across == lanes ? loaded : stretched_to(b, loaded, lanes));
    });
    std::vector<Value> rows;
    for (int row = 0; row < lanes; ++row)
      rows.push_back(row < along ? b.load(staged, int64_t{row} * lanes, lanes) : rows.front());
    transpose(b, rows);
    for (int row = 0; row < across; ++row) {
      Coordinates at = corner;
      at[read] += row;
      at[written] += lane(along);
      sink(at, b.part(rows[static_cast<size_t>(row)], 0, along));
    }
  };

  // A task goes through its pixels for one vector of channels after another, so that it has only that many
  // planes open at a time.
  constexpr int64_t squares_enough = 8;
  graph::AxisOrder outer = order;
  std::erase_if(outer, [&](size_t axis) { return axis == read || axis == written; });
  Shape squares = extents_along(shape, outer);
  size_t channels = std::min(read, written);
  size_t line = std::max(read, written);
  if (planned(element_count(squares) * ceil_divide(shape[line], lanes)) < squares_enough)
    std::swap(channels, line);
  squares.push_back(ceil_divide(shape[line], lanes));
  const Range own = share(element_count(squares), parts, part);
  Coordinates corner(shape.size());
  for_pieces(b, shape[channels], lanes, [&](const Index& channel, int deep) {
    corner[channels] = channel;
    b.loop(own.begin, own.end, [&](const Index& position) {
      const Coordinates point = point_at(position, squares);
      set_along(corner, outer, point);
      for_pieces(b, shape[line], lanes, {point.back(), point.back() + 1}, [&](const Index& start, int wide) {
        corner[line] = start;
        square(corner, line == read ? wide : deep, line == read ? deep : wide);
      });
    });
  });
}

}  // namespace strop::generate::cpu
