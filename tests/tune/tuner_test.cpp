#include "tune/tuner.hpp"

#include <gmock/gmock.h>

#include <cstring>

#include "support/scratch_folder.hpp"
#include "target/host.hpp"

namespace strop::tune {
namespace {

using ::testing::Contains;
using ::testing::Field;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::Pair;
using Code = std::vector<uint8_t>;

// Protocol Buffers' wire format, for fields of under 128 bytes.
std::string number(int field, int value) { return {static_cast<char>(field << 3), static_cast<char>(value)}; }
std::string nested(int field, const std::string& body) {
  return std::string{static_cast<char>(field << 3 | 2), static_cast<char>(body.size())} + body;
}

// y = MatMul(a, b), of 96 by 96.
import::Source product() {
  const std::string side = nested(1, number(1, 96));
  const auto port = [&](int field, const char* name) {
    return nested(field, nested(1, name) + nested(2, nested(1, number(1, 1) + nested(2, side + side))));
  };
  const std::string node = nested(1, nested(1, "a") + nested(1, "b") + nested(2, "y") + nested(4, "MatMul"));
  const std::string model = number(1, 8) + nested(7, node + port(11, "a") + port(11, "b") + port(12, "y")) +
                            nested(8, number(2, 17));
  return {.contents = Bytes::copy_of(model), .name = "product"};
}

class Tuning : public ::testing::Test {
 protected:
  void SetUp() override { setenv("STROP_CACHE_DIR", cache_.path().c_str(), 1); }  // NOLINT(*-mt-unsafe)

  static Job job() { return {product(), {.targets = {host_core()}}, "cpu", 1}; }
  static Choices kept() { return records::read_choices(shelf_of(job(), runtime::find_device("cpu"))); }

 private:
  testing::ScratchFolder cache_;
};

TEST_F(Tuning, APoorDefaultIsReplacedForLaterCompilationsToo) {
  Job poor = job();
  poor.sabotage.starts_badly = true;
  TuneResult result;
  // A busy machine may need all of a short budget for compiling.
  for (const double budget : {4, 20, 90}) {
    result = Tuner(poor, {.budget = budget}).finish();
    if (result.is_kept) break;
  }
  ASSERT_TRUE(result.is_kept);
  EXPECT_THAT(kept(), Not(::testing::IsEmpty()));
  EXPECT_EQ(result.artifact.programs[0].choices, kept());
}

struct Mishap {
  const char* name;
  Code x86;
  Code arm;
  const char* reason;
};

class TuningWithMishap : public Tuning, public ::testing::WithParamInterface<Mishap> {};

TEST_P(TuningWithMishap, ABadCandidateCostsItsOwnTrialAlone) {
  Job sabotaged = job();
  const Workshop sound(sabotaged.source, sabotaged.options, {});
  const std::string& workload = sound.space().untuned.begin()->first;
  const std::string victim = sound.space().offers.at(workload).at(1).candidate;
  sabotaged.sabotage.tamper = [&](Variant& variant) {
    artifact::Program& program = variant.artifact.programs[0];
    const Code& code = program.target.starts_with("x86") ? GetParam().x86 : GetParam().arm;
    program.code = Bytes::copy_of(program.code.span());
    for (size_t step = 0; step < variant.steps().size(); ++step) {
      if (variant.steps()[step].candidate != victim) continue;
      const artifact::Kernel& kernel = program.kernels[program.launches[variant.launch_of(step)].kernel];
      std::memcpy(program.code.writable() + kernel.entry, code.data(), code.size());
    }
  };

  const TuneResult result = Tuner(sabotaged, {}).finish();
  ASSERT_THAT(result.failures, ::testing::ElementsAre(Field(&records::Trial::candidate, victim)));
  EXPECT_THAT(result.failures[0].failure, HasSubstr(GetParam().reason));
  EXPECT_GE(result.progress.trials, std::ssize(sound.space().offers.at(workload)) - 1);
  EXPECT_THAT(kept(), Not(Contains(Pair(workload, victim))));

  // The database remembers it.
  EXPECT_THAT(Tuner(sabotaged, {}).finish().failures, ::testing::IsEmpty());
}

// An undefined instruction, a jump to itself, and a return, which makes it the fastest of all.
INSTANTIATE_TEST_SUITE_P(All, TuningWithMishap,
                         ::testing::Values(Mishap{"crash", {0x0f, 0x0b}, {0, 0, 0, 0}, "Illegal instruction"},
                                           Mishap{"hang", {0xeb, 0xfe}, {0, 0, 0, 0x14}, "took too long"},
                                           Mishap{"wrong", {0xc3}, {0xc0, 0x03, 0x5f, 0xd6}, "answer"}),
                         [](const auto& mishap) { return mishap.param.name; });

// Made-up times, so that what is best does not hang on this machine.
TEST(Search, FindsTheBestNestingAndCandidatesFromAPoorDefault) {
  const std::vector<Offer> offers{{"poor", 1}, {"fair", 2}, {"good", 3}};
  const Space space{.sites = {{"chain", {{{0, 1}, {0, 2}}}, {{0, 1, "a"}, {0, 2, "ab"}, {1, 1, "b"}}, {1, 1}},
                              {"lone", {{{0, 3}}}, {{0, 1, "c"}}, {1}}},
                    .offers = {{"a", offers}, {"ab", offers}, {"b", offers}, {"c", offers}},
                    .untuned = {{"a", "poor"}, {"b", "poor"}, {"c", "poor"}}};
  Search search(space, {.untuned_ms = {{"a", 1}, {"b", 1}, {"c", 1}}});
  bool has_lost_one = false;
  for (Batch batch; !(batch = search.propose(false)).empty();) {
    Outcome outcome;
    for (const Trial& trial : batch) {
      const double nesting = trial.lengths == Lengths{2} ? 0.8 : 1;
      outcome.ratios.push_back(nesting * (trial.candidate == "good"   ? 0.5
                                          : trial.candidate == "fair" ? 0.9
                                                                      : 1));
    }
    search.record(batch, std::exchange(has_lost_one, true) ? outcome : Outcome{});
  }
  EXPECT_EQ(search.best(), (Choices{{"chain", "2"}, {"ab", "good"}, {"c", "good"}}));
  EXPECT_NEAR(search.expected_ratio(), (0.8 + 0.5) / 3, 0.01);
}

}  // namespace
}  // namespace strop::tune
