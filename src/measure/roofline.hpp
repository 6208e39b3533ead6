#pragma once

#include <string>

#include "measure/ceilings.hpp"

namespace strop::measure {

/// A `Workload` at a run's sizes.
struct Counts {
  double flops = 0;
  bool uses_matrix_units = false;
  double weight_bytes = 0;
  double read_bytes = 0;
  double written_bytes = 0;
  bool multiplies_integers = false;

  [[nodiscard]] double bytes() const { return weight_bytes + read_bytes + written_bytes; }
};

enum class Bound : uint8_t { arithmetic, memory, launch };
std::string to_string(Bound bound);

/// The least time that a kernel's work could take, and what sets it.
struct Floor {
  Bound bound = Bound::arithmetic;
  double seconds = 0;
  std::string level;  ///< of the memory that its slowest bytes come from
};

/// Where a kernel's weights are when it begins.
struct WeightHome {
  double all_bytes = 0;      ///< that a run reads between two of its readings of them
  double fetched_bytes = 0;  ///< that the kernel before may have brought near
  double early_bytes = 0;    ///< that several earlier kernels have fetched
};

/// It is never bound by its launch. Tensors are taken to lie in the nearest level that holds them all.
Floor floor_of(const Counts& counts, const WeightHome& weights, const Ceilings& ceilings);

}  // namespace strop::measure
