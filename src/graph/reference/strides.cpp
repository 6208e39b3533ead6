// Strided addressing, and the copy behind broadcasts, slices and transposes.
#include <cstring>
#include <numeric>

#include "graph/reference/operations.hpp"

namespace strop::graph::reference {
namespace {

struct Axis {
  int64_t extent = 1;
  int64_t from = 0;  ///< stride
  int64_t to = 0;    ///< stride
};

// Drops axes of extent 1, and joins neighbours that the input also holds as one.
std::vector<Axis> fewest_axes(const Extents& extents, const Extents& strides) {
  const Extents dense = strides_of(extents);
  std::vector<Axis> axes;
  for (size_t i = 0; i < extents.size(); ++i) {
    if (extents[i] == 1) continue;
    if (!axes.empty() && axes.back().from == strides[i] * extents[i]) {
      axes.back() = {axes.back().extent * extents[i], strides[i], dense[i]};
    } else {
      axes.push_back({extents[i], strides[i], dense[i]});
    }
  }
  return axes;
}

// Square tiles keep both sides of a transpose in the cache.
template <int64_t size>
void copy_plane(const std::byte* from, std::byte* to, Axis rows, Axis columns) {
  constexpr int64_t tile = 32;
  for (int64_t top = 0; top < rows.extent; top += tile) {
    for (int64_t left = 0; left < columns.extent; left += tile) {
      const int64_t right = std::min(left + tile, columns.extent);
      for (int64_t row = top; row < std::min(top + tile, rows.extent); ++row) {
        for (int64_t column = left; column < right; ++column) {
          std::memcpy(to + (row * rows.to + column) * size,
                      from + (row * rows.from + column * columns.from) * size, size);
        }
      }
    }
  }
}

auto plane_copier(int64_t size) {
  switch (size) {
    case 1: return &copy_plane<1>;
    case 2: return &copy_plane<2>;
    case 4: return &copy_plane<4>;
    case 8: return &copy_plane<8>;
    default: bug("an element has an unknown size");
  }
}

}  // namespace

Extents strides_of(const Extents& extents) {
  Extents strides(extents.size());
  int64_t stride = 1;
  for (size_t axis = extents.size(); axis-- > 0;) {
    strides[axis] = extents[axis] == 1 ? 0 : stride;
    stride *= extents[axis];
  }
  return strides;
}

bool advance(Extents& coordinates, const Extents& extents) {
  for (size_t axis = coordinates.size(); axis-- > 0;) {
    if (++coordinates[axis] < extents[axis]) return true;
    coordinates[axis] = 0;
  }
  return false;
}

int64_t dot(const Extents& coordinates, const Extents& strides) {
  return std::inner_product(coordinates.begin(), coordinates.end(), strides.begin(), int64_t{0});
}

Tensor copy_strided(const Tensor& input, const Extents& extents, int64_t first, const Extents& strides) {
  const int64_t size = size_of(input.dtype);
  std::vector<Axis> axes = fewest_axes(extents, strides);
  if (axes.empty() || (axes.size() == 1 && axes[0].from == 1)) {
    const int64_t length = element_count(extents) * size;
    return {input.dtype, extents,
            input.bytes.slice(static_cast<size_t>(first * size), static_cast<size_t>(length))};
  }

  // The plane is made of the result's innermost axis and the input's.
  if (axes.size() == 1) axes.insert(axes.begin(), Axis{});
  const Axis columns = axes.back();
  axes.pop_back();
  const auto densest =
      std::ranges::min_element(axes, {}, [](const Axis& axis) { return std::abs(axis.from); });
  const Axis rows = *densest;
  axes.erase(densest);

  Extents outer;
  Extents from;
  Extents to;
  for (const Axis& axis : axes) {
    outer.push_back(axis.extent);
    from.push_back(axis.from);
    to.push_back(axis.to);
  }
  Tensor result = Tensor::zeros(input.dtype, extents);
  const auto copy = plane_copier(size);
  Extents at(outer.size());
  for (bool more = true; more; more = advance(at, outer)) {
    copy(input.bytes.data() + (first + dot(at, from)) * size, result.bytes.writable() + dot(at, to) * size,
         rows, columns);
  }
  return result;
}

}  // namespace strop::graph::reference
