// A trial's kernel is timed in its place in a whole run, which follows another, so that it finds the caches
// as it would in use. The untuned model takes turns with the variant, and only the ratio within each pair
// counts.
#include "tune/lab.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "measure/profile.hpp"
#include "measure/tensors.hpp"
#include "remote/board.hpp"

namespace strop::tune {
namespace {

using measure::median_of;
using measure::Stopwatch;

remote::Agent& agent_of(const runtime::Device& device) { return dynamic_cast<remote::Agent&>(*device.site); }

// Of all the site's instances.
double seconds_of(const std::map<GroupId, double>& times, const Site& site, size_t first, size_t end) {
  double seconds = 0;
  for (const std::vector<GroupId>& instance : site.instances) {
    for (size_t member = first; member < end; ++member) {
      if (const auto found = times.find(instance[member]); found != times.end()) seconds += found->second;
    }
  }
  return seconds;
}

bool has_candidate(const Variant& variant, const Site& site, const Trial& trial) {
  const GroupId& last = site.instances[0].at(site.runs[trial.run].end() - 1);
  return std::ranges::any_of(variant.steps(), [&](const compile::Step& step) {
    return step.group != nullptr && variant.id_of(step) == last && step.candidate == trial.candidate;
  });
}

// The ranges of the inputs, at this part of their way up on a logarithmic scale.
import::ShapeRequest sizes_at(const artifact::Artifact& artifact, double part) {
  import::ShapeRequest sizes;
  for (const artifact::Port& input : artifact.inputs) {
    for (const Index& extent : input.type.shape) {
      if (extent.is_constant()) continue;
      const auto [least, most] = extent.bounds();
      const double low = std::log(std::max<double>(least, 1));
      const int64_t size = std::llround(std::exp(std::lerp(low, std::log(std::max<double>(most, 1)), part)));
      sizes.dims[name_of(extent)] = {std::clamp(size, least, most), std::clamp(size, least, most)};
    }
  }
  return sizes;
}

// What timing adds to each launch of a GPU: by so much, the launches' times exceed that of them all together.
double cost_of_timing(const artifact::Program& program, const timing::Round& round) {
  if (round.stages.empty()) return 0;
  double timed = 0;
  double launches = 0;
  for (size_t number = 0; const artifact::Launch& launch : program.launches) {
    const runtime::Trace::Launch& traced = round.traces.back().launches[number++];
    if (launch.action != artifact::Action::device) continue;
    timed += traced.seconds;
    launches += static_cast<double>(traced.runs);
  }
  return std::max(timed - round.stages.back().execute, 0.0) / std::max(launches, 1.0);
}

// The seconds of a trial's kernel and of the untuned kernels in its place, in one turn of each.
struct TimedPair {
  double tried = 0;
  double cover = 0;
};
using PairsBySize = std::vector<std::vector<TimedPair>>;

// A trial's time over its cover's. Each size counts by the cover's part of a run at that size.
double ratio_of(const PairsBySize& samples, const std::vector<double>& latencies_ms) {
  double own = 0;
  double untuned = 0;
  for (size_t size = 0; size < samples.size(); ++size) {
    std::vector<double> ratios;
    std::vector<double> covers;
    for (const auto& [tried, cover] : samples[size]) {
      ratios.push_back(cover > 0 ? tried / cover : 0);
      covers.push_back(cover / latencies_ms[size]);
    }
    own += median_of(ratios) * median_of(covers);
    untuned += median_of(covers);
  }
  return untuned > 0 ? own / untuned : 0;
}

}  // namespace

struct Lab::Loaded {
  const Variant& variant;
  measure::OpenModel opened;
  std::vector<std::unique_ptr<timing::Rig>> rigs;  // for each size

