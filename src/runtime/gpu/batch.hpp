#pragma once

#include <memory>
#include <span>
#include <vector>

#include "runtime/drivers/gpu.hpp"
#include "runtime/watch.hpp"

namespace strop::runtime::gpu {

/// The commands that await a submission. Each run writes them over those of the last, so one that repeats it
/// allocates nothing.
class Batch {
 public:
  explicit Batch(std::unique_ptr<Queue> queue) : queue_(std::move(queue)) {}

  [[nodiscard]] Queue& queue() { return *queue_; }
  [[nodiscard]] size_t size() const { return size_; }

  /// Begins a run, and drops what a failed one left.
  void start(const Watch& watch);
  /// The command, which is the caller's to complete. Its time is charged to `launch`.
  Command& add(size_t launch, Command::Kind kind, const Range& range = {});
  /// Moves the latest command forward, to follow the first `count`.
  void advance_latest(size_t count);
  /// Runs the commands, and adds their times to the watch's.
  void submit();
  /// Hands them to a queue that has `Sharing`, and neither waits nor times them.
  void enqueue();
  /// Adds the time of a launch that the host ran to the watch's.
  void charge(size_t launch, double seconds) const;
  /// Tells the watch that a launch runs once more.
  void count(size_t launch) const {
    if (!watch_.launches.empty()) ++watch_.launches[launch].runs;
  }

 private:
  void submit_staged(std::span<const Command> commands);
  void submit_timed(std::span<const Command> commands);
  void mark_after(std::span<const Command> commands);

  std::unique_ptr<Queue> queue_;
  std::vector<Command> commands_;
  std::vector<size_t> launches_;  ///< of each command
  size_t size_ = 0;

  Watch watch_;
  std::vector<Command> marked_;
  std::vector<double> marks_;
  bool has_submitted_ = false;
  double last_delay_ = 0;  ///< by which the latest submission took longer on the host than on the device
};

}  // namespace strop::runtime::gpu
