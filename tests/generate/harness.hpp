#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "generate/case.hpp"
#include "target/target.hpp"

namespace strop::testing {

/// In place of a generator's name: only the configuration that an untuned compilation takes.
inline constexpr std::string_view best_estimates = "best estimates";

struct Machine {
  std::string name;
  Target target;  ///< a GPU as its family is described, whatever device stands in for it
};

/// Runs for every instruction set or GPU, and skips aloud those that cannot be executed here.
class OnEveryMachine : public ::testing::TestWithParam<Machine> {
 protected:
  void SetUp() override;

  /// What to compile for, so that `execute` runs it: a GPU's limits are cut down to those of its device.
  static Target target();

  /// For each seed, compares every configuration that `generator` offers with the reference interpreter: at
  /// the smallest, the largest and one more size of each symbol, and for the same bits on one thread and on
  /// three. `STROP_TEST_SEEDS` multiplies the number of seeds.
  ///
  /// Drivers compile slowly, so without that variable the seeds are dealt out among the GPUs, of which some
  /// may get none, and each seed meets the best configuration and one or two others. A suite with only one
  /// GPU takes a sixth of the seeds. A CUDA card that `STROP_TEST_DEVICE` names runs every configuration,
  /// unless `STROP_TEST_SAMPLE` is set.
  void check(std::string_view generator, int seeds, const std::function<void(Case&)>& make);

 private:
  int share_of(int seeds);

  uint64_t dealt_ = 0;
};

/// Whether `STROP_TEST_SEEDS` is set.
bool is_long_run();

std::vector<Machine> machines();
/// Those, and the ones that have dot products of bytes.
std::vector<Machine> integer_machines();
/// Each family of GPUs on one of the software devices, so that every API runs too. `STROP_TEST_API=opencl`
/// puts them all on that API. With `STROP_TEST_DEVICE=vulkan:nvidia` there is only that device, as it
/// describes itself.
std::vector<Machine> gpu_machines();
/// Those of them that are CUDA's: `sm_75`, `sm_80` and `sm_90`. They run on the stand-in, or on the card that
/// is named, where the older ones go through PTX.
std::vector<Machine> cuda_machines();
/// Those that are Metal's, such as `metal_apple`, or the device that is named. A machine whose name ends in
/// `_f16` has that precision in every case, and is fed f16.
std::vector<Machine> metal_machines();
void PrintTo(const Machine& machine, std::ostream* stream);

#define STROP_ON_EVERY_MACHINE(Suite) \
  INSTANTIATE_TEST_SUITE_P(, Suite, ::testing::ValuesIn(machines()), ::testing::PrintToStringParamName())

/// Its tests are named `Gpu/Suite.Test/nvidia_vulkan`.
#define STROP_ON_EVERY_GPU(Suite)                                           \
  INSTANTIATE_TEST_SUITE_P(Gpu, Suite, ::testing::ValuesIn(gpu_machines()), \
                           ::testing::PrintToStringParamName())

#define STROP_ON_CUDA(Suite)                                                 \
  GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Suite);                      \
  INSTANTIATE_TEST_SUITE_P(Gpu, Suite, ::testing::ValuesIn(cuda_machines()), \
                           ::testing::PrintToStringParamName())

}  // namespace strop::testing
