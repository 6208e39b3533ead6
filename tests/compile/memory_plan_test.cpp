#include "compile/memory_plan.hpp"

#include <gtest/gtest.h>

#include "support/random.hpp"

namespace strop::compile {
namespace {

TEST(MemoryPlan, AChainNeedsTwoValues) {
  std::vector<Lifetime> chain;
  for (size_t step = 0; step < 10; ++step) chain.push_back({1000, step, step + 1});
  EXPECT_EQ(plan_memory(chain).bytes, 2048);
}

TEST(MemoryPlan, LiveValuesNeverOverlap) {
  for (uint64_t seed = 0; seed < 200; ++seed) {
    testing::Random random(seed);
    std::vector<Lifetime> values;
    for (int i = 0; i < 30; ++i) {
      const int64_t first = random.between(0, 20);
      values.push_back({random.between(0, 700), static_cast<size_t>(first),
                        static_cast<size_t>(first + random.between(0, 6))});
    }
    const MemoryPlan plan = plan_memory(values);
    for (size_t a = 0; a < values.size(); ++a) {
      ASSERT_EQ(plan.offsets[a] % 64, 0);
      ASSERT_LE(plan.offsets[a] + values[a].bytes, plan.bytes);
      for (size_t b = 0; b < a; ++b) {
        const bool together = values[a].first <= values[b].last && values[b].first <= values[a].last;
        const int64_t shared =
            std::min(plan.offsets[a] + values[a].bytes, plan.offsets[b] + values[b].bytes) -
            std::max(plan.offsets[a], plan.offsets[b]);
        ASSERT_FALSE(together && shared > 0) << "seed " << seed;
      }
    }
  }
}

}  // namespace
}  // namespace strop::compile
