#include "runtime/drivers/cpu/thread_pool.hpp"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <filesystem>
#include <functional>
#include <numeric>
#include <random>
#include <thread>
#include <utility>

#include "base/process.hpp"

namespace strop::runtime::cpu {
namespace {

using Body = std::function<void(int worker, int64_t task, int64_t previous)>;

struct Launch {
  int64_t tasks;
  Body body;
};

struct InOrder final : Itinerary {
  std::vector<Step> steps;

  const Step* after(const Step* finished) override {
    const Step* next = finished == nullptr ? steps.data() : finished + 1;
    return next == steps.data() + steps.size() ? nullptr : next;
  }
};

// Each worker's scratch holds its number.
void run(const std::vector<Launch>& launches, int threads) {
  const auto call = [](void* const* buffers, int64_t*, void* scratch, int64_t task, int64_t previous) {
    (*static_cast<const Body*>(buffers[0]))(*static_cast<int*>(scratch), task, previous);
  };
  std::vector<int> numbers(threads);
  std::iota(numbers.begin(), numbers.end(), 0);
  std::vector<void*> buffers;
  buffers.reserve(launches.size());
  InOrder itinerary;
  int64_t most_tasks = 0;
  for (const Launch& launch : launches) {
    if (launch.tasks <= 0) continue;
    most_tasks = std::max(most_tasks, launch.tasks);
    itinerary.steps.push_back({call, &buffers.emplace_back(const_cast<Body*>(&launch.body)), launch.tasks});
  }
  run_job({&itinerary, most_tasks, nullptr, reinterpret_cast<std::byte*>(numbers.data()), sizeof(int)},
          threads);
}

// Gives up in the end, so that a broken pool fails and does not hang.
bool eventually(const std::function<bool()>& holds) {
  for (int tries = 0; tries < 200000 && !holds(); ++tries) usleep(100);
  return holds();
}

// Whether `threads` tasks were all running at one moment.
bool runs_side_by_side(int threads) {
  std::atomic<int> started = 0;
  std::atomic<bool> met = true;
  const Body meet = [&](int, int64_t, int64_t) {
    ++started;
    if (!eventually([&] { return started == threads; })) met = false;
  };
  run({{threads, meet}}, threads);
  return met;
}

// The counts are plain memory, so ThreadSanitizer sees it if one step is not ordered before the next.
int faults_in_random_job(std::mt19937& random, int threads) {
  std::vector<std::vector<int>> counts(random() % 12);
  std::vector<std::vector<int64_t>> last(counts.size(), std::vector<int64_t>(threads, -1));
  std::atomic<int> faults = 0;
  const auto all_once = [&](size_t step) {
    return std::ranges::count(counts[step], 1) == std::ssize(counts[step]);
  };
  std::vector<Launch> launches;
  for (size_t step = 0; step < counts.size(); ++step) {
    counts[step].resize(random() % (random() % 2 == 0 ? 4 : 40));
    const auto slow = static_cast<int64_t>(random() % 16);
    const Body body = [&, step, slow](int worker, int64_t task, int64_t previous) {
      if (step > 0 && !all_once(step - 1)) ++faults;
      if (previous != std::exchange(last[step][worker], task)) ++faults;
      if (task == slow) std::this_thread::yield();
      ++counts[step].at(task);
    };
    launches.push_back({std::ssize(counts[step]), body});
  }
  run(launches, threads);
  for (size_t step = 0; step < counts.size(); ++step) faults += all_once(step) ? 0 : 1;
  return faults;
}

auto thread_count() { return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {}); }

TEST(ThreadPool, EachTaskRunsOnceAfterTheStepBeforeAndKnowsItsPrevious) {
  std::mt19937 random(1);
  for (int round = 0; round < 1000; ++round) {
    ASSERT_EQ(faults_in_random_job(random, 1 + round % 5), 0) << "round " << round;
    if (round % 50 == 0) usleep(1000);  // so that some runs find the workers asleep
  }
}

TEST(ThreadPool, VeryManyTasksEachRunOnce) {
  for (const int64_t tasks : {65535, 65536, 200003}) {
    std::vector<int> counts(tasks);
    run({{tasks, [&](int, int64_t task, int64_t) { ++counts.at(task); }}}, 3);
    EXPECT_EQ(std::ranges::count(counts, 1), tasks);
  }
}

TEST(ThreadPool, ARunAloneGetsAllItsThreads) {
  for (const int threads : {2, 5, 3}) EXPECT_TRUE(runs_side_by_side(threads)) << threads;
}

TEST(ThreadPool, AFreeWorkerTakesItsShareInOrderAndThenAnothersFromTheBack) {
  std::atomic<bool> caller_started = false;
  std::atomic<int> finished = 0;
  std::vector<int64_t> taken_by_other;
  const Body body = [&](int worker, int64_t task, int64_t) {
    if (worker == 0) {
      caller_started = true;
      eventually([&] { return finished == 7; });
    } else {
      eventually([&] { return caller_started.load(); });
      taken_by_other.push_back(task);
      ++finished;
    }
  };
  run({{8, body}}, 2);
  EXPECT_EQ(taken_by_other, (std::vector<int64_t>{4, 5, 6, 7, 3, 2, 1}));
}

TEST(ThreadPool, ASingleTaskRunsOnTheCaller) {
  std::atomic<int> elsewhere = 0;
  const auto caller = std::this_thread::get_id();
  std::vector<Launch> launches;
  for (int i = 0; i < 500; ++i) {
    launches.push_back({4, [](int, int64_t, int64_t) {}});
    launches.push_back(
        {1, [&](int, int64_t, int64_t) { elsewhere += std::this_thread::get_id() != caller ? 1 : 0; }});
  }
  run(launches, 3);
  EXPECT_EQ(elsewhere, 0);
}

TEST(ThreadPool, RunsFromSeveralThreadsOverlap) {
  std::atomic<int> inside = 0;
  const Body meet = [&](int, int64_t task, int64_t) {
    if (task == 0) ++inside;
    EXPECT_TRUE(eventually([&] { return inside == 3; }));
  };
  std::vector<std::jthread> callers;
  for (unsigned seed = 0; seed < 3; ++seed) {
    callers.emplace_back([&, seed] {
      run({{2, meet}}, 2);
      std::mt19937 random(seed);
      for (int round = 0; round < 300; ++round) EXPECT_EQ(faults_in_random_job(random, 2 + round % 5), 0);
    });
  }
}

TEST(ThreadPool, WorkersAreReusedAndSleepBetweenRuns) {
  ASSERT_TRUE(runs_side_by_side(4));
  const auto threads = thread_count();
  for (int i = 0; i < 5; ++i) ASSERT_TRUE(runs_side_by_side(4));
  EXPECT_LE(thread_count(), threads);
  EXPECT_TRUE(eventually([] {
    return std::ranges::all_of(std::filesystem::directory_iterator("/proc/self/task"), [](const auto& task) {
      const std::string status = read_system_file(task.path() / "status");
      return system_field(status, "Name") != "strop-worker" || system_field(status, "State").starts_with('S');
    });
  }));
}

TEST(ThreadPool, EveryWorkerHasOneFloatModeAndTheCallersIsRestored) {
  const volatile float subnormal = 1e-40F;
  const volatile float tiny = 1e-20F;
  const auto is_kernel_mode = [&] { return subnormal * 2 == 0 && tiny * tiny == 0 && 1 + tiny == 1; };
  std::atomic<int> started = 0;
  const Body check = [&](int, int64_t, int64_t) {
    EXPECT_TRUE(is_kernel_mode());
    ++started;
    eventually([&] { return started == 3; });
  };
  std::fesetround(FE_UPWARD);
  run({{3, check}}, 3);
  EXPECT_TRUE(subnormal * 2 > 0 && 1 + tiny > 1);
  std::fesetround(FE_TONEAREST);
}

TEST(ThreadPool, AForkedChildStartsItsOwnWorkersAndExitsCleanly) {
  ASSERT_TRUE(runs_side_by_side(3));
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) std::exit(runs_side_by_side(3) ? 0 : 1);
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  EXPECT_TRUE(runs_side_by_side(3));
}

}  // namespace
}  // namespace strop::runtime::cpu
