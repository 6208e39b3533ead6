#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "graph/elements.hpp"
#include "graph/interpreter.hpp"

// The interpreter's operations. No result is empty: the caller deals with that case.
namespace strop::graph::reference {

/// One node at known sizes.
struct Call {
  const Node& node;
  const std::vector<Tensor>& inputs;
  const Bindings& bindings;
  Extents extents;  ///< of the result
};

Tensor compute(const Iota& iota, const Call& call);
Tensor compute(const Map& map, const Call& call);
Tensor compute(const Reindex& reindex, const Call& call);
Tensor compute(const Concat& concat, const Call& call);
Tensor compute(const Gather& gather, const Call& call);
Tensor compute(const Scatter& scatter, const Call& call);
Tensor compute(const Reduce& reduce, const Call& call);
Tensor compute(const Scan& scan, const Call& call);
Tensor compute(const WindowReduce& pool, const Call& call);
Tensor compute(const MatMul& matmul, const Call& call);
Tensor compute(const Convolution& convolution, const Call& call);
Tensor compute(const Sort& sort, const Call& call);
Tensor compute(const Suppress& suppress, const Call& call);
Tensor compute(const Compact& compact, const Call& call);

int64_t value_of(const Index& index, const Bindings& bindings);
/// An index over `axis_variables` at each point of `extents`, in row-major order.
std::vector<int64_t> evaluate_everywhere(const Index& index, const Extents& extents,
                                         const Bindings& bindings);

/// Row-major strides in elements, but 0 for an axis of extent 1, so that it broadcasts.
Extents strides_of(const Extents& extents);
/// Steps to the next coordinates in row-major order. After the last it returns to the first, and gives false.
bool advance(Extents& coordinates, const Extents& extents);
int64_t dot(const Extents& coordinates, const Extents& strides);

/// result[coordinates] = input's element number `first + coordinates · strides`.
Tensor copy_strided(const Tensor& input, const Extents& extents, int64_t first, const Extents& strides);

inline bool is_less(double a, double b, DType /*dtype*/) { return a < b; }
inline bool is_less(Word a, Word b, DType dtype) {
  return is_signed_integer(dtype) ? static_cast<int64_t>(a) < static_cast<int64_t>(b) : a < b;
}

template <class Wide>
Wide combine(Reduction reduction, Wide a, Wide b, DType dtype) {
  if (reduction == Reduction::sum) return a + b;
  if (reduction == Reduction::product) return a * b;
  if constexpr (std::is_same_v<Wide, double>) {
    if (std::isnan(b)) return b;
  }
  return (reduction == Reduction::min ? is_less(b, a, dtype) : is_less(a, b, dtype)) ? b : a;
}

}  // namespace strop::graph::reference
