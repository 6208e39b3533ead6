#pragma once

#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "tune/space.hpp"

namespace strop::tune {

/// Decides what to try next, and what is best so far. It neither compiles nor runs anything.
class Search {
 public:
  struct Start {
    /// By untuned workload: one kernel's time, and the part of it that could be gained. That may be left out.
    std::map<std::string, double> untuned_ms;
    std::map<std::string, double> slack;
    std::vector<records::Trial> earlier;
    bool tries_all = false;  ///< rather than going where most is to gain
  };

  /// It borrows the space.
  Search(const Space& space, const Start& start);

  /// Empty when nothing is left, but for batches that are under way. With `settles`, it only times again
  /// those that may be best.
  Batch propose(bool settles);
  /// The ratio above which each of its trials is of no interest.
  [[nodiscard]] std::vector<double> hopes_of(const Batch& batch) const;
  /// A batch that failed comes again in halves, until one trial is to blame.
  void record(const Batch& batch, const Outcome& outcome);
  void condemn(const std::string& workload, const std::string& candidate, const std::string& reason);

  /// What has been learnt since the last call, for the database.
  std::vector<records::Trial> take_news() { return std::exchange(news_, {}); }

  /// Where it differs from the untuned model by a gain of more than `least_gain` of a site's time.
  [[nodiscard]] Choices best(double least_gain = 0) const;
  /// The time of those kernels over that of the untuned ones, as far as trials tell.
  [[nodiscard]] double expected_ratio() const;

 private:
  struct Tried {
    std::vector<double> ms;
    bool is_out = false;  ///< it failed, or is not offered
  };
  struct Pick {
    std::string candidate;
    double ms = 0;
  };
  struct Slot {
    const std::vector<Offer>* offers = nullptr;
    std::map<std::string, Tried> tried;
    std::optional<Pick> untuned;  ///< if the untuned model has this workload
    double slack = 1;
    int turns = 0;
  };
  struct Cutting {
    Lengths lengths;
    double ms = 0;
  };
  /// How much another trial of a site may gain, and the cutting to make it in.
  struct Prospect {
    double gain = 0;
    Lengths lengths;
  };
  using Cost = std::function<double(const Run&)>;

  void adopt(const Start& start);
  void note(const records::Trial& trial);
  [[nodiscard]] static Pick best_of(const Slot& slot);
  /// A candidate that may be the best, and has too few samples to tell.
  [[nodiscard]] std::optional<std::string> contender(const std::string& workload) const;
  /// The most promising of those that have not been tried.
  [[nodiscard]] std::optional<std::string> newcomer(const std::string& workload) const;
  [[nodiscard]] double cover_ms(const Site& site, const Run& run) const;
  [[nodiscard]] double hoped_ms(const Site& site, const Run& run) const;
  /// The cheapest way to cut the site, with the run `through` if there is one.
  [[nodiscard]] static Cutting cheapest(const Site& site, const Cost& cost, const Run* through = nullptr);
  [[nodiscard]] Cutting best_cutting(const Site& site) const;
  [[nodiscard]] double untuned_ms(const Site& site) const;
  [[nodiscard]] Prospect prospect(const Site& site, bool settles) const;

  const Space& space_;
  bool tries_all_;
  std::map<std::string, Slot> slots_;  ///< by workload
  std::set<std::pair<std::string, std::string>> under_way_;
  std::deque<Batch> retries_;  ///< to be proposed again
  std::vector<records::Trial> news_;
};

}  // namespace strop::tune
