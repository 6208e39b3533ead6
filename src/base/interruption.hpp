#pragma once

#include <chrono>
#include <functional>
#include <optional>

namespace strop {

/// While it lives, long work on its thread calls `poll` every few hundredths of a second, and is ended by
/// whatever that throws. Short work never calls it.
class Interruptible {
 public:
  explicit Interruptible(std::function<void()> poll);
  ~Interruptible();
  Interruptible(const Interruptible&) = delete;
  Interruptible& operator=(const Interruptible&) = delete;

  /// This thread's, or null.
  static Interruptible* current();

  /// Any one thread at a time may ask this.
  bool is_due();
  void check();
  /// Whether `poll` has thrown.
  [[nodiscard]] bool is_interrupted() const { return is_interrupted_; }

 private:
  std::function<void()> poll_;
  Interruptible* outer_;
  std::optional<std::chrono::steady_clock::time_point> due_;
  bool is_interrupted_ = false;
};

/// For the places where work can be abandoned. No lock may be held that a holder of Python's GIL waits for.
inline void check_interruption() {
  if (Interruptible* interruptible = Interruptible::current()) interruptible->check();
}

/// For a handler that goes on after any failure, which must let an interruption through.
inline bool is_interrupted() {
  return Interruptible::current() != nullptr && Interruptible::current()->is_interrupted();
}

}  // namespace strop
