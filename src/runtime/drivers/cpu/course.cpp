#include "runtime/drivers/cpu/course.hpp"

#include <algorithm>
#include <utility>

#include "runtime/shapes.hpp"
#include "runtime/status.hpp"

namespace strop::runtime::cpu {

Course::Course(const artifact::Artifact& artifact, const artifact::Program& program, std::span<Step> steps)
    : program_(program),
      steps_(steps),
      given_(artifact.symbols.size()),
      table_(artifact.symbols.size() + artifact::status_words) {
  const SymbolSlots slots = slots_of(artifact.symbols);
  for (const artifact::Launch& launch : program.launches) {
    rules_.push_back(
        {{launch.condition, slots},
         {launch.tasks, slots},
         depends_on_data(artifact, launch.condition) || depends_on_data(artifact, launch.tasks)});
    if (rules_.back().follows_launches || launch.repeats_from) is_straight_ = false;
    // A short loop, such as a recurrent layer's, reads the same weights again at once. Where they overflow
    // the cache, it still has those that were read last.
    constexpr size_t longest_short_loop = 3;
    if (launch.repeats_from && rules_.size() - *launch.repeats_from <= longest_short_loop) {
      for (Rule& rule : std::span(rules_).subspan(*launch.repeats_from)) rule.alternates = true;
    }
  }
}

void Course::start(std::span<const int64_t> symbols) {
  std::fill(std::ranges::copy(symbols, table_.begin()).out, table_.end(), 0);
  failed_.reset();
  paused_at_.reset();
  interruptible_ = nullptr;
  if (has_counts_ && std::ranges::equal(symbols, given_)) return;
  std::ranges::copy(symbols, given_.begin());
  most_tasks_ = 0;
  for (size_t i = 0; i < steps_.size(); ++i) {
    steps_[i].tasks =
        rules_[i].follows_launches ? program_.launches[i].tasks.bounds().max : rules_[i].count(symbols);
    most_tasks_ = std::max(most_tasks_, steps_[i].tasks);
  }
  has_counts_ = true;
}

const Step* Course::after(const Step* finished) {
  size_t next = finished == nullptr ? std::exchange(paused_at_, {}).value_or(0) : 0;
  if (finished != nullptr) {
    const auto last = static_cast<size_t>(finished - steps_.data());
    if (table_[given_.size()] != 0) {
      failed_ = last;
      return nullptr;
    }
    next = last + 1;
    if (!is_straight_) {
      const std::optional<uint32_t>& again = program_.launches[last].repeats_from;
      if (again && rules_[last].condition(table_) >= 1) next = *again;
      if (rules_[last].alternates) steps_[last].is_backwards = !steps_[last].is_backwards;
      if (next <= last && interruptible_ != nullptr && interruptible_->is_due()) {
        paused_at_ = next;
        return nullptr;
      }
    }
  }
  for (; next < steps_.size(); ++next) {
    if (!is_straight_ && rules_[next].follows_launches) steps_[next].tasks = rules_[next].count(table_);
    if (steps_[next].tasks > 0) return &steps_[next];
  }
  return nullptr;
}

void Course::check() const {
  if (failed_) refuse_for(program_.launches[*failed_].failures, std::span(table_).subspan(given_.size()));
}

}  // namespace strop::runtime::cpu
