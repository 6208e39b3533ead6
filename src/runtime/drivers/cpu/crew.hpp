#pragma once

#include <array>
#include <atomic>
#include <memory>

#include "runtime/drivers/cpu/job.hpp"

namespace strop::runtime::cpu {

inline constexpr int most_threads = 1024;

/// Threads that serve one caller at a time, who is worker 0. A crew is never destroyed, because a worker that
/// comes late may look at it after the caller has gone.
class Crew {
 public:
  Crew();
  ~Crew() = delete;

  /// Starts threads until there are `width` workers, or the system refuses. Returns how many of them exist.
  int grow(int width);
  /// Runs the job on workers 0 to `width - 1`, which must exist, and returns when every task has ended.
  void run(const Job& job, int width);

 private:
  // Two cache lines, because processors fetch them in pairs.
  static constexpr size_t apart = 128;

  /// The step that is open. A width of 0 says that the run is over.
  struct alignas(uint64_t) Ticket {
    uint32_t serial = 0;
    uint16_t units = 0;
    uint16_t width = 0;
  };
  /// How many units have been taken from each end of a share, in the step with this serial number.
  struct alignas(uint64_t) Claims {
    uint32_t serial = 0;
    uint16_t front = 0;
    uint16_t back = 0;
  };
  struct Worker {
    alignas(apart) std::atomic<Claims> claims;
    alignas(apart) std::atomic<uint32_t> asleep;
  };
  static_assert(std::atomic<Ticket>::is_always_lock_free && std::atomic<Claims>::is_always_lock_free);

  void open(const Step* finished, Ticket last);
  int claim(Ticket ticket, int owner, bool from_front);
  void work(Ticket ticket, int self);
  void follow(int self);
  void await_run(int self);
  [[noreturn]] void serve(int self);

  // One cache line holds all that changes between steps, so a waiting worker learns it in one transfer.
  alignas(apart) std::atomic<Ticket> ticket_;
  std::atomic<int> unfinished_ = 0;
  const Step* step_ = nullptr;

  alignas(apart) Job job_;
  int size_ = 1;
  std::array<std::unique_ptr<Worker>, most_threads> workers_;
};

}  // namespace strop::runtime::cpu
