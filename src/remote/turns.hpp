#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "base/error.hpp"
#include "base/interruption.hpp"

namespace strop::remote {

/// A mutex for holders that may keep it for ever. Ctrl-C ends a wait for it.
class Turns {
 public:
  void lock() {
    while (!take_within(std::chrono::milliseconds(20))) check_interruption();
  }

  void unlock() {
    const std::scoped_lock lock(mutex_);
    holder_ = {};
    freed_.notify_one();
  }

 private:
  bool take_within(std::chrono::milliseconds patience) {
    std::unique_lock lock(mutex_);
    if (holder_ == std::this_thread::get_id())
      refuse(Fault::input, "a signal handler cannot use a board for which its thread is waiting");
    if (!freed_.wait_for(lock, patience, [&] { return holder_ == std::thread::id(); })) return false;
    holder_ = std::this_thread::get_id();
    return true;
  }

  std::mutex mutex_;
  std::condition_variable freed_;
  std::thread::id holder_;
};

}  // namespace strop::remote
