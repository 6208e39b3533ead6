// A fully connected layer at batch 1 only waits for its weights, while the layers before it leave memory
// idle. So they fetch those weights, which it then finds in the third cache.
#pragma once

#include <span>
#include <vector>

#include "generate/callbacks.hpp"
#include "target/target.hpp"

namespace strop::compile {

struct LayerLoad {
  double cycles = 0;
  int64_t weights = 0;  ///< packed floats
  bool can_fetch = false;
};

struct EarlyWeights {
  generate::LaterWeights to_fetch;
  int64_t fetched = 0;  ///< floats of its own, by earlier layers
};

/// For each of a program's layers, whose weights lie in this order.
std::vector<EarlyWeights> plan_early_weights(const Target& target, std::span<const LayerLoad> layers);

}  // namespace strop::compile
