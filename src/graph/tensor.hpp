#pragma once

#include <span>

#include "base/bytes.hpp"
#include "base/shape.hpp"

namespace strop::graph {

/// Dense row-major elements. Copies share the memory.
struct Tensor {
  DType dtype = DType::f32;
  Extents extents;
  /// A weight read in place from a model file is not aligned: `aligned()` or `std::memcpy` reads it.
  Bytes bytes;

  static Tensor zeros(DType dtype, Extents extents) {
    const int64_t size = largest_byte_count({dtype, to_shape(extents)});
    return {dtype, std::move(extents), Bytes::allocate(static_cast<size_t>(size))};
  }

  [[nodiscard]] bool is_aligned() const {
    return reinterpret_cast<uintptr_t>(bytes.data()) % static_cast<uintptr_t>(size_of(dtype)) == 0;
  }
  /// This tensor, or a copy where its elements are not aligned.
  [[nodiscard]] Tensor aligned() const {
    return is_aligned() ? *this : Tensor{dtype, extents, Bytes::copy_of(bytes.span())};
  }

  template <class T>
  [[nodiscard]] std::span<const T> elements() const {
    return writable<T>();
  }
  /// For whoever fills a tensor that came from `zeros`.
  template <class T>
  [[nodiscard]] std::span<T> writable() const {
    ensure(static_cast<int64_t>(sizeof(T)) == size_of(dtype) && is_aligned(),
           "a tensor is read as the wrong type");
    return {reinterpret_cast<T*>(bytes.writable()), bytes.size() / sizeof(T)};
  }
};

}  // namespace strop::graph
