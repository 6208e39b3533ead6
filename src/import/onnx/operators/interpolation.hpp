#pragma once

#include <optional>
#include <vector>

#include "import/onnx/node.hpp"

// What resizing and sampling share.
namespace strop::import::onnx {

/// The floating-point type in which elements are weighted and added.
inline DType interpolated_as(DType dtype) {
  return dtype == DType::f32 || size_of(dtype) < 4 ? DType::f32 : DType::f64;
}

/// The weight of an element at a distance, which is not negative.
inline Scalar linear_weight(const Scalar& distance) {
  return max(-distance + 1, graph::literal(0, distance.dtype));
}

/// The same for Keys' cubic, whose slope at a distance of 1 is `slope`.
inline Scalar cubic_weight(const Scalar& distance, double slope) {
  const Scalar d = min(distance, graph::literal(2, distance.dtype));
  return select(less(d, graph::literal(1, d.dtype)), (d * (slope + 2) - (slope + 3)) * d * d + 1,
                (d - 1) * (d - 2) * (d - 2) * slope);
}

inline Scalar floor_of(const Scalar& x) { return graph::apply(ScalarOp::floor, {x}); }
inline Scalar ceiling_of(const Scalar& x) { return -floor_of(-x); }

/// A whole number as the nearest i64 from 0 to `last`. NaN gives 0.
inline Scalar position_up_to(const Scalar& x, const Index& last) {
  return min(max(graph::cast(x, DType::i64), graph::literal(0, DType::i64)),
             graph::size_value(last, DType::i64));
}

/// Both have a first axis of taps, and their other axes broadcast to the result.
struct Taps {
  ValueId positions;
  std::optional<ValueId> weights;
};

/// Puts a zero before and after each of the last `rank` axes. A position outside the image reads that, since
/// a weight of 0 would not silence an infinity.
ValueId with_margin(Node& node, ValueId data, size_t rank);

/// `axes` index the last axes of the data, and `images`, if given, its first. Otherwise the result and the
/// data have the same coordinates before those last axes.
ValueId combine_taps(Node& node, ValueId data, const std::vector<Taps>& axes, const Shape& shape,
                     graph::Reduction reduction, std::optional<ValueId> images = {});

}  // namespace strop::import::onnx
