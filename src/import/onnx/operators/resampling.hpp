#pragma once

#include <variant>
#include <vector>

#include "import/onnx/node.hpp"

// Resizing, once its attributes and sizes have been read.
namespace strop::import::onnx::resampling {

enum class Filter : uint8_t { nearest, linear, cubic };
enum class Mapping : uint8_t { half_pixel, symmetric, pytorch, corners, asymmetric, tensorflow, crop };
enum class Rounding : uint8_t { half_down, half_up, down, up, by_direction };

// The defaults are the meaning before opset 11, which rounds down where it enlarges and up where it shrinks.
struct Method {
  Filter filter = Filter::nearest;
  Mapping mapping = Mapping::asymmetric;
  Rounding rounding = Rounding::by_direction;
  double cubic_slope = 0;
  bool excludes_outside = false;
  bool antialiases = false;
  double outside = 0;
};

struct Ratio {
  Index over = 1;
  Index under = 1;
};

struct Axis {
  size_t position = 0;
  Index from;
  Index to;
  std::variant<Ratio, ValueId> scale;  // the value is an f32 scalar
  Values crop;                         // where the region starts and ends
};

/// The node's first input, resized along `axes`.
ValueId resized(Node& node, std::vector<Axis> axes, const Method& method);

}  // namespace strop::import::onnx::resampling
