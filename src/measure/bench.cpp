#include "measure/bench.hpp"

#include <algorithm>
#include <cmath>
#include <deque>

#include "measure/diagnosis.hpp"
#include "remote/agent.hpp"

namespace strop::measure {
namespace {

void check_options(const BenchOptions& options) {
  using timing::most_streams;
  constexpr double fewest_frames = 0.01;
  check_seconds(options.seconds);
  if (options.fps && (!std::isfinite(*options.fps) || *options.fps < fewest_frames))
    refuse(Fault::input, "fps must be a number from {} up, but is {}", fewest_frames, *options.fps);
  if (options.concurrency < 1 || options.concurrency > most_streams)
    refuse(Fault::input, "concurrency must be from 1 to {}, but is {}", most_streams, options.concurrency);
}

// One subject's measurement, which is taken in turns.
class Contestant {
 public:
  Contestant(const Subject& subject, const BenchOptions& options)
      : subject_(subject),
        launches_(subject.opened->model->program().launches),
        options_(options),
        rig_(remote::make_rig(subject.opened->model, *subject.opened->context, subject.inputs)),
        result_{.setting = setting_of(subject),
                .fps = options.fps,
                .concurrency = options.concurrency,
                .warm_up = warm_up(*rig_, options.seconds, options.concurrency, options.poll)} {}

  [[nodiscard]] const std::vector<double>& medians() const { return medians_; }

  // Gives the seconds that it took.
  double take_turn(bool follows_others) {
    if (!lookout_) lookout_.emplace(*rig_);
    // A board's core may have slowed down while it waited, and each turn costs a round trip.
    const bool is_far = result_.setting.device.id.starts_with(runtime::board_scheme);
    const double seconds = std::max(turn_seconds(options_.seconds), is_far ? 0.03 : 0);
    // Others have had the caches, or a board has waited for the network. But that is a small part of a long
    // run, and the lot of a paced one.
    const bool has_paused = follows_others || result_.setting.sending;
    const bool warms_up = has_paused && !options_.fps && result_.warm_up.latest_run_ms < 50;
    const timing::Round round = rig_->time({.warm_up = warms_up ? seconds / (is_far ? 2 : 10) : 0,
                                            .seconds = seconds,
                                            .fps = options_.fps.value_or(0),
                                            .concurrency = options_.concurrency});
    lookout_->glance();
    for (const double ms : round.ms) samples_.add(ms);
    medians_.push_back(median_of(round.ms));
    seconds_ += round.seconds;
    cpu_seconds_ += round.cpu_seconds;
    result_.late_runs += round.late_runs;
    return round.seconds;
  }

  void stop() {
    if (lookout_) result_.conditions = lookout_->finish();
  }

  BenchResult finish() {
    result_.runs = samples_.count();
    result_.runs_per_second = static_cast<double>(result_.runs) / seconds_;
    result_.cpu_ms_per_run = cpu_seconds_ * 1e3 / static_cast<double>(result_.runs);
    result_.latency_ms = samples_.summary();
    const double median = result_.execute_ms = result_.latency_ms.median;
    const auto [low, high] = median_interval(medians_);
    result_.median_interval_ms = {std::min(low, median), std::max(high, median)};
    if (result_.setting.device.gpu) time_stages();
    if (options_.kernels) time_kernels();
    result_.setting.network_ms = network_ms(subject_);
    result_.findings = diagnose(result_);
    return result_;
  }

 private:
  // Apart from the latency's runs, which reading the clocks would slow.
  void time_in_detail(timing::Detail detail, double seconds,
                      const std::function<void(const timing::Round&)>& take) {
    constexpr size_t fewest_runs = 3;
    constexpr int64_t most_runs = 256;
    for (size_t runs = 0; runs < fewest_runs || seconds > 0;) {
      const timing::Round round =
          rig_->time({.seconds = turn_seconds(options_.seconds), .most_runs = most_runs, .detail = detail});
      take(round);
      runs += round.ms.size();
      seconds -= round.seconds;
      if (options_.poll) options_.poll();
    }
  }

  void time_stages() {
    Samples upload;
    Samples execute;
    Samples download;
    time_in_detail(timing::Detail::stages, options_.seconds / 4, [&](const timing::Round& round) {
      for (const runtime::Stages& stages : round.stages) {
        upload.add(stages.upload * 1e3);
        execute.add(stages.execute * 1e3);
        download.add(stages.download * 1e3);
      }
    });
    result_.upload_ms = upload.summary().median;
    result_.execute_ms = execute.summary().median;
    result_.download_ms = download.summary().median;
  }

  void time_kernels() {
    constexpr size_t samples_per_launch = 1024;
    std::vector<Samples> samples(launches_.size(), Samples(samples_per_launch));
    time_in_detail(timing::Detail::launches, options_.seconds, [&](const timing::Round& round) {
      for (const runtime::Trace& trace : round.traces) {
        for (size_t launch = 0; launch < samples.size(); ++launch)
          samples[launch].add(trace.launches.at(launch).seconds * 1e3);
      }
    });
    for (auto ms = samples.begin(); const artifact::Launch& launch : launches_) {
      result_.kernels.push_back(
          {launch.name, launch.generator, launch.configuration, launch.nodes, (ms++)->summary().median});
    }
  }

  Subject subject_;
  const std::vector<artifact::Launch>& launches_;
  const BenchOptions& options_;
  std::unique_ptr<timing::Rig> rig_;
  BenchResult result_;
  std::optional<Lookout> lookout_;
  Samples samples_;
  std::vector<double> medians_;  // of its turns
  double seconds_ = 0;
  double cpu_seconds_ = 0;
};

}  // namespace

std::vector<BenchResult> bench(std::span<const Subject> subjects, const BenchOptions& options) {
  check_options(options);
  std::deque<Contestant> contestants;
  for (const Subject& subject : subjects) contestants.emplace_back(subject, options);
  const size_t count = contestants.size();
  double left = options.seconds * static_cast<double>(count);
  for (size_t round = 0; round < fewest_rounds || left > 0; ++round) {
    // Backwards in every other round, so that a drift favours none.
    for (size_t turn = 0; turn < count; ++turn) {
      left -= contestants[round % 2 == 0 ? turn : count - 1 - turn].take_turn(count > 1);
      if (options.poll) options.poll();
    }
  }
  for (Contestant& contestant : contestants) contestant.stop();

  std::vector<BenchResult> results;
  for (Contestant& contestant : contestants) {
    std::optional<Comparison> comparison;
    if (!results.empty()) comparison = compare_rounds(contestant.medians(), contestants[0].medians());
    results.push_back(contestant.finish());
    results.back().against_first = comparison;
  }
  return results;
}

}  // namespace strop::measure
