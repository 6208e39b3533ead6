#include "base/waiting.hpp"

#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>

namespace strop {
namespace {

constexpr uint32_t spins_per_look = 32;
constexpr std::chrono::microseconds spin_before_yielding{50};

void relax_processor() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");  // `yield` takes no time on most cores
#endif
}

}  // namespace

// Not std::atomic::wait: libstdc++ counts waiters in a table that a forked child inherits without the
// waiters.
void sleep_while(const std::atomic<uint32_t>& word, uint32_t value) {
  while (word.load() == value) syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, value, nullptr, nullptr, 0);
}

void wake(const std::atomic<uint32_t>& word) {
  syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, INT_MAX, nullptr, nullptr, 0);
}

void SpinWait::pause() {
  if (waited_ >= spin_before_yielding) {
    sched_yield();
  } else {
    relax_processor();
    if (++spins_ % spins_per_look != 0) return;
    if (spins_ == spins_per_look) start_ = std::chrono::steady_clock::now();
  }
  waited_ = std::chrono::steady_clock::now() - start_;
}

}  // namespace strop
