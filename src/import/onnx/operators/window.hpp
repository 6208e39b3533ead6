#pragma once

#include <string_view>

#include "import/onnx/operators/operands.hpp"

// The attributes that place a window over [batch, channels, spatial...], for all the operators that have one.
namespace strop::import::onnx {

struct Geometry {
  graph::Window window;
  Shape input;   ///< spatial axes only
  Shape after;   ///< the padding after the last element
  Shape result;  ///< spatial axes only
};

/// Refuses a value that has no spatial axis.
Shape spatial_shape(Node& node, ValueId value);
inline int64_t span_of(const graph::WindowAxis& axis) { return (axis.size - 1) * axis.dilation + 1; }

/// An attribute of `count` numbers, none below `least`. An absent one is all `least`.
Integers list_attribute(Node& node, std::string_view name, size_t count, int64_t least);
/// Reads strides, dilations, pads and auto_pad.
Geometry geometry_of(Node& node, const Shape& input, const Integers& kernel, bool rounds_up = false);
/// The same for a transposed convolution, which also has output_padding and output_shape.
Geometry transposed_geometry(Node& node, const Shape& input, const Integers& kernel);
/// How many taps of each window count towards its average, as an `Iota`.
ValueId tap_counts(Node& node, const Geometry& geometry, bool counts_padding);
/// The filters' spatial size, which kernel_shape may repeat.
Integers kernel_of(Node& node, ValueId filters);

}  // namespace strop::import::onnx
