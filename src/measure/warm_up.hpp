#pragma once

#include <functional>

#include "timing/rig.hpp"

namespace strop::measure {

/// Called between rounds of runs, about ten times a second or more. It may throw to stop the work.
using Poll = std::function<void()>;

/// Of one round, in a measurement of `seconds`. Short ones follow a changing load closely, and give an
/// interval many samples.
double turn_seconds(double seconds);

struct WarmUp {
  double first_run_ms = 0;
  double ms = 0;  ///< all that it took, after the first run
  bool is_steady = false;
  double latest_run_ms = 0;
};

/// Times the first run, and goes on until runs have stopped getting faster: for a tenth of `seconds` at
/// least, and for all of them at most.
WarmUp warm_up(timing::Rig& rig, double seconds, int concurrency, const Poll& poll);

}  // namespace strop::measure
