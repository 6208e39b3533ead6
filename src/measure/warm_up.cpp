#include "measure/warm_up.hpp"

#include <algorithm>

#include "measure/statistics.hpp"

namespace strop::measure {

double turn_seconds(double seconds) { return std::min(seconds / 40, 0.05); }

WarmUp warm_up(timing::Rig& rig, double seconds, int concurrency, const Poll& poll) {
  constexpr double gain_that_counts = 0.97;
  constexpr int calm_rounds_needed = 2;
  WarmUp result{.first_run_ms = rig.time({}).ms.at(0)};
  double best = result.first_run_ms;
  for (int calm_rounds = 0; !result.is_steady && (result.ms == 0 || result.ms < seconds * 1e3);) {
    const timing::Round round = rig.time({.seconds = turn_seconds(seconds), .concurrency = concurrency});
    result.ms += round.seconds * 1e3;
    result.latest_run_ms = median_of(round.ms);
    calm_rounds = result.latest_run_ms < gain_that_counts * best ? 0 : calm_rounds + 1;
    best = std::min(best, result.latest_run_ms);
    result.is_steady = calm_rounds >= calm_rounds_needed && result.ms >= seconds * 1e2;
    if (poll) poll();
  }
  return result;
}

}  // namespace strop::measure
