#include "measure/roofline.hpp"

#include <algorithm>

namespace strop::measure {
namespace {

// Of the greatest amount that was probed and is no greater, so that the floor errs low.
const Bandwidth& rates_for(double bytes, const Ceilings& ceilings) {
  const auto beyond = std::ranges::upper_bound(ceilings.memory, bytes, {}, &Bandwidth::bytes);
  return beyond == ceilings.memory.begin() ? *beyond : *std::prev(beyond);
}

Floor moving(double read, double written, const Bandwidth& rates) {
  return {Bound::memory, std::max(read / rates.reading, (read + written) / rates.updating), rates.level};
}

}  // namespace

std::string to_string(Bound bound) {
  switch (bound) {
    case Bound::arithmetic: return "arithmetic";
    case Bound::memory: return "memory";
    case Bound::launch: return "launch";
  }
  bug("an unknown bound");
}

// Levels work at once, and what comes from a far one passes through the nearer too.
Floor floor_of(const Counts& counts, const WeightHome& weights, const Ceilings& ceilings) {
  // A result may lie over an operand.
  const double tensor_home = std::max(counts.read_bytes, counts.written_bytes);
  const double far_weights = std::max(counts.weight_bytes - weights.fetched_bytes - weights.early_bytes, 0.0);
  Floor floor = std::max({moving(far_weights, 0, rates_for(weights.all_bytes, ceilings)),
                          moving(weights.early_bytes, 0, rates_for(weights.early_bytes, ceilings)),
                          moving(counts.read_bytes, counts.written_bytes, rates_for(tensor_home, ceilings)),
                          moving(counts.read_bytes + counts.weight_bytes, counts.written_bytes,
                                 rates_for(std::min(tensor_home, counts.weight_bytes), ceilings))},
                         [](const Floor& a, const Floor& b) { return a.seconds < b.seconds; });
  double ceiling = counts.uses_matrix_units ? ceilings.matrix_flops.value_or(ceilings.flops) : ceilings.flops;
  // Such a kernel has arithmetic in f32 too.
  if (counts.multiplies_integers) ceiling = std::max(ceiling, ceilings.integer_flops.value_or(0));
  const double computing = counts.flops / ceiling;
  if (computing > floor.seconds) {
    floor.bound = Bound::arithmetic;
    floor.seconds = computing;
  }
  return floor;
}

}  // namespace strop::measure
