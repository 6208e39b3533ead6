#pragma once

#include <compare>
#include <optional>
#include <vector>

#include "graph/graph.hpp"

namespace strop::import {

/// One element of a tensor, by its row-major position.
struct Place {
  graph::ValueId value = 0;
  int64_t position = 0;
  auto operator<=>(const Place&) const = default;
};

/// What is known of an element while compiling. A boolean is 0 or 1.
struct Number {
  Index value;
  /// A float is the one nearest to `value / denominator`. That is exact for a constant power of two.
  Index denominator = 1;
  /// Where there is one, the element is `value` more than the integer there, which only the run knows.
  std::optional<Place> base;

  [[nodiscard]] bool is_whole() const { return !base && denominator == 1; }
  [[nodiscard]] bool is_rounded() const;
};
using MaybeNumber = std::optional<Number>;

MaybeNumber number_of(double value, DType dtype);
/// Nothing unless the result is the run's for every value of the symbols.
MaybeNumber evaluate(const graph::Scalar& scalar, const std::vector<MaybeNumber>& operands);

}  // namespace strop::import
