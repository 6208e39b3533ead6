#include "compile/early_weights.hpp"

#include <gtest/gtest.h>

namespace strop::compile {
namespace {

// Memory gives one float in a cycle.
Target with_slow_memory(std::string_view name) {
  Target target = parse_target(name);
  target.memory_bytes_per_cycle = 4;
  return target;
}

constexpr LayerLoad convolution{.cycles = 2e6, .weights = 100'000, .can_fetch = true};
constexpr LayerLoad depthwise{.cycles = 1e6, .weights = 5'000};
constexpr LayerLoad classifier{.cycles = 1e6, .weights = 1'000'000, .can_fetch = true};

TEST(EarlyWeights, TheNearestProductsShareAClassifiersWeightsInOrder) {
  const std::vector layers{convolution, convolution, depthwise, convolution, classifier};
  const std::vector<EarlyWeights> plan = plan_early_weights(with_slow_memory("x86-64-v3"), layers);
  EXPECT_EQ(plan[0].to_fetch.elements, 0);
  EXPECT_EQ(plan[1].to_fetch.distance, 105'000);
  EXPECT_EQ(plan[1].to_fetch.elements, 300'000);
  EXPECT_EQ(plan[2].to_fetch.elements, 0);
  EXPECT_EQ(plan[3].to_fetch.distance, 300'000);
  EXPECT_EQ(plan[3].to_fetch.elements, 700'000);
  EXPECT_EQ(plan[4].fetched, 1'000'000);
}

TEST(EarlyWeights, NothingIsFetchedThatWouldLeaveTheCacheAgain) {
  const std::vector layers{convolution, LayerLoad{.cycles = 1e8, .weights = 10'000'000}, classifier};
  EXPECT_EQ(plan_early_weights(with_slow_memory("x86-64-v3"), layers)[2].fetched, 0);
  EXPECT_EQ(plan_early_weights(with_slow_memory("aarch64"), std::vector{convolution, classifier})[1].fetched,
            0);
}

}  // namespace
}  // namespace strop::compile
