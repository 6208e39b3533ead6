// How threads share a job.
//
// One step is open at a time, and the ticket says which. Its tasks are grouped into units (one task each,
// unless there are very many), and the units are divided evenly into one share for each worker. A worker
// takes its own from the front, and then those of the others from the back. Whoever finishes the last unit
// opens the next step. So nobody waits for a worker to arrive, only for the units that it has taken.
//
// A worker reads the job only while it holds a unit, or has just finished the last: either keeps the caller,
// who owns the job's memory, waiting. At other times it reads only the crew's atomics.
#include "runtime/drivers/cpu/crew.hpp"

#include <pthread.h>

#include <algorithm>
#include <csignal>
#include <limits>
#include <optional>
#include <system_error>
#include <thread>

#include "base/waiting.hpp"
#include "runtime/drivers/cpu/float_mode.hpp"

namespace strop::runtime::cpu {
namespace {

constexpr int64_t most_units = std::numeric_limits<uint16_t>::max();
// Long enough to catch the next run of a loop, and short enough to cost nothing between a camera's frames.
constexpr std::chrono::microseconds spin_before_sleeping{200};

int64_t tasks_per_unit(int64_t tasks) { return (tasks - 1) / most_units + 1; }

// Rounds up, so that the caller's share is never the empty one.
int share_start(int units, int width, int worker) { return (units * worker + width - 1) / width; }

// Threads started meanwhile inherit the mask, and so leave the application's signals to its own threads.
class BlockedSignals {
 public:
  BlockedSignals() {
    sigset_t blocked;
    sigfillset(&blocked);
    for (const int own : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGPROF}) sigdelset(&blocked, own);
    pthread_sigmask(SIG_BLOCK, &blocked, &before_);
  }
  ~BlockedSignals() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }
  BlockedSignals(const BlockedSignals&) = delete;
  BlockedSignals& operator=(const BlockedSignals&) = delete;

 private:
  sigset_t before_{};
};

}  // namespace

Crew::Crew() { workers_[0] = std::make_unique<Worker>(); }

int Crew::grow(int width) {
  for (; size_ < width; ++size_) {
    workers_[size_] = std::make_unique<Worker>();
    const BlockedSignals blocked;
    try {
      std::thread(&Crew::serve, this, size_).detach();
    } catch (const std::system_error&) {
      return size_;
    }
  }
  return width;
}

void Crew::run(const Job& job, int width) {
  const uint32_t serial = ticket_.load(std::memory_order_relaxed).serial;
  // Serial numbers wrap, so a share that was long unused could otherwise pass for one of this run.
  for (int i = 0; i < width; ++i) workers_[i]->claims.store({serial, 0, 0}, std::memory_order_release);
  job_ = job;
  open(nullptr, {serial, 0, static_cast<uint16_t>(width)});

  // Both sides exchange, so either a worker sees the ticket before it sleeps, or this sees that it sleeps.
  for (int i = 1; i < width; ++i) {
    std::atomic<uint32_t>& asleep = workers_[i]->asleep;
    if (asleep.exchange(0) != 0) wake(asleep);
  }
  follow(0);
}

// Opens the next step, or ends the run.
void Crew::open(const Step* finished, Ticket last) {
  const Step* const step = job_.itinerary->after(finished);
  Ticket ticket{last.serial + 1, 0, 0};
  if (step != nullptr) {
    ticket.units = static_cast<uint16_t>((step->tasks - 1) / tasks_per_unit(step->tasks) + 1);
    ticket.width = last.width;
    step_ = step;
    unfinished_.store(ticket.units, std::memory_order_relaxed);
  }
  ticket_.store(ticket, std::memory_order_release);
}

// Takes a unit of `owner`'s share and returns its number, or -1 if none is left.
int Crew::claim(Ticket ticket, int owner, bool from_front) {
  const int start = share_start(ticket.units, ticket.width, owner);
  const int end = share_start(ticket.units, ticket.width, owner + 1);
  if (start == end) return -1;
  std::atomic<Claims>& claims = workers_[owner]->claims;
  Claims found = claims.load(std::memory_order_acquire);
  while (true) {
    Claims next = found;
    if (found.serial != ticket.serial) {
      // Either nobody has touched this share in this step, or the step is over.
      if (ticket_.load(std::memory_order_acquire).serial != ticket.serial) return -1;
      next = {ticket.serial, 0, 0};
    }
    if (next.front + next.back == end - start) return -1;
    const int unit = from_front ? start + next.front++ : end - ++next.back;
    if (claims.compare_exchange_weak(found, next, std::memory_order_acq_rel, std::memory_order_acquire))
      return unit;
  }
}

// Does all that this worker can of one step.
void Crew::work(Ticket ticket, int self) {
  if (ticket.units == 1 && self != 0) return;
  int64_t previous = -1;
  for (int distance = 0; distance < ticket.width; ++distance) {
    const int owner = (self + distance) % ticket.width;
    int unit = claim(ticket, owner, distance == 0);
    if (unit < 0) continue;

    const Step* const step = step_;
    const int64_t length = tasks_per_unit(step->tasks);
    std::byte* const scratch = job_.scratch + static_cast<size_t>(self) * job_.scratch_stride;
    int finished = 0;
    for (; unit >= 0; unit = claim(ticket, owner, distance == 0), ++finished) {
      const int64_t end = std::min((unit + 1) * length, step->tasks);
      for (int64_t task = unit * length; task < end; previous = task++) {
        step->kernel(step->buffers, job_.symbols, scratch, task, previous);
      }
    }
    // Counted before looking at the next share, so that the last to finish opens the next step at once.
    if (unfinished_.fetch_sub(finished, std::memory_order_acq_rel) == finished) {
      open(step, ticket);
      return;
    }
  }
}

// Works on each step that opens, for as long as the run includes this worker.
void Crew::follow(int self) {
  std::optional<uint32_t> seen;
  SpinWait wait;
  while (true) {
    const Ticket ticket = ticket_.load(std::memory_order_acquire);
    if (self >= ticket.width) return;
    if (ticket.serial == seen) {
      wait.pause();
    } else {
      seen = ticket.serial;
      work(ticket, self);
      wait = {};
    }
  }
}

void Crew::await_run(int self) {
  const auto is_wanted = [&] { return self < ticket_.load(std::memory_order_relaxed).width; };
  for (SpinWait wait; wait.waited() < spin_before_sleeping; wait.pause()) {
    if (is_wanted()) return;
  }
  std::atomic<uint32_t>& asleep = workers_[self]->asleep;
  asleep.exchange(1);
  if (!is_wanted()) sleep_while(asleep, 1);
  asleep.exchange(0);
}

void Crew::serve(int self) {
  pthread_setname_np(pthread_self(), "strop-worker");
  const KernelFloatMode mode;
  while (true) {
    await_run(self);
    follow(self);
  }
}

}  // namespace strop::runtime::cpu
