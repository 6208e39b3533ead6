#pragma once

#include <algorithm>
#include <functional>
#include <utility>

#include "generate/cpu/loops.hpp"

namespace strop::generate::cpu {

/// Bytes are widened sooner or later, so they get no more lanes than floats do.
inline int lanes_for(DType dtype, const Target& target) {
  return target.vector_bytes / static_cast<int>(std::max<int64_t>(size_of(dtype), 4));
}

/// `task_count`, and at most `limit`, for work that the run may find to be far below its bound.
inline Index tasks_for(const Index& cycles, const Index& limit) {
  constexpr int64_t shortest_task = 2000;
  const int64_t most = task_count(static_cast<double>(planned(cycles)), planned(limit));
  return min(limit, cycles.is_constant() ? most : clamp(cycles / shortest_task, 1, most));
}

using VectorBody = std::function<void(const Coordinates& at, int lanes)>;

/// The elements of a shape as lines along its innermost axis, shared between tasks.
class Sweep {
 public:
  Sweep(Shape shape, graph::AxisOrder order, int lanes)
      : shape_(std::move(shape)), outer_(std::move(order)), lanes_(lanes) {
    if (!shape_.empty()) axis_ = graph::innermost_axis(shape_, outer_);
    std::erase(outer_, axis_);
  }

  /// Lines are cut only where they are too few to go round.
  [[nodiscard]] Shape grid(double cycles) const {
    const int64_t tasks = task_count(cycles, planned(lines() * vectors()));
    const int64_t across = std::min(tasks, planned(lines()));
    return {min(lines(), across), min(vectors(), tasks / across)};
  }

  void run(Builder& b, const Shape& grid, const Coordinates& point, const VectorBody& body) const {
    const Range own = share(lines(), grid[0], point[0]);
    b.loop(own.begin, own.end, [&](const Index& line) {
      Coordinates at(shape_.size());
      set_along(at, outer_, unflatten(line, outer_shape()));
      for_pieces(b, length(), lanes_, share(vectors(), grid[1], point[1]),
                 [&](const Index& start, int lanes) {
                   if (!at.empty()) at[axis_] = start + lane(lanes);
                   body(at, lanes);
                 });
    });
  }

 private:
  [[nodiscard]] Shape outer_shape() const { return extents_along(shape_, outer_); }
  [[nodiscard]] Index lines() const { return element_count(outer_shape()); }
  [[nodiscard]] Index length() const { return shape_.empty() ? 1 : shape_[axis_]; }
  [[nodiscard]] Index vectors() const { return ceil_divide(length(), lanes_); }

  Shape shape_;
  graph::AxisOrder outer_;
  size_t axis_ = 0;
  int lanes_;
};

}  // namespace strop::generate::cpu
