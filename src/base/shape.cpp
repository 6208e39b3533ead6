#include "base/shape.hpp"

#include <algorithm>
#include <numeric>

#include "base/arithmetic.hpp"

namespace strop {

Index element_count(const Shape& shape) { return Index::apply(Index::Kind::product, shape); }

int64_t element_count(const Extents& extents) {
  return std::accumulate(extents.begin(), extents.end(), int64_t{1}, checked_multiply);
}

int64_t largest_byte_count(const TensorType& type) {
  int64_t bytes = size_of(type.dtype);
  for (const Index& extent : type.shape)
    bytes = checked_multiply(bytes, std::max<int64_t>(extent.bounds().max, 0));
  return bytes;
}

bool is_static(const Shape& shape) { return std::ranges::all_of(shape, &Index::is_constant); }

Extents to_extents(const Shape& shape) {
  Extents extents(shape.size());
  std::ranges::transform(shape, extents.begin(), &Index::value);
  return extents;
}

Shape to_shape(const Extents& extents) { return {extents.begin(), extents.end()}; }

Index flatten(const Coordinates& coordinates, const Shape& shape) {
  ensure(coordinates.size() == shape.size(), "coordinates and shape differ in rank");
  Index position = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) position = position * shape[axis] + coordinates[axis];
  return position;
}

Coordinates unflatten(const Index& position, const Shape& shape) {
  Coordinates coordinates(shape.size());
  // The outermost axis that varies needs no remainder, because the position lies inside the shape.
  const auto outermost = static_cast<size_t>(
      std::ranges::find_if(shape, [](const Index& extent) { return extent != 1; }) - shape.begin());
  Index rest = position;
  for (size_t axis = shape.size(); axis-- > outermost;) {
    coordinates[axis] = axis == outermost ? rest : rest % shape[axis];
    rest = rest / shape[axis];
  }
  return coordinates;
}

std::string to_string(const Shape& shape) { return shape.empty() ? "scalar" : join(shape, "x"); }
std::string to_string(const TensorType& type) { return format("{}[{}]", type.dtype, join(type.shape, ", ")); }

}  // namespace strop
