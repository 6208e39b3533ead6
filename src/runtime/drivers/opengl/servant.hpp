#pragma once

#include <atomic>
#include <chrono>
#include <exception>
#include <functional>
#include <mutex>

#include "base/thread.hpp"

namespace strop::runtime::opengl {

/// A thread that does jobs for others, one at a time. A context stays current on one: to make it current on
/// the caller's thread would cost more at each run, and displace the caller's own.
class Servant {
 public:
  /// Each side spins for as long as `patience` before it sleeps.
  explicit Servant(std::chrono::nanoseconds patience);
  ~Servant();
  /// Returns when `job` has, and throws what it threw.
  void perform(const std::function<void()>& job);

 private:
  struct alignas(64) Signal {
    void raise();
    void await(uint32_t old_count, std::chrono::nanoseconds patience);
    std::atomic<uint32_t> count = 0;
    std::atomic<bool> has_sleeper = false;
  };
  void serve();

  Signal posted_;
  Signal done_;
  std::chrono::nanoseconds patience_;
  std::mutex turn_;
  const std::function<void()>* job_ = nullptr;
  std::exception_ptr failure_;
  Thread thread_;
};

}  // namespace strop::runtime::opengl
