#include "timing/rig.hpp"

#include <atomic>
#include <chrono>
#include <deque>
#include <exception>
#include <thread>

#include "base/interruption.hpp"
#include "base/process.hpp"
#include "base/thread.hpp"
#include "runtime/clock.hpp"

namespace strop::timing {
namespace {

using Clock = std::chrono::steady_clock;
using runtime::seconds_since;

// At a usual rate of frames this is one sleep, since each waking counts as processor time.
void pause_until(Clock::time_point start, double due) {
  constexpr double longest_sleep = 0.2;
  for (double left = 0; (left = due - seconds_since(start)) > 0; check_interruption())
    std::this_thread::sleep_for(std::chrono::duration<double>(std::min(left, longest_sleep)));
}

// A context with outputs of its own.
class Stream {
 public:
  Stream(runtime::Context& context, std::span<const runtime::TensorView> inputs)
      : context_(context), inputs_(inputs), shapes_(context.model().output_shapes(inputs)) {
    for (const Extents& shape : shapes_) {
      const DType dtype = context.model().artifact().outputs[outputs_.size()].type.dtype;
      memory_.push_back(Bytes::reserve(static_cast<size_t>(element_count(shape) * size_of(dtype))));
      outputs_.push_back({memory_.back().writable(), dtype, shape});
    }
  }

  void warm_up(double seconds) {
    if (seconds <= 0) return;
    const Clock::time_point start = Clock::now();
    for (bool is_first = true; is_first || seconds_since(start) < seconds; is_first = false)
      context_.run(inputs_, outputs_);
  }

  Round time(const Pace& pace) {
    Round round;
    const Clock::time_point start = Clock::now();
    double due = 0;
    while (round.ms.empty() || (round.seconds < pace.seconds && std::ssize(round.ms) < pace.most_runs)) {
      const Clock::time_point began = Clock::now();
      context_.run(inputs_, outputs_);
      round.ms.push_back(seconds_since(began) * 1e3);
      add_detail(pace.detail, round);
      if (pace.fps > 0) {
        due += 1 / pace.fps;
        // As a camera does, this drops the frames that it is too late for.
        if (const double now = seconds_since(start); now > due) {
          ++round.late_runs;
          due = now;
        }
        pause_until(start, due);
      }
      round.seconds = seconds_since(start);
    }
    return round;
  }

 private:
  void add_detail(Detail detail, Round& round) {
    if (detail == Detail::none) return;
    if (detail == Detail::stages || context_.model().program().gpu)
      round.stages.push_back(context_.run_staged(inputs_, outputs_));
    if (detail == Detail::launches) round.traces.push_back(context_.run_traced(inputs_, outputs_));
  }

  runtime::Context& context_;
  std::span<const runtime::TensorView> inputs_;
  std::vector<Extents> shapes_;
  std::vector<Bytes> memory_;
  std::vector<runtime::TensorView> outputs_;
};

class LocalRig final : public Rig {
 public:
  LocalRig(std::shared_ptr<const runtime::Model> model, runtime::Context& context,
           std::span<const runtime::TensorView> inputs)
      : model_(std::move(model)), inputs_(inputs) {
    streams_.emplace_back(context, inputs);
  }

  Round time(const Pace& pace) override {
    const auto count = static_cast<size_t>(pace.concurrency);
    while (streams_.size() < count) streams_.emplace_back(contexts_.emplace_back(model_), inputs_);
    if (pace.warm_up > 0) on_streams(count, [&](size_t stream) { streams_[stream].warm_up(pace.warm_up); });

    std::vector<Round> rounds(count);
    const double cpu_before = process_cpu_seconds();
    const double caller_before = thread_cpu_seconds();
    on_streams(count, [&](size_t stream) { rounds[stream] = streams_[stream].time(pace); });
    Round& all = rounds[0];
    all.cpu_seconds = process_cpu_seconds() - cpu_before;
    all.caller_cpu_seconds = thread_cpu_seconds() - caller_before;
    for (const Round& other : std::span(rounds).subspan(1)) {
      all.ms.insert(all.ms.end(), other.ms.begin(), other.ms.end());
      all.seconds += other.seconds;
      all.late_runs += other.late_runs;
    }
    all.seconds /= pace.concurrency;
    return std::move(all);
  }

  MachineState look() override { return look_at_machine(model_->place()); }

 private:
  // Not `parallel_for`, which has only as many threads as there are processors.
  static void on_streams(size_t count, const std::function<void(size_t)>& job) {
    std::exception_ptr failure;
    std::atomic<bool> has_failed = false;
    const auto guarded = [&](size_t stream) {
      try {
        job(stream);
      } catch (...) {
        if (!has_failed.exchange(true)) failure = std::current_exception();
      }
    };
    // Only the caller's thread hears of Ctrl-C, and the others may be in an endless loop.
    const auto follow = [&](size_t stream) {
      Interruptible work([&] {
        if (has_failed) throw std::exception();
      });
      guarded(stream);
    };
    {
      std::vector<Thread> others;
      for (size_t stream = 1; stream < count; ++stream) others.emplace_back([&, stream] { follow(stream); });
      guarded(0);
    }
    if (failure) std::rethrow_exception(failure);
  }

  std::shared_ptr<const runtime::Model> model_;
  std::span<const runtime::TensorView> inputs_;
  std::deque<runtime::Context> contexts_;
  std::deque<Stream> streams_;
};

}  // namespace

std::unique_ptr<Rig> make_rig(std::shared_ptr<const runtime::Model> model, runtime::Context& context,
                              std::span<const runtime::TensorView> inputs) {
  return std::make_unique<LocalRig>(std::move(model), context, inputs);
}

}  // namespace strop::timing
