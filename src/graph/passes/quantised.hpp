#pragma once

#include <optional>

#include "base/quantisation.hpp"
#include "graph/graph.hpp"

// The maps at the two ends of a quantised layer. Between layers a tensor is 8-bit *codes*.
namespace strop::graph {

/// A map that gives `cast(codes, i32) - zero point`, as an i32 or cast to f32.
struct Centring {
  ValueId codes = 0;  ///< of the map's shape
  /// The zero points, which broadcast, unless they are all `known_zero`.
  std::optional<ValueId> zero;
  int64_t known_zero = 0;
};

std::optional<Centring> centring_of(const Graph& graph, const Node& node);

/// A value that is a centring, or only moves the elements of one.
struct CentredOperand : Centring {
  Coordinates at;  ///< in the centring, over `axis_variables` of the value's shape
};

std::optional<CentredOperand> centred_operand(const Graph& graph, ValueId value);

/// A map that gives the code `clamp(round(steps) + zero point, allowed)`. A NaN gives the code 0.
struct Requantisation {
  const Scalar* steps = nullptr;  ///< f32, in the map's body
  const Scalar* zero = nullptr;   ///< a code in the map's body, unless it is `known_zero`
  int64_t known_zero = 0;
  Interval allowed;
  bool may_be_nan = true;
};

std::optional<Requantisation> requantisation_of(const Graph& graph, const Node& node);

inline bool is_code(DType dtype) { return dtype == DType::i8 || dtype == DType::u8; }

/// The least and the greatest element of a tensor of i8, u8 or i32 that is not empty.
Interval range_of(const Tensor& integers);
/// Of a centring's elements. It reads those of its operands that are constant.
Interval range_of(const Graph& graph, const Centring& centring);

/// For processors: a convolution with fewer than four channels in each group has no use for dot products. It
/// sums its whole numbers in f32 instead, wherever its weights show that every sum is exact. It leaves dead
/// values.
Graph sum_small_groups_in_floats(const Graph& graph);

}  // namespace strop::graph
