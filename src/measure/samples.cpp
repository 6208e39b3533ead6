#include "measure/samples.hpp"

#include <algorithm>
#include <cmath>

#include "base/error.hpp"

namespace strop::measure {

void Samples::add(double sample) {
  min_ = std::min(min_, sample);
  if (count_++ % spacing_ != 0) return;
  kept_.push_back(sample);
  if (kept_.size() < capacity_) return;
  const size_t half = (kept_.size() + 1) / 2;
  for (size_t position = 0; position < half; ++position) kept_[position] = kept_[2 * position];
  kept_.resize(half);
  spacing_ *= 2;
}

Latency Samples::summary() const {
  ensure(!kept_.empty(), "there are no samples to summarise");
  std::vector<double> sorted = kept_;
  std::ranges::sort(sorted);
  const auto percentile = [&](double fraction) {
    const double position = fraction * static_cast<double>(sorted.size() - 1);
    const auto below = static_cast<size_t>(position);
    return std::lerp(sorted[below], sorted[std::min(below + 1, sorted.size() - 1)],
                     position - std::floor(position));
  };
  return {.median = percentile(0.5), .p90 = percentile(0.9), .p99 = percentile(0.99), .min = min_};
}

}  // namespace strop::measure
