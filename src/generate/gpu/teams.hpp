#pragma once

#include <algorithm>
#include <functional>
#include <utility>
#include <vector>

#include "generate/gpu/work.hpp"

// Work-items that share a row: how they take turns along it, and how they combine what they found.
namespace strop::generate::gpu {

/// The largest work-group that is worth having, a power of two.
int largest_group(const Gpu& gpu);

/// As `Work::waits`, what it costs to fetch code that each item runs only once. In a short launch that is
/// several times the cost of running it.
inline double fetching_waits(double instructions) { return instructions / 50; }

/// No load takes less of `Work::loaded_bytes` than this.
inline constexpr int64_t least_load_bytes = 8;

/// `position`, or else the last of `count`, which must be at least 1 where this is used.
Index nearest_within(Builder& b, const Index& position, const Index& count);

/// How values are combined.
struct Fold {
  graph::Reduction reduction = graph::Reduction::sum;
  /// A maximum may lose a NaN, which makes it much cheaper.
  bool is_lax = false;

  [[nodiscard]] Value of(Builder& b, std::vector<Value> values) const;
  [[nodiscard]] Value of_lanes(Builder& b, Value vector) const;
};
inline constexpr Fold summing{graph::Reduction::sum};
/// For a softmax, where a NaN still reaches every result through the sum of the powers.
inline constexpr Fold lax_maximum{graph::Reduction::max, true};

/// One element that an item visits. Beyond the end it stands on the last one, so that loads need no branch.
struct Step {
  Index position;
  kernel::Condition is_real;
  size_t slot = 0;  ///< in its batch
};

/// `members` items take `count` elements in turn. Each visits a `batch` in one round, without a loop, so that
/// those loads are in flight together.
struct Turns {
  Index member;
  int members = 1;
  Index count;
  int batch = 1;

  [[nodiscard]] Index rounds() const { return ceil_divide(count, int64_t{members} * batch); }
  std::vector<Step> steps(Builder& b, const Index& round) const;
  /// Gives `use` each real step and what `load` gave for it, after all the loads of its batch.
  void sweep(Builder& b, const std::function<Value(const Step&)>& load,
             const std::function<void(const Step&, Value)>& use) const;
  /// The reduction of this item's terms.
  Value accumulate(Builder& b, Fold how, kernel::Type type,
                   const std::function<Value(const Step&)>& term) const;
};

/// A work-group as teams of equal size.
struct TeamShape {
  int members = 1;  ///< a power of two
  int teams = 1;
  bool members_are_neighbours = true;  ///< or else neighbouring items are in different teams
  int exchange_width = 0;  ///< members among so many items combine 32-bit values without shared memory

  [[nodiscard]] int size() const { return members * teams; }
};

/// For `TeamShape::exchange_width`, which needs whole warps.
int exchange_width(const Gpu& gpu, int group_size);

/// What one `Team::combine` adds to a launch.
struct Combining {
  int barriers = 0;
  int exchanges = 0;  ///< one after another
  int loads = 0;      ///< of the busiest item
  int64_t shared_bytes = 0;

  /// As `Work::barriers`.
  [[nodiscard]] double delay() const { return barriers + exchanges / 2.0; }
};
Combining combining(const TeamShape& shape, kernel::Type type);

enum class Audience : uint8_t { first_member, all_members };

class Team {
 public:
  /// Sets the size of the kernel's work-groups.
  Team(Builder& b, const TeamShape& shape);
  /// For teams that are only the first items of their group. Neighbouring items must be in different teams,
  /// with no exchanges. The rest then count as members beyond the last, whose values are left out.
  Team(Builder& b, const TeamShape& shape, Index item) : b_(b), shape_(shape), item_(std::move(item)) {}

  /// The reduction, in each first member, of what `term` gives for `count` steps, which the members take in
  /// turn.
  [[nodiscard]] Value fold_in_turns(Fold how, kernel::Type type, const Index& count, int batch,
                                    const std::function<Value(const Index& step)>& term) const;

  /// The reduction of the members' values, always in the same order. The whole group must reach this, and in
  /// a loop it must pass another barrier before it does so again.
  [[nodiscard]] Value combine(Fold how, Value own, Audience audience) const;

  [[nodiscard]] kernel::Condition is_first_member() const { return kernel::at_most(member(), 0); }
  [[nodiscard]] const Index& item() const { return item_; }
  [[nodiscard]] Index member() const {
    return shape_.members_are_neighbours ? item_ % shape_.members : item_ / shape_.teams;
  }
  /// Of this team in its group.
  [[nodiscard]] Index number() const {
    return shape_.members_are_neighbours ? item_ / shape_.members : item_ % shape_.teams;
  }

 private:
  Builder& b_;
  TeamShape shape_;
  Index item_;
};

/// Keeps the best of each kind of configuration, and drops the kinds that are far behind. Fastest first.
template <class Configuration, class Kind>
std::vector<Configuration> best_of_each_kind(std::vector<Configuration> all, Kind kind_of) {
  constexpr double far_behind = 4;
  std::ranges::stable_sort(all, {}, &Configuration::cycles);
  std::vector<Configuration> best;
  for (const Configuration& one : all) {
    if (one.cycles > far_behind * all.front().cycles) break;
    if (std::ranges::find(best, kind_of(one), kind_of) == best.end()) best.push_back(one);
  }
  return best;
}

}  // namespace strop::generate::gpu
