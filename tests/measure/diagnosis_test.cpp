#include "measure/diagnosis.hpp"

#include <gmock/gmock.h>

#include <cmath>

#include "measure/report/documents.hpp"
#include "measure/report/tables.hpp"

namespace strop::measure {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

// 100 GFLOP/s, and 100 GB/s up to a megabyte, 10 from a hundred.
Ceilings plain_ceilings() {
  return {.flops = 1e11,
          .matrix_flops = 1e12,
          .memory = {{1e6, 1e11, 2e11, "L2"}, {1e8, 1e10, 2e10, "memory"}},
          .launch_seconds = 1e-6};
}

MATCHER_P3(is_floor, bound, seconds, level, "") {
  return arg.bound == bound && std::abs(arg.seconds / seconds - 1) < 1e-9 && arg.level == level;
}

TEST(Roofline, TheSlowestOfArithmeticAndEachLevelIsTheFloor) {
  const Ceilings ceilings = plain_ceilings();
  EXPECT_THAT(floor_of({1e9, false, 0, 1e6, 1e6}, {}, ceilings), is_floor(Bound::arithmetic, 1e-2, "L2"));
  EXPECT_THAT(floor_of({1e9, true, 0, 1e6, 1e6}, {}, ceilings), is_floor(Bound::arithmetic, 1e-3, "L2"));
  EXPECT_THAT(floor_of({0, false, 0, 2e8, 4e8}, {}, ceilings), is_floor(Bound::memory, 3e-2, "memory"));
}

TEST(Roofline, WeightsLieWhereAllOfTheModelsFit) {
  const Counts counts{.weight_bytes = 1e6};
  EXPECT_THAT(floor_of(counts, {2e6}, plain_ceilings()), is_floor(Bound::memory, 1e-5, "L2"));
  EXPECT_THAT(floor_of(counts, {2e8}, plain_ceilings()), is_floor(Bound::memory, 1e-4, "memory"));
  EXPECT_THAT(floor_of(counts, {2e8, 0, 1e6}, plain_ceilings()), is_floor(Bound::memory, 1e-5, "L2"));
  EXPECT_THAT(floor_of(counts, {2e8, 5e5}, plain_ceilings()), is_floor(Bound::memory, 5e-5, "memory"));
}

// Ten kernels of a millisecond, at nine tenths of their ceiling, on a card.
Profile healthy_profile() {
  Profile profile{.setting = {.device = {.id = "cuda:0",
                                         .target = parse_target("cuda:sm_90"),
                                         .gpu = GpuIdentity{Api::cuda}},
                              .target = "cuda:sm_90",
                              .capability = hopper},
                  .latency_ms = {11},
                  .overheads = {{Overhead::Kind::upload, "upload", 0.5}, {Overhead::Kind::gaps, "gaps", 0.5}},
                  .ceilings = plain_ceilings(),
                  .conditions = {.state = {.processors = 8, .cores = 8}, .other_load = 1},
                  .cpu_latency_ms = 12};
  profile.kernels.assign(10, {.name = "conv", .ms = 1, .roof = Roof{{}, {Bound::arithmetic, 0.9e-3}, 0.9}});
  return profile;
}

std::vector<std::string> kinds_of(const Profile& profile) {
  std::vector<std::string> kinds;
  for (const Finding& finding : diagnose(profile)) kinds.push_back(finding.kind);
  return kinds;
}

TEST(Diagnosis, AHealthyCardHasNoFinding) { EXPECT_THAT(kinds_of(healthy_profile()), IsEmpty()); }

TEST(Diagnosis, WarningsComeFirstAndTheLargestFirstOfThem) {
  Profile profile = healthy_profile();
  profile.kernels[3] = {.name = "odd", .ms = 10, .roof = Roof{{}, {Bound::memory, 1e-4}, 0.01}};
  profile.latency_ms.median = 20;
  profile.cpu_latency_ms = 5;
  profile.conditions.gpu_clock = {2000, 1500};
  profile.setting.capability = ampere;
  EXPECT_THAT(kinds_of(profile),
              ElementsAre("faster_on_cpu", "dominant_kernel", "clock_fell", "older_code", "tuning"));
  EXPECT_THAT(diagnose(profile).back().evidence, HasSubstr("at most 2.17×"));
}

TEST(Diagnosis, ManySmallKernelsAreTheirLaunches) {
  Profile profile = healthy_profile();
  profile.kernels = {{.runs = 9000, .ms = 10, .roof = Roof{{}, {Bound::launch, 9e-3}, 0.9}}};
  EXPECT_THAT(kinds_of(profile), ElementsAre("launches"));
}

TEST(Diagnosis, CopiesAreNamedOnceTheyTakeHalfOfTheRun) {
  Profile profile = healthy_profile();
  profile.overheads[0].ms = 10;
  EXPECT_THAT(kinds_of(profile), IsEmpty());
  profile.overheads[0].ms = 11;
  EXPECT_THAT(kinds_of(profile), ElementsAre("copies"));
}

TEST(Diagnosis, AFewLateFramesAreNoFinding) {
  BenchResult result{.fps = 30, .runs = 100, .late_runs = 10, .conditions = healthy_profile().conditions};
  result.setting = healthy_profile().setting;
  EXPECT_THAT(diagnose(result), IsEmpty());
  ++result.late_runs;
  EXPECT_THAT(diagnose(result), ElementsAre(::testing::Field(&Finding::kind, "late_frames")));
}

TEST(Diagnosis, AFileWithoutWorkloadsHasNoCountsRatherThanZeros) {
  Profile profile = healthy_profile();
  profile.kernels = {{.name = "conv", .ms = 10}};
  EXPECT_THAT(kinds_of(profile), ElementsAre("no_counts"));
  EXPECT_THAT(to_string(kernel_to_json(profile.kernels[0])), HasSubstr(R"("flops": null)"));
  EXPECT_THAT(sections_of(profile).at(2).table.rows.at(1), ::testing::Contains(unavailable).Times(4));
}

}  // namespace
}  // namespace strop::measure
