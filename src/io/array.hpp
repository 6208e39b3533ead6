#pragma once

#include <string>
#include <vector>

#include "base/bytes.hpp"
#include "base/shape.hpp"

namespace strop::io {

/// Dense, row-major, aligned, and in this machine's byte order.
struct Array {
  DType dtype = DType::f32;
  Extents extents;
  Bytes bytes;
};

struct NamedArray {
  std::string name;  ///< empty where the file gives none
  Array array;
};

/// The bytes of such an array. Refuses extents that are negative or too large, naming `file`.
size_t byte_count(DType dtype, const Extents& extents, const std::string& file);

/// Every element, in order. Integers beyond 2^53 are rounded.
std::vector<double> to_doubles(const Array& array);

}  // namespace strop::io
