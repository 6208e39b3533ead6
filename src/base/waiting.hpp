#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>

namespace strop {

/// Sleeps, using no processor time, for as long as `word` holds `value`.
void sleep_while(const std::atomic<uint32_t>& word, uint32_t value);
/// Wakes the threads that sleep on `word`, after it has been changed.
void wake(const std::atomic<uint32_t>& word);

/// One wait in a loop. It spins at first, and later offers the processor to other threads, one of which may
/// be the thread that it waits for. It goes by the clock, since a pause takes from 1 to 140 cycles by
/// processor.
class SpinWait {
 public:
  void pause();
  /// Counted from the first look at the clock, which a short wait never takes.
  [[nodiscard]] std::chrono::nanoseconds waited() const { return waited_; }

 private:
  uint32_t spins_ = 0;
  std::chrono::steady_clock::time_point start_;
  std::chrono::nanoseconds waited_{0};
};

}  // namespace strop
