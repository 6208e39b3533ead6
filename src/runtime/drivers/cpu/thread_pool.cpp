#include "runtime/drivers/cpu/thread_pool.hpp"

#include <pthread.h>

#include <algorithm>
#include <mutex>
#include <vector>

#include "base/processors.hpp"
#include "runtime/drivers/cpu/crew.hpp"
#include "runtime/drivers/cpu/float_mode.hpp"

namespace strop::runtime::cpu {
namespace {

// The crews of the process, shared by its models. It is never destroyed, so exit need not wait for a thread.
struct Pool {
  std::mutex mutex;
  std::vector<Crew*> idle;
  size_t crews = 0;
  int busy_threads = 0;
  const int processors = hardware_thread_count();
};

std::atomic<Pool*> current_pool = nullptr;

// A forked child has none of the workers, and perhaps a locked mutex. It starts a pool of its own.
[[maybe_unused]] const int forgets_at_fork = pthread_atfork(nullptr, nullptr, [] { current_pool = nullptr; });

Pool& process_pool() {
  Pool* pool = current_pool.load();
  if (pool != nullptr) return *pool;
  auto fresh = std::make_unique<Pool>();
  return current_pool.compare_exchange_strong(pool, fresh.get()) ? *fresh.release() : *pool;
}

// One run's part of the processors, with a crew if that is more than the caller's own.
class Lease {
 public:
  explicit Lease(int threads) : pool_(process_pool()) {
    const std::scoped_lock lock(pool_.mutex);
    width_ = std::clamp(std::max(pool_.processors, threads) - pool_.busy_threads, 1, threads);
    if (width_ > 1) {
      if (pool_.idle.empty()) {
        pool_.idle.reserve(++pool_.crews);  // so that giving one back cannot fail
        pool_.idle.push_back(new Crew);
      }
      // The one used last, whose workers may still be spinning.
      crew_ = pool_.idle.back();
      pool_.idle.pop_back();
    }
    pool_.busy_threads += width_;
  }

  ~Lease() {
    const std::scoped_lock lock(pool_.mutex);
    if (crew_ != nullptr) pool_.idle.push_back(crew_);
    pool_.busy_threads -= width_;
  }

  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;

  /// Returns how many workers there are to use.
  int start_workers() { return crew_ == nullptr ? 1 : crew_->grow(width_); }
  Crew& crew() { return *crew_; }

 private:
  Pool& pool_;
  Crew* crew_ = nullptr;
  int width_ = 1;
};

void run_alone(const Job& job) {
  for (const Step* step = job.itinerary->after(nullptr); step != nullptr; step = job.itinerary->after(step)) {
    for (int64_t task = 0; task < step->tasks; ++task) {
      step->kernel(step->buffers, job.symbols, job.scratch, task, task - 1);
    }
  }
}

}  // namespace

void prepare_threads(int threads) { Lease(threads).start_workers(); }

void run_job(const Job& job, int threads) {
  Lease lease(static_cast<int>(std::clamp<int64_t>(job.most_tasks, 1, threads)));
  const int width = lease.start_workers();
  const KernelFloatMode mode;
  if (width == 1) {
    run_alone(job);
  } else {
    lease.crew().run(job, width);
  }
}

}  // namespace strop::runtime::cpu
