// Every batch changes many sites at once, since compiling and running cost much the same for one as for all.
// A site's runs take turns by what they may gain, and a run's candidates go in the order of their estimates,
// corrected by what has been measured of their family. The best of many noisy times is too good, so a time
// counts as worse the fewer samples it has, and those that may be best are timed again.
#include "tune/search.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <tuple>

#include "measure/statistics.hpp"

namespace strop::tune {
namespace {

using measure::median_of;

constexpr double unknown = std::numeric_limits<double>::infinity();
// How far off one sample may be, as a part of it.
constexpr double doubt = 0.04;
constexpr size_t enough_samples = 4;

// The generator, and the first thing that its configuration says.
std::string family_of(const std::string& candidate) { return candidate.substr(0, candidate.find(',')); }

}  // namespace

Search::Search(const Space& space, const Start& start) : space_(space), tries_all_(start.tries_all) {
  for (const Site& site : space.sites) {
    for (const Run& run : site.runs) slots_[run.workload].offers = &space.offers.at(run.workload);
  }
  for (const records::Trial& trial : start.earlier) note(trial);
  adopt(start);
}

// Trials are ratios to the untuned kernels, and the machine may be faster today. So where those have earlier
// times, they keep them, and the others are scaled to match.
void Search::adopt(const Start& start) {
  const auto earlier_ms = [&](const std::string& workload) -> const std::vector<double>& {
    return slots_.at(workload).tried[space_.untuned.at(workload)].ms;
  };
  std::vector<double> scales;
  for (const auto& [workload, ms] : start.untuned_ms) {
    if (!earlier_ms(workload).empty() && ms > 0) scales.push_back(median_of(earlier_ms(workload)) / ms);
  }
  const double scale = scales.empty() ? 1 : median_of(scales);
  for (const auto& [workload, ms] : start.untuned_ms) {
    const std::string& candidate = space_.untuned.at(workload);
    if (earlier_ms(workload).empty() && ms > 0)
      note(news_.emplace_back(records::Trial{workload, candidate, ms * scale}));
    Slot& slot = slots_.at(workload);
    slot.untuned = Pick{candidate, ms > 0 ? median_of(earlier_ms(workload)) : 0};
    if (const auto slack = start.slack.find(workload); slack != start.slack.end()) slot.slack = slack->second;
  }
}

void Search::note(const records::Trial& trial) {
  const auto slot = slots_.find(trial.workload);
  if (slot == slots_.end() ||
      std::ranges::count(*slot->second.offers, trial.candidate, &Offer::candidate) == 0)
    return;
  Tried& tried = slot->second.tried[trial.candidate];
  if (trial.failure.empty() && trial.ms > 0) {
    tried.ms.push_back(trial.ms);
  } else {
    tried.is_out = true;
  }
}

void Search::condemn(const std::string& workload, const std::string& candidate, const std::string& reason) {
  note(news_.emplace_back(records::Trial{workload, candidate, 0, reason}));
}

Search::Pick Search::best_of(const Slot& slot) {
  Pick best = slot.untuned.value_or(Pick{"", unknown});
  for (const auto& [candidate, tried] : slot.tried) {
    if (tried.is_out || tried.ms.empty()) continue;
    const double ms = median_of(tried.ms) * (1 + doubt / static_cast<double>(tried.ms.size()));
    if (ms < best.ms) best = {candidate, ms};
  }
  return best;
}

std::optional<std::string> Search::contender(const std::string& workload) const {
  const Slot& slot = slots_.at(workload);
  std::optional<std::string> chosen;
  double least = best_of(slot).ms;
  for (const auto& [candidate, tried] : slot.tried) {
    const bool is_untuned = slot.untuned && slot.untuned->candidate == candidate;
    if (is_untuned || tried.is_out || tried.ms.empty() || tried.ms.size() >= enough_samples ||
        under_way_.contains({workload, candidate})) {
      continue;
    }
    const double ms = median_of(tried.ms) * (1 - doubt / 2 / static_cast<double>(tried.ms.size()));
    if (ms < least) std::tie(least, chosen) = std::pair(ms, candidate);
  }
  return chosen;
}

std::optional<std::string> Search::newcomer(const std::string& workload) const {
  const Slot& slot = slots_.at(workload);
  std::map<std::string, double> paces;  // the least milliseconds for an estimated cycle, by family
  double best_pace = unknown;
  for (const auto& [candidate, cycles] : *slot.offers) {
    const auto tried = slot.tried.find(candidate);
    if (tried == slot.tried.end() || tried->second.ms.empty() || cycles <= 0) continue;
    double& pace = paces.try_emplace(family_of(candidate), unknown).first->second;
    pace = std::min(pace, median_of(tried->second.ms) / cycles);
    best_pace = std::min(best_pace, pace);
  }
  std::optional<std::string> chosen;
  double least = unknown;
  for (const auto& [candidate, cycles] : *slot.offers) {
    const auto tried = slot.tried.find(candidate);
    const bool is_tried = tried != slot.tried.end() && (tried->second.is_out || !tried->second.ms.empty());
    if (is_tried || under_way_.contains({workload, candidate})) continue;
    // A family that is new gets the benefit of the doubt. The last resort has no estimate.
    const auto pace = paces.find(family_of(candidate));
    const bool is_last_resort =
        candidate.starts_with("generic") && !slot.offers->front().candidate.starts_with("generic");
    const double ms =
        is_last_resort ? unknown : cycles * (pace != paces.end() ? pace->second : 0.9 * best_pace);
    if (!chosen || ms < least) std::tie(least, chosen) = std::pair(ms, candidate);
  }
  return chosen;
}

double Search::cover_ms(const Site& site, const Run& run) const {
  double ms = 0;
  for (const size_t each : site.cover_of(run)) ms += slots_.at(site.runs[each].workload).untuned.value().ms;
  return ms;
}

double Search::untuned_ms(const Site& site) const { return cover_ms(site, {0, site.size()}); }

// One that has no time yet goes by its estimate, at the pace of the untuned runs in its place.
double Search::hoped_ms(const Site& site, const Run& run) const {
  const Slot& slot = slots_.at(run.workload);
  if (const double ms = best_of(slot).ms; ms != unknown || !newcomer(run.workload)) return ms;
  double cycles = 0;
  for (const size_t each : site.cover_of(run))
    cycles += space_.offers.at(site.runs[each].workload).at(0).cycles;
  return 0.9 * cover_ms(site, run) * (cycles > 0 ? slot.offers->front().cycles / cycles : 1);
}

Search::Cutting Search::cheapest(const Site& site, const Cost& cost, const Run* through) {
  std::vector<Cutting> up_to(site.size() + 1, {{}, unknown});
  up_to[0].ms = 0;
  // The runs are in the order of their ends.
  for (const Run& run : site.runs) {
    if (through != nullptr && &run != through && run.first < through->end() && run.end() > through->first)
      continue;
    const double ms = up_to[run.first].ms + cost(run);
    if (ms >= up_to[run.end()].ms) continue;
    up_to[run.end()] = {up_to[run.first].lengths, ms};
    up_to[run.end()].lengths.push_back(run.length);
  }
  return up_to.back();
}

Search::Cutting Search::best_cutting(const Site& site) const {
  return cheapest(site, [&](const Run& run) { return best_of(slots_.at(run.workload)).ms; });
}

Search::Prospect Search::prospect(const Site& site, bool settles) const {
  std::map<const Run*, double> hopes;
  for (const Run& run : site.runs)
    hopes[&run] = settles ? best_of(slots_.at(run.workload)).ms : hoped_ms(site, run);
  const Cost hope = [&](const Run& run) { return hopes.at(&run); };
  const double best = cheapest(site, hope).ms;
  Prospect chosen;
  for (const Run& run : site.runs) {
    if (hope(run) == unknown || cover_ms(site, run) == 0) continue;
    if (!contender(run.workload) && (settles || !newcomer(run.workload))) continue;
    const Cutting cutting = cheapest(site, hope, &run);
    // How much faster the run would have to become for its cutting to be the best.
    const double shortfall = (cutting.ms - best) / hope(run);
    if (cutting.ms == unknown || (settles && shortfall > doubt)) continue;
    double slack = 0.05;
    for (const size_t each : site.cover_of(run))
      slack = std::max(slack, slots_.at(site.runs[each].workload).slack);
    const double gain = static_cast<double>(site.instances.size()) * hope(run) * slack *
                        std::exp(-6 * std::min(shortfall, 5.0)) / (1 + slots_.at(run.workload).turns / 4.0);
    if (gain > chosen.gain) chosen = {gain, cutting.lengths};
  }
  return chosen;
}

Batch Search::propose(bool settles) {
  constexpr double least_part = 0.04;
  if (!retries_.empty()) {
    Batch batch = std::move(retries_.front());
    retries_.pop_front();
    return batch;
  }
  std::vector<Prospect> prospects;
  double greatest = 0;
  for (const Site& site : space_.sites)
    greatest = std::max(greatest, prospects.emplace_back(prospect(site, settles)).gain);
  Batch batch;
  std::set<std::string> taken;
  for (size_t number = 0; number < prospects.size(); ++number) {
    const auto& [gain, lengths] = prospects[number];
    if (gain == 0 || (gain < least_part * greatest && !tries_all_)) continue;
    const Site& site = space_.sites[number];
    for (const size_t run : site.runs_of(lengths)) {
      const std::string& workload = site.runs[run].workload;
      if (!taken.insert(workload).second) continue;
      Slot& slot = slots_.at(workload);
      std::optional<std::string> candidate =
          settles || slot.turns % 4 == 3 ? contender(workload) : std::nullopt;
      if (!candidate && !settles) candidate = newcomer(workload);
      if (!candidate) candidate = contender(workload);
      if (!candidate) continue;
      ++slot.turns;
      under_way_.emplace(workload, *candidate);
      batch.push_back({number, lengths, run, *candidate});
    }
  }
  return batch;
}

std::vector<double> Search::hopes_of(const Batch& batch) const {
  std::vector<double> hopes;
  for (const Trial& trial : batch) {
    const Site& site = space_.sites[trial.site];
    const Run& run = site.runs[trial.run];
    hopes.push_back(best_of(slots_.at(run.workload)).ms / cover_ms(site, run));
  }
  return hopes;
}

void Search::record(const Batch& batch, const Outcome& outcome) {
  const bool has_failed = !outcome.failure.empty();
  if (!has_failed && outcome.ratios.size() != batch.size()) {
    retries_.push_back(batch);
    return;
  }
  if (has_failed && batch.size() > 1) {
    const auto middle = batch.begin() + std::ssize(batch) / 2;
    retries_.emplace_back(batch.begin(), middle);
    retries_.emplace_back(middle, batch.end());
    return;
  }
  for (size_t number = 0; number < batch.size(); ++number) {
    const Site& site = space_.sites[batch[number].site];
    const Run& run = site.runs[batch[number].run];
    const double ms = has_failed ? 0 : outcome.ratios[number] * cover_ms(site, run);
    const records::Trial trial{run.workload, batch[number].candidate, ms, outcome.failure};
    under_way_.erase({trial.workload, trial.candidate});
    note(trial);
    if (ms > 0 || has_failed) news_.push_back(trial);
  }
}

Choices Search::best(double least_gain) const {
  Choices choices;
  for (const Site& site : space_.sites) {
    const Cutting cutting = best_cutting(site);
    if (cutting.ms >= (1 - least_gain) * untuned_ms(site)) continue;
    if (cutting.lengths != site.untuned) choices[site.workload] = to_choice(cutting.lengths);
    for (const size_t run : site.runs_of(cutting.lengths)) {
      const Slot& slot = slots_.at(site.runs[run].workload);
      const Pick pick = best_of(slot);
      if (!slot.untuned || slot.untuned->candidate != pick.candidate)
        choices[site.runs[run].workload] = pick.candidate;
    }
  }
  return choices;
}

double Search::expected_ratio() const {
  double tuned = 0;
  double untuned = 0;
  for (const Site& site : space_.sites) {
    tuned += static_cast<double>(site.instances.size()) * best_cutting(site).ms;
    untuned += static_cast<double>(site.instances.size()) * untuned_ms(site);
  }
  return untuned > 0 ? tuned / untuned : 1;
}

}  // namespace strop::tune
