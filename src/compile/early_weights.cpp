#include "compile/early_weights.hpp"

#include <algorithm>

namespace strop::compile {
namespace {

// Shares of memory's rate: a layer above the first only waits, and one below the second is given more to
// fetch.
constexpr double starved = 0.9;
constexpr double busy = 0.4;
// How many floats may pass through the third cache between a fetch and its use.
constexpr int64_t most_in_transit = 4 << 20;

}  // namespace

std::vector<EarlyWeights> plan_early_weights(const Target& target, std::span<const LayerLoad> layers) {
  std::vector<EarlyWeights> plan(layers.size());
  // Many Arm boards have no third cache.
  if (target.gpu || is_arm(target.isa)) return plan;
  const auto floats_within = [&](const LayerLoad& layer, double rate) {
    return static_cast<int64_t>(rate * layer.cycles * target.memory_bytes_per_cycle / sizeof(float));
  };
  // Going backwards, each layer takes the last of what the nearest starved one still wants.
  size_t waiting = 0;
  int64_t wanted = 0;
  int64_t distance = 0;
  for (size_t i = layers.size(); i-- > 0;) {
    const LayerLoad& layer = layers[i];
    if (layer.weights > floats_within(layer, starved) && 4 * layer.weights > target.l2_bytes) {
      waiting = i;
      wanted = std::min(layer.weights, most_in_transit / 2);
      distance = 0;
      continue;
    }
    const int64_t share = std::min(wanted, floats_within(layer, busy) - layer.weights);
    if (layer.can_fetch && share > 0 && distance + plan[waiting].fetched < most_in_transit) {
      wanted -= share;
      plan[i].to_fetch = {distance + wanted, share};
      plan[waiting].fetched += share;
    }
    distance += layer.weights;
  }
  return plan;
}

}  // namespace strop::compile
