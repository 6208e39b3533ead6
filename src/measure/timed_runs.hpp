#pragma once

#include <optional>
#include <vector>

#include "measure/conditions.hpp"
#include "measure/samples.hpp"
#include "measure/setting.hpp"
#include "measure/warm_up.hpp"

namespace strop::measure {

/// What a profile is made from.
struct TimedRuns {
  Samples samples;  ///< of the plain runs
  /// These two have only the runs that took about as long as the median, so that their means add up, which
  /// each row's own median would not. The first is the most typical of its context.
  std::vector<runtime::Trace> traces;
  std::vector<runtime::Stages> stages;
  Conditions conditions;
  int contexts = 1;        ///< that shared the runs
  double awake_share = 1;  ///< of a GPU's host thread
};

/// Plain and timed runs take turns. `seconds` is as in `ProfileOptions`.
TimedRuns time_runs(const Subject& subject, std::optional<double> seconds, const Poll& poll);

}  // namespace strop::measure
