#include "generate/gpu/attention_operand.hpp"

#include <algorithm>
#include <utility>

#include "base/arithmetic.hpp"
#include "generate/window.hpp"

namespace strop::generate::gpu {

Value load_of_head(const Source& source, const Coordinates& head, const Index& row, const Index& column,
                   int lanes) {
  return source.load(broadcast_to(source.type.shape, join_coordinates(head, {row, column})), lanes);
}

AttentionOperand::AttentionOperand(Builder& b, const Callbacks& io, Role role, const AttentionSizes& sizes,
                                   const AttentionTiling& tiling, Place place)
    : b_(b),
      source_(io.operands[static_cast<size_t>(role)]),
      role_(role),
      place_(std::move(place)),
      lanes_(role == Role::values ? tiling.lanes : tiling.depth_lanes),
      rows_(role == Role::queries ? sizes.queries : sizes.keys),
      vectors_((role == Role::values ? sizes.columns : sizes.depth) / lanes_),
      height_(role == Role::queries ? tiling.block_queries() : tiling.tile_keys()),
      width_(role == Role::values ? tiling.block_vectors() : vectors_) {
  if (!tiling.is_staged) return;
  staged_ = b.shared(DType::f32, height_ * odd_pitch(planned(width_)) * lanes_);
  const int size = tiling.shape.size();
  const auto batch = static_cast<int>(ceil_divide(height_ * planned(width_), size));
  copies_ = Turns{place_.item, size, width_ * height_, batch}.steps(b, 0);
  while (fetched_.size() < copies_.size()) fetched_.push_back(b.declare(b.literal({DType::f32, lanes_}, 0)));
}

void AttentionOperand::fetch(const Index& first, const kernel::Condition& is_wanted) const {
  if (copies_.empty()) return;
  b_.when(is_wanted && kernel::at_most(1, width_), [&] {
    for (const Step& step : copies_) {
      const Coordinates at = row_and_vector(step);
      b_.assign(fetched_[step.slot], load(first + at[0], at[1]));
    }
  });
}

void AttentionOperand::advance(const Index& first) {
  first_ = first;
  for (const Step& step : copies_) {
    const Coordinates at = row_and_vector(step);
    b_.when(step.is_real, [&] {
      b_.store(*staged_, staged_at(at[0], at[1]), padded(first + at[0], b_.read(fetched_[step.slot])));
    });
  }
}

Value AttentionOperand::at(const Index& row, const Index& vector) const {
  return staged_ ? b_.load(*staged_, staged_at(row, vector), lanes_)
                 : padded(first_ + row, load(first_ + row, vector));
}

Value AttentionOperand::load(const Index& row, const Index& vector) const {
  const Index nearest = nearest_within(b_, row, rows_);
  const Index column =
      (role_ == Role::values ? nearest_within(b_, place_.first_vector + vector, vectors_) : vector) * lanes_ +
      lane(lanes_);
  return role_ == Role::keys ? load_of_head(source_, place_.head, column, nearest, lanes_)
                             : load_of_head(source_, place_.head, nearest, column, lanes_);
}

Value AttentionOperand::padded(const Index& row, Value value) const {
  return role_ == Role::values ? b_.choose(kernel::inside(row, rows_), value, b_.literal(value.type, 0))
                               : value;
}

// Neighbouring items read neighbouring addresses.
Coordinates AttentionOperand::row_and_vector(const Step& step) const {
  const bool is_row_major =
      graph::innermost_axis(source_.type.shape, source_.order) + 1 == source_.order.size();
  if (is_row_major != (role_ == Role::keys)) return point_at(step.position, {height_, width_});
  Coordinates at = point_at(step.position, {width_, height_});
  std::ranges::reverse(at);
  return at;
}

Index AttentionOperand::staged_at(const Index& row, const Index& vector) const {
  return (row * odd_pitch(planned(width_)) + vector) * lanes_;
}

}  // namespace strop::generate::gpu
