#pragma once

#include <functional>
#include <vector>

#include "base/shape.hpp"

namespace strop {

/// A count that follows the symbols. It is a sum of products, since as one `Index` it could overflow.
class Amount {
 public:
  struct Term {
    double scale = 0;
    Shape factors;
    bool operator==(const Term&) const = default;
  };

  Amount() = default;
  /// `scale` times the product of `factors`.
  explicit Amount(double scale, const Shape& factors = {}) { add(scale, factors); }

  void add(double scale, const Shape& factors = {});
  Amount& operator+=(const Amount& other);
  bool operator==(const Amount&) const = default;

  [[nodiscard]] const std::vector<Term>& terms() const { return terms_; }
  /// A negative factor counts as 0.
  [[nodiscard]] double value(const std::function<int64_t(const Index&)>& value_of) const;

 private:
  std::vector<Term> terms_;  ///< no two have the same factors, and no factor is constant
};

/// What a launch does each time that it runs.
struct Workload {
  std::vector<TensorType> operands;  ///< those in memory, weights too, as the graph has them
  std::vector<TensorType> results;
  /// A multiply-add is two, and any other operation on an element is one, an exponential too.
  Amount flops;
  bool uses_matrix_units = false;
  /// These count each byte once, however often the kernel comes back to it.
  Amount weight_bytes;
  Amount read_bytes;  ///< other than weights
  Amount written_bytes;
  bool multiplies_integers = false;  ///< by the device's dot products
  int64_t early_weight_bytes = 0;    ///< of its weights, which earlier launches fetch into the cache

  /// For a launch that does both. It keeps its own shapes.
  Workload& operator+=(const Workload& other);
  bool operator==(const Workload&) const = default;
};

}  // namespace strop