  [[nodiscard]] const runtime::Device& device() const { return opened.model->place(); }
};

Lab::Lab(Job job) : job_(std::move(job)), workshop_(job_.source, job_.options, job_.sabotage) {
  const Stopwatch starting;
  for (const std::unique_ptr<timing::Rig>& rig : base().rigs) {
    const timing::Round round =
        rig->time({.warm_up = 0.02, .seconds = 0.03, .detail = timing::Detail::launches});
    latencies_ms_.push_back(median_of(round.ms));
    if (latencies_ms_.size() == 1) clock_seconds_ = cost_of_timing(base_->opened.model->program(), round);
  }
  start_seconds_ = starting.seconds();
}

Lab::~Lab() = default;

const runtime::Device& Lab::device() { return base().device(); }

double Lab::seconds_of_all_sizes() const {
  return std::reduce(latencies_ms_.begin(), latencies_ms_.end()) / 1e3;
}

int Lab::threads() { return base().opened.model->threads(); }

Lab::Loaded& Lab::base() {
  if (base_) return *base_;
  const runtime::Device device = remote::in_new_agent(job_.device);
  base_ = load(workshop_.untuned(), device);
  agent_of(device).keep_no_blocks();
  return *base_;
}

std::unique_ptr<Lab::Loaded> Lab::load(const Variant& variant, const runtime::Device& device) {
  const auto model =
      std::make_shared<const runtime::Model>(variant.artifact, device, job_.threads, job_.source.name);
  auto loaded = std::make_unique<Loaded>(Loaded{variant, {model, std::make_unique<runtime::Context>(model)}});
  if (inputs_.empty()) choose_inputs(model);
  for (const std::vector<runtime::TensorView>& views : views_)
    loaded->rigs.push_back(remote::make_rig(model, *loaded->opened.context, views));
  return loaded;
}

void Lab::choose_inputs(const std::shared_ptr<const runtime::Model>& model) {
  inputs_.push_back(job_.inputs_for ? job_.inputs_for(model) : measure::make_up_valid_inputs(model, {}));
  for (int thirds = 2; thirds >= 0 && !job_.inputs_for; --thirds) {
    try {
      std::vector<graph::Tensor> inputs =
          measure::make_up_valid_inputs(model, sizes_at(model->artifact(), thirds / 3.0));
      if (std::ranges::equal(inputs, inputs_.back(), {}, &graph::Tensor::extents, &graph::Tensor::extents))
        continue;
      static_cast<void>(model->output_shapes(measure::views_of(inputs)));
      inputs_.push_back(std::move(inputs));
    } catch (const Error& error) {
      // A model need not serve every size within its ranges.
      if (error.fault() != Fault::input) throw;
    }
  }
  for (const std::vector<graph::Tensor>& inputs : inputs_) views_.push_back(measure::views_of(inputs));
}

// Steps that share a GPU's launch share its time.
Lab::Times Lab::take_turn(Loaded& loaded, size_t size) {
  const timing::Round round =
      loaded.rigs[size]->time({.seconds = 0.003, .most_runs = 8, .detail = timing::Detail::launches});
  const verify::Sequence& sequence = loaded.variant.sequence.value();
  Times times;
  for (size_t step = 0; step < loaded.variant.steps().size(); ++step) {
    const compile::Step& own = loaded.variant.steps()[step];
    if (own.group == nullptr) continue;
    const size_t launch = loaded.variant.launch_of(step);
    std::vector<double> seconds;
    for (const runtime::Trace& trace : round.traces) {
      const auto [timed, runs] = trace.launches[launch];
      seconds.push_back(std::max(timed - clock_seconds_ * static_cast<double>(runs), timed / 4));
    }
    times[loaded.variant.id_of(own)] +=
        median_of(seconds) /
        static_cast<double>(sequence.first_step(launch + 1) - sequence.first_step(launch));
  }
  if (job_.poll) job_.poll();
  return times;
}

std::map<std::string, double> Lab::untuned_ms(double seconds) {
  std::vector<std::vector<Times>> turns(views_.size());
  for (const Stopwatch clock; turns[0].size() < 2 || clock.seconds() < seconds;) {
    for (size_t size = 0; size < turns.size(); ++size) turns[size].push_back(take_turn(base(), size));
  }
  std::map<std::string, double> all;
  for (const Site& site : workshop_.space().sites) {
    for (const size_t position : site.runs_of(site.untuned)) {
      const Run& run = site.runs[position];
      double ms = 0;
      for (size_t size = 0; size < turns.size(); ++size) {
        std::vector<double> samples;
        for (const Times& times : turns[size])
          samples.push_back(seconds_of(times, site, run.first, run.end()));
        ms += 1e3 * median_of(samples) * latencies_ms_[0] / latencies_ms_[size];
      }
      all.emplace(run.workload, ms / static_cast<double>(turns.size() * site.instances.size()));
    }
  }
  return all;
}

std::map<std::string, double> Lab::slack(double seconds) {
  const measure::Profile profile =
      measure::profile({&base().opened, views_[0]}, {seconds, job_.options.use_cache, job_.poll});
  const Variant& variant = workshop_.untuned();
  std::map<std::string, std::pair<double, double>> sums;
  for (size_t step = 0; step < variant.steps().size(); ++step) {
    const compile::Step& own = variant.steps()[step];
    const auto row =
        std::ranges::find(profile.kernels, variant.launch_of(step), &measure::KernelProfile::number);
    if (own.group == nullptr || row == profile.kernels.end()) continue;
    auto& [spare, all] = sums[compile::workload_of(*own.region, *own.group)];
    spare += row->slack_ms();
    all += row->ms;
  }
  std::map<std::string, double> parts;
  for (const auto& [workload, sum] : sums) parts[workload] = sum.second > 0 ? sum.first / sum.second : 0;
  return parts;
}

Outcome Lab::time_batch(const Batch& batch, const std::vector<double>& hopes, double seconds) {
  constexpr size_t most_pairs = 24;
  constexpr double hopeless = 1.25;
  const Stopwatch clock;
  const std::unique_ptr<Variant> variant = workshop_.build(batch);
  const double building = clock.seconds();
  if (building > seconds) return {};

  // Far longer than any kernel that is merely slow should take.
  const double all_sizes = seconds_of_all_sizes();
  const auto allow = [&](double expected) {
    agent_of(device()).set_deadline(std::min(1 + 20 * expected, seconds - clock.seconds()));
  };
  allow(start_seconds_);
  const std::unique_ptr<Loaded> loaded = load(*variant, device());
  for (const std::unique_ptr<timing::Rig>& rig : loaded->rigs) rig->time({});

  std::vector<PairsBySize> samples(batch.size(), PairsBySize(views_.size()));
  // Timing gets about as long as it took to get this far.
  const double end_ms = std::min(std::max(2 * clock.milliseconds(), 100.0), 1e3 * (seconds - 6 * all_sizes));
  for (size_t pairs = 0; pairs < 2 || (pairs < most_pairs && clock.milliseconds() < end_ms); ++pairs) {
    allow(2 * all_sizes);
    for (size_t size = 0; size < views_.size(); ++size) {
      const Times untuned = take_turn(base(), size);
      const Times tried = take_turn(*loaded, size);
      for (size_t trial = 0; trial < batch.size(); ++trial) {
        const Site& site = workshop_.space().sites[batch[trial].site];
        const Run& run = site.runs[batch[trial].run];
        const std::vector<size_t> cover = site.cover_of(run);
        samples[trial][size].push_back(
            {seconds_of(tried, site, run.first, run.end()),
             seconds_of(untuned, site, site.runs[cover[0]].first, site.runs[cover.back()].end())});
      }
    }
    bool has_hope = pairs < 2;
    for (size_t trial = 0; !has_hope && trial < batch.size(); ++trial)
      has_hope = ratio_of(samples[trial], latencies_ms_) < hopeless * hopes.at(trial);
    if (!has_hope) break;
  }
  agent_of(device()).set_deadline(std::nullopt);
  Outcome outcome;
  for (size_t trial = 0; trial < batch.size(); ++trial) {
    const bool is_offered = has_candidate(*variant, workshop_.space().sites[batch[trial].site], batch[trial]);
    outcome.ratios.push_back(is_offered ? ratio_of(samples[trial], latencies_ms_) : 0);
  }
  return outcome;
}

// After any failure the agent is replaced: a GPU's driver may be of no more use, and memory may have been
// overwritten.
Outcome Lab::run(const Order& order) {
  const auto& [batch, hopes, seconds] = order;
  const Stopwatch clock;
  base();
  Outcome failed;
  try {
    return time_batch(batch, hopes, seconds - clock.seconds());
  } catch (const remote::LinkLost& lost) {
    base_.reset();
    if (lost.is_of_link()) throw;
    if (clock.milliseconds() < seconds * 1e3 - 10) failed.failure = lost.what();
  } catch (const Error& error) {
    base_.reset();
    if (error.fault() == Fault::system) throw;
    failed.failure = error.what();
  } catch (const InternalError& error) {
    base_.reset();
    failed.failure = error.what();
  }
  return failed;
}

Verdict Lab::compare(Loaded& untuned, Loaded& tuned, double seconds) {
  Verdict verdict{.is_faster = true};
  double product = 1;
  // Each of the two is warmed up too, and a GPU's stages are timed.
  const double each = seconds / static_cast<double>(views_.size()) / (device().gpu ? 3.4 : 2.8);
  for (const std::vector<runtime::TensorView>& inputs : views_) {
    const std::array<measure::Subject, 2> subjects{{{&untuned.opened, inputs}, {&tuned.opened, inputs}}};
    const std::vector<measure::BenchResult> results =
        measure::bench(subjects, {.seconds = std::max(each, 0.01), .poll = job_.poll});
    const measure::Comparison comparison = results[1].against_first.value();
    if (verdict.before_ms == 0) {
      verdict.before_ms = results[0].latency_ms.median;
      verdict.after_ms = verdict.before_ms * comparison.ratio;
    }
    product *= comparison.ratio;
    verdict.is_clear = verdict.is_clear || comparison.interval.high < 1;
    if (comparison.ratio > 1.01) verdict.is_faster = false;
  }
  verdict.is_faster =
      verdict.is_faster && std::pow(product, 1.0 / static_cast<double>(views_.size())) < 0.995;
  return verdict;
}

// Where its memory happens to lie moves a model's time by a few per cent, which no interval shows. So a gain
// must hold again with both loaded anew.
Verdict Lab::judge(const Variant& variant, double seconds) {
  const Stopwatch clock;
  const auto left = [&] { return seconds - clock.seconds(); };
  const std::unique_ptr<Loaded> loaded = load(variant, device());
  const double loading = clock.seconds();
  for (const std::vector<runtime::TensorView>& inputs : views_) {
    const Answers expected = record_answers(workshop_.untuned(), *base().opened.context, inputs);
    if (auto departure =
            find_departure(variant, *loaded->opened.context, inputs, expected, workshop_.space().untuned))
      return {std::move(departure)};
  }
  if (left() < 4 * loading + 60 * seconds_of_all_sizes()) return compare(base(), *loaded, left());
  Verdict first = compare(base(), *loaded, (left() - 2 * loading) / 2);
  if (!first.is_faster) return first;
  const std::unique_ptr<Loaded> tuned = load(variant, device());
  const std::unique_ptr<Loaded> untuned = load(workshop_.untuned(), device());
  Verdict second = compare(*untuned, *tuned, left());
  second.is_clear = second.is_clear || first.is_clear;
  return second;
}

}  // namespace strop::tune
