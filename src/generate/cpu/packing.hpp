#pragma once

#include <cstring>
#include <span>
#include <vector>

#include "generate/callbacks.hpp"

namespace strop::generate::cpu {

/// Part of a constant, read where it lies as a matrix of depth by columns.
struct ConstantMatrix {
  Bytes bytes;
  std::vector<int64_t> row_offsets;  ///< in elements
  int64_t column_stride = 0;
  int64_t columns = 0;

  [[nodiscard]] int64_t depth() const { return std::ssize(row_offsets); }

  [[nodiscard]] float at(int64_t row, int64_t column) const {
    float element = 0;  // copied, because a weight in a model file need not be aligned
    const int64_t offset = row_offsets[static_cast<size_t>(row)] + column * column_stride;
    std::memcpy(&element, bytes.data() + offset * int64_t{sizeof(float)}, sizeof(float));
    return element;
  }
};

/// From `origin` in a constant operand. The rows run over `depth_axes`, the last fastest.
ConstantMatrix constant_matrix(const Operand& operand, const Coordinates& origin,
                               std::span<const size_t> depth_axes, size_t column_axis, int64_t columns);

/// The elements that `pack_panels` writes, where the columns are padded to a multiple of `granule`.
int64_t packed_size(const ConstantMatrix& matrix, int granule);

/// Writes panels of `width` columns, one after another, each row by row. The last is only as wide as the
/// remaining columns, rounded up to `granule`.
void pack_panels(const ConstantMatrix& matrix, int width, int granule, std::span<float> packed);

}  // namespace strop::generate::cpu
