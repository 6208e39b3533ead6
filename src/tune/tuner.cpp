#include "tune/tuner.hpp"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <utility>

namespace strop::tune {
namespace {

constexpr double without_end = 1e8;
constexpr double longest_comparison = 8;

TuneOptions checked(TuneOptions options, const Job& job) {
  if (options.budget && (!std::isfinite(*options.budget) || *options.budget <= 0))
    refuse(Fault::input, "the budget must be a positive number of seconds, but is {}", *options.budget);
  if (job.options.targets.size() != 1)
    refuse(Fault::input,
           "a model is tuned for one target at a time. Tune each, and then compile for them all");
  return options;
}

}  // namespace

records::Shelf shelf_of(const Job& job, const runtime::Device& device) {
  return compile::shelf_of(device.name, job.options.targets.at(0));
}

Tuner::Tuner(const Job& job, TuneOptions options)
    : options_(checked(options, job)),
      result_{.model = job.source.name},
      lab_(job),
      build_seconds_(clock_.seconds()),
      shelf_(shelf_of(job, lab_.device())),
      search_(start_search()) {
  // The untuned kernels' times, which are no trials.
  records::add_trials(shelf_, result_.threads, search_.take_news());
}

Search Tuner::start_search() {
  // Below this, the ceilings are not worth their time.
  constexpr double least_budget_to_profile = 20;
  result_.device = lab_.device();
  result_.device.site.reset();
  result_.threads = lab_.threads();
  result_.before_ms = result_.after_ms = lab_.latencies_ms()[0];
  Search::Start start{.earlier = records::read_trials(shelf_, result_.threads),
                      .tries_all = !options_.budget};
  const Space& space = lab_.workshop().space();
  result_.earlier_trials = std::ranges::count_if(start.earlier, [&](const records::Trial& trial) {
    const auto untuned = space.untuned.find(trial.workload);
    return space.offers.contains(trial.workload) &&
           (untuned == space.untuned.end() || untuned->second != trial.candidate);
  });
  const double seconds = std::min(seconds_left() / 60, 1.0);
  if (seconds_left() > least_budget_to_profile && options_.budget) start.slack = lab_.slack(seconds / 4);
  start.untuned_ms = lab_.untuned_ms(seconds);
  return {space, start};
}

double Tuner::seconds_left() const { return options_.budget.value_or(without_end) - elapsed(); }

// To compile the best, check it, and compare it in enough rounds.
double Tuner::seconds_to_finish() const {
  const double comparison = std::min(options_.budget.value_or(without_end) / 8, longest_comparison);
  return 1.5 * build_seconds_ + std::max(40 * lab_.seconds_of_all_sizes(), comparison);
}

std::optional<Order> Tuner::next() {
  const double seconds = seconds_left() - seconds_to_finish();
  return order_within(seconds, options_.budget && seconds < (*options_.budget - seconds_to_finish()) / 6);
}

std::optional<Order> Tuner::order_within(double seconds, bool settles) {
  if (seconds < build_seconds_ / 2) return std::nullopt;
  Batch batch = search_.propose(settles);
  if (batch.empty() && settles) batch = search_.propose(false);
  if (batch.empty()) return std::nullopt;
  std::vector<double> hopes =
      options_.budget ? search_.hopes_of(batch) : std::vector(batch.size(), without_end);
  // It may run a little into the time for finishing, rather than be lost.
  return Order{std::move(batch), std::move(hopes), seconds + build_seconds_ / 2};
}

void Tuner::store_news() {
  const std::vector<records::Trial> news = search_.take_news();
  records::add_trials(shelf_, result_.threads, news);
  std::ranges::copy_if(news, std::back_inserter(result_.failures),
                       [](const records::Trial& trial) { return !trial.failure.empty(); });
  result_.progress = {elapsed(), result_.progress.trials + std::ssize(news), std::ssize(result_.failures),
                      1 / search_.expected_ratio()};
}

void Tuner::record(const Batch& batch, const Outcome& outcome) {
  search_.record(batch, outcome);
  store_news();
}

// Whatever an earlier tuning chose for this model's workloads gives way.
void Tuner::keep(const Choices& choices) {
  Choices changes = choices;
  const Choices earlier = records::read_choices(shelf_);
  const auto take_back = [&](const std::string& workload) {
    if (earlier.contains(workload)) changes.emplace(workload, "");
  };
  for (const Site& site : lab_.workshop().space().sites) take_back(site.workload);
  for (const auto& [workload, candidate] : lab_.workshop().space().untuned) take_back(workload);
  records::write_choices(shelf_, changes);
}

// Small gains may be noise, and together a loss. So if all of them are no faster, the large ones alone are
// tried.
void Tuner::settle() {
  constexpr double large_gain = 0.08;
  std::optional<Choices> rejected;
  for (double least_gain = 0.01; seconds_left() > build_seconds_ / 2;) {
    const Choices choices = search_.best(least_gain);
    if (choices.empty() || choices == rejected) break;
    const std::unique_ptr<Variant> variant = lab_.workshop().build(choices);
    const Verdict verdict = lab_.judge(*variant, std::min(seconds_left(), longest_comparison));
    rejected = choices;
    if (const std::optional<Departure>& departure = verdict.departure) {
      search_.condemn(departure->workload, departure->candidate, departure->reason);
      store_news();
      continue;
    }
    result_.before_ms = result_.after_ms = verdict.before_ms;
    if (verdict.is_faster && verdict.is_clear) {
      result_.after_ms = verdict.after_ms;
      result_.artifact = variant->artifact;
      result_.is_kept = true;
      keep(choices);
      return;
    }
    if (std::exchange(least_gain, large_gain) == large_gain || seconds_left() < seconds_to_finish()) break;
  }
}

TuneResult Tuner::finish(const std::function<void(const Progress&)>& show) {
  const auto carry_out = [&](const Order& order) {
    record(order.batch, run(order));
    if (show) show(progress());
  };
  while (const std::optional<Order> order = next()) carry_out(*order);
  result_.artifact = lab_.workshop().untuned().artifact;
  settle();
  // Time that the comparison did not need serves the next tuning.
  while (const std::optional<Order> order = order_within(seconds_left() - build_seconds_ / 4, false))
    carry_out(*order);
  result_.progress.seconds = elapsed();
  return result_;
}

}  // namespace strop::tune
