#pragma once

#include <optional>
#include <span>
#include <vector>

#include "base/interruption.hpp"
#include "runtime/drivers/cpu/job.hpp"
#include "runtime/formula.hpp"

namespace strop::runtime::cpu {

/// Which launch of a program comes next, and with how many tasks. It owns the run's table of symbols.
class Course final : public Itinerary {
 public:
  /// `steps` has one for each launch, and is given its task counts.
  Course(const artifact::Artifact& artifact, const artifact::Program& program, std::span<Step> steps);

  /// Begins a run, with the values of the symbols that the inputs bind.
  void start(std::span<const int64_t> symbols);
  const Step* after(const Step* finished) override;
  /// Until the next `start`, a loop stops between two rounds whenever this is due. `after(nullptr)` goes on.
  void pause_for(Interruptible* interruptible) { interruptible_ = interruptible; }
  [[nodiscard]] bool is_paused() const { return paused_at_.has_value(); }

  [[nodiscard]] int64_t most_tasks() const { return most_tasks_; }
  /// The symbols, and after them the status.
  [[nodiscard]] std::span<int64_t> table() { return table_; }
  [[nodiscard]] std::span<const int64_t> symbols() const { return std::span(table_).first(given_.size()); }
  /// Refuses the run if a launch has failed.
  void check() const;

 private:
  struct Rule {
    Formula condition;
    Formula tasks;
    bool follows_launches = false;  ///< whether either uses a symbol that a launch binds
    bool alternates = false;        ///< between going forwards and backwards

    [[nodiscard]] int64_t count(std::span<const int64_t> symbols) const {
      return condition(symbols) >= 1 ? tasks(symbols) : 0;
    }
  };

  const artifact::Program& program_;
  std::span<Step> steps_;
  std::vector<Rule> rules_;
  /// Whether the inputs decide every launch, so that a run need not read the rules.
  bool is_straight_ = true;
  std::vector<int64_t> given_;  ///< by the last run's inputs
  bool has_counts_ = false;
  int64_t most_tasks_ = 0;
  std::vector<int64_t> table_;
  std::optional<size_t> failed_;
  Interruptible* interruptible_ = nullptr;
  std::optional<size_t> paused_at_;
};

}  // namespace strop::runtime::cpu
