#pragma once

#include <string>
#include <vector>

#include "base/dtype.hpp"
#include "base/index.hpp"

namespace strop {

using Shape = std::vector<Index>;
using Coordinates = std::vector<Index>;
/// A shape whose dimensions are all known.
using Extents = std::vector<int64_t>;

struct TensorType {
  DType dtype = DType::f32;
  Shape shape;
  bool operator==(const TensorType&) const = default;
};

Index element_count(const Shape& shape);
int64_t element_count(const Extents& extents);
/// The size at the upper bound of every symbol.
int64_t largest_byte_count(const TensorType& type);

bool is_static(const Shape& shape);
/// The numbers of a static shape.
Extents to_extents(const Shape& shape);
Shape to_shape(const Extents& extents);

/// Row-major position of `coordinates` in `shape`, and the reverse for a position inside the shape.
Index flatten(const Coordinates& coordinates, const Shape& shape);
Coordinates unflatten(const Index& position, const Shape& shape);

/// `1x3x224x224`, or `scalar`.
std::string to_string(const Shape& shape);
/// `f32[1, 3, 224, 224]`
std::string to_string(const TensorType& type);

}  // namespace strop
