#include "base/interruption.hpp"

#include <utility>

namespace strop {
namespace {

thread_local Interruptible* innermost_interruptible = nullptr;

}  // namespace

Interruptible::Interruptible(std::function<void()> poll)
    : poll_(std::move(poll)), outer_(std::exchange(innermost_interruptible, this)) {}

Interruptible::~Interruptible() { innermost_interruptible = outer_; }

Interruptible* Interruptible::current() { return innermost_interruptible; }

bool Interruptible::is_due() {
  constexpr std::chrono::milliseconds interval{50};
  const auto now = std::chrono::steady_clock::now();
  if (!due_) due_ = now + interval;
  return now >= *due_;
}

void Interruptible::check() {
  if (!is_due()) return;
  due_.reset();
  // What the poll itself sets to work is none of this one's business.
  const Interruptible nothing([] {});
  is_interrupted_ = true;
  poll_();
  is_interrupted_ = false;
}

}  // namespace strop
