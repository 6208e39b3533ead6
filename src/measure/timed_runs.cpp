#include "measure/timed_runs.hpp"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <list>

#include "measure/statistics.hpp"
#include "remote/agent.hpp"

namespace strop::measure {
namespace {

using runtime::Trace;

// Keeps the third whose times are nearest to `typical`, the nearest first.
template <class Run, class Seconds>
void keep_typical(std::vector<Run>& runs, Seconds seconds, std::optional<double> typical = {}) {
  if (runs.empty()) return;
  std::vector<double> times(runs.size());
  std::ranges::transform(runs, times.begin(), seconds);
  const double middle = typical.value_or(median_of(times));
  std::ranges::sort(runs, {}, [&](const Run& run) { return std::abs(std::invoke(seconds, run) - middle); });
  runs.resize((runs.size() + 2) / 3);
}

// On CUDA, a small kernel's time differs by tenths of a microsecond from one context to the next, however
// often each is timed. So several share the runs, if there are enough of those and they take little memory.
int count_shares(const runtime::Model& model, double runs) {
  if (!model.card()) return 1;
  const double bytes = sum_of(model.program().gpu->blocks, [](const artifact::DeviceBlock& block) {
    return block.residence == artifact::Residence::weights ? 0 : static_cast<double>(block.bytes);
  });
  const double fitting = static_cast<double>(model.place().memory_bytes) / 128 / std::max(bytes, 1.0);
  return static_cast<int>(std::clamp(std::min(runs / 32, fitting), 1.0, 8.0));
}

// One context's part of the timing.
struct Share {
  double seconds = 0;
  size_t fewest_traces = 0;
  double most_traces = 0;
};

// A context beside the subject's own.
struct Spare {
  Spare(const Subject& subject, double warm_up)
      : context(subject.opened->model),
        rig(remote::make_rig(subject.opened->model, context, subject.inputs)) {
    rig->time({.warm_up = warm_up});
  }

  runtime::Context context;
  std::unique_ptr<timing::Rig> rig;
};

class Timer {
 public:
  Timer(const Subject& subject, const Poll& poll)
      : subject_(subject),
        poll_(poll),
        is_on_gpu_(subject.opened->model->program().gpu.has_value()),
        rig_(remote::make_rig(subject.opened->model, *subject.opened->context, subject.inputs)) {}

  TimedRuns run(std::optional<double> given_seconds) && {
    // Each trace is kept, and these are enough.
    constexpr double most_traces = 512;
    const double run_seconds = warm_up(*rig_, given_seconds.value_or(1) / 2, 1, poll_).latest_run_ms / 1e3;
    const double seconds = given_seconds.value_or(std::clamp(80 * run_seconds, 0.4, 5.0));
    const int shares = count_shares(*subject_.opened->model, seconds / run_seconds);
    const Share share{seconds / shares, run_seconds < 1 ? 9U : 3U, most_traces / shares};
    Lookout lookout(*rig_);
    time_share(*rig_, share, lookout);
    for (int done = 1; done < shares; ++done) time_share(next_rig(share), share, lookout);
    runs_.conditions = lookout.finish();
    runs_.contexts += static_cast<int>(spares_.size());
    if (is_on_gpu_) {
      const timing::Round plain = rig_->time({.seconds = std::min(seconds / 4, 0.1)});
      runs_.awake_share = std::min(plain.caller_cpu_seconds / plain.seconds, 1.0);
    }
    return std::move(runs_);
  }

 private:
  // Others may have filled the card. Any other fault comes again in the subject's own context.
  timing::Rig& next_rig(const Share& share) {
    try {
      return *spares_.emplace_back(subject_, share.seconds / 10).rig;
    } catch (const Error&) {
      return *rig_;
    }
  }

  // Adds the typical runs among those that it times.
  void time_share(timing::Rig& rig, const Share& share, Lookout& lookout) {
    constexpr int64_t most_in_round = 16;
    std::vector<Trace> traces;
    std::vector<runtime::Stages> stages;
    for (double spent = 0; traces.size() < share.fewest_traces || spent < share.seconds;) {
      // Short runs go on without traces for a while, so that those lie all through the time.
      const double untraced =
          std::max(share.seconds * static_cast<double>(traces.size()) / share.most_traces - spent, 0.0);
      timing::Round round = rig.time({.warm_up = untraced,
                                      .seconds = std::min(share.seconds / 10, 0.05),
                                      .most_runs = most_in_round,
                                      .detail = timing::Detail::launches});
      spent += round.seconds + untraced;
      for (const double ms : round.ms) runs_.samples.add(ms);
      std::ranges::move(round.traces, std::back_inserter(traces));
      std::ranges::move(round.stages, std::back_inserter(stages));
      lookout.glance();
      if (poll_) poll_();
    }
    const double median = runs_.samples.summary().median / 1e3;
    keep_typical(traces, &Trace::seconds, is_on_gpu_ ? std::nullopt : std::optional(median));
    keep_typical(stages, &runtime::Stages::total);
    std::ranges::move(traces, std::back_inserter(runs_.traces));
    std::ranges::move(stages, std::back_inserter(runs_.stages));
  }

  const Subject& subject_;
  const Poll& poll_;
  bool is_on_gpu_;
  std::unique_ptr<timing::Rig> rig_;
  std::list<Spare> spares_;  // they all stay, so that none takes an earlier one's place in memory
  TimedRuns runs_;
};

}  // namespace

TimedRuns time_runs(const Subject& subject, std::optional<double> seconds, const Poll& poll) {
  return Timer(subject, poll).run(seconds);
}

}  // namespace strop::measure
