#pragma once

#include <numeric>
#include <vector>

#include "graph/graph.hpp"

// The geometry of a window over [batch, channels, spatial...].
namespace strop::generate {

inline constexpr size_t first_spatial_axis = 2;

inline std::vector<size_t> spatial_axes(const graph::Window& window) {
  std::vector<size_t> axes(window.size());
  std::iota(axes.begin(), axes.end(), first_spatial_axis);
  return axes;
}

inline Shape spatial_part(const Shape& shape) { return {shape.begin() + first_spatial_axis, shape.end()}; }

inline Coordinates join_coordinates(Coordinates front, const Coordinates& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

inline Shape taps_of(const graph::Window& window) {
  Shape taps;
  for (const graph::WindowAxis& axis : window) taps.emplace_back(axis.size);
  return taps;
}

inline Index input_position(const graph::WindowAxis& axis, const Index& position, const Index& tap) {
  return position * axis.stride + tap * axis.dilation - axis.padding;
}

/// How many input positions, padding included, lie under `count` consecutive positions of the result.
inline Index reach(const graph::WindowAxis& axis, const Index& count) {
  return (count - 1) * axis.stride + (axis.size - 1) * axis.dilation + 1;
}

/// `reach` in plain numbers, for searches over many tilings.
inline int64_t span_of(const graph::WindowAxis& axis, int64_t results) {
  return (results - 1) * axis.stride + (axis.size - 1) * axis.dilation + 1;
}

/// Whether the window may leave the `input` at some position of the `result`.
inline bool reaches_padding(const graph::Window& window, const Shape& input, const Shape& result) {
  for (size_t axis = first_spatial_axis; const graph::WindowAxis& own : window) {
    if (own.padding != 0 || !always_at_most(reach(own, result[axis]), input[axis])) return true;
    ++axis;
  }
  return false;
}

/// The input element that the result's element `at` meets at `taps`.
inline Coordinates under_window(const graph::Window& window, Coordinates at, const Coordinates& taps) {
  for (size_t i = 0; i < window.size(); ++i) {
    at[first_spatial_axis + i] = input_position(window[i], at[first_spatial_axis + i], taps[i]);
  }
  return at;
}

}  // namespace strop::generate
