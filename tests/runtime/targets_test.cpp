// Real machine code on each instruction set, and the choice among a file's programs.
#include <gmock/gmock.h>

#include <functional>

#include "models.hpp"
#include "runtime/model.hpp"
#include "support/execute.hpp"
#include "support/refusal.hpp"
#include "target/host.hpp"

namespace strop::testing {
namespace {

using ::testing::HasSubstr;

graph::Tensor counting(int64_t size, float step) {
  graph::Tensor tensor = graph::Tensor::zeros(DType::f32, {size});
  for (int64_t i = 0; i < size; ++i) tensor.writable<float>()[i] = step * static_cast<float>(i);
  return tensor;
}

std::string failure_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const std::runtime_error& error) {
    return error.what();
  }
  return "no failure";
}

class EachIsa : public ::testing::TestWithParam<Isa> {
 protected:
  void SetUp() override {
    if (const auto reason = why_not_executable(GetParam())) GTEST_SKIP() << *reason;
  }
};

TEST_P(EachIsa, RunsItsCode) {
  artifact::Artifact model = doubling_model({GetParam()});
  // Long enough for the vector code of the hash, which must agree between the writer and the reader.
  model.segments.push_back(counting(5000, 1).bytes);
  for (const int64_t size : {0, 777}) {
    const auto outputs = execute(model, {counting(size, 1)}, 3);
    EXPECT_EQ(outputs.at(0).extents, Extents{size});
    EXPECT_EQ(outputs.at(0).bytes.text(), counting(size, 2).bytes.text());
  }
}

TEST_P(EachIsa, TakesSubnormalNumbersForZero) {
  const auto outputs = execute(doubling_model({GetParam()}), {counting(100, 1e-42F)}, 2);
  EXPECT_EQ(outputs.at(0).bytes.text(), counting(100, 0).bytes.text());
}

INSTANTIATE_TEST_SUITE_P(Targets, EachIsa,
                         ::testing::Values(Isa::x86_64, Isa::x86_64_v3, Isa::x86_64_v4, Isa::aarch64));

TEST(Choice, IsTheBestProgramThatTheHostRuns) {
  const runtime::Model model(doubling_model({Isa::x86_64_v3, Isa::aarch64, Isa::x86_64_v4, Isa::x86_64}), {},
                             "m");
  EXPECT_EQ(model.program().isa, host_target().isa);
}

TEST(Choice, WithNoProgramForTheHostNamesTheTargetToAdd) {
  const auto foreign = doubling_model({host_runs(Isa::aarch64) ? Isa::x86_64 : Isa::aarch64});
  EXPECT_THAT(refusal_of(Fault::device, [&] { const runtime::Model model(foreign, {}, "m"); }),
              ::testing::EndsWith("--target " + host_target().name));
}

TEST(Choice, OlderProcessorsTakeTheirOwnProgramOrRefuse) {
  if (const auto reason = why_no_emulated_cpu()) GTEST_SKIP() << *reason;
  const auto run = [](const std::string& cpu, const std::vector<Isa>& isas) {
    artifact::Artifact model = doubling_model(isas);
    model.segments.push_back(counting(5000, 1).bytes);
    return std::string(execute_on_cpu(cpu, model, {counting(9, 1)}).at(0).bytes.text());
  };
  EXPECT_EQ(run("Nehalem", {Isa::x86_64_v3, Isa::x86_64}), counting(9, 2).bytes.text());
  EXPECT_EQ(run("Haswell", {Isa::x86_64_v3}), counting(9, 2).bytes.text());
  EXPECT_THAT(failure_of([&] { run("Haswell", {Isa::x86_64_v4}); }), HasSubstr("--target x86-64-v3\n"));
  for (const char* cpu : {"Nehalem", "Haswell,-fma", "Haswell,-movbe", "Haswell,-xsave"}) {
    EXPECT_THAT(failure_of([&] { run(cpu, {Isa::x86_64_v3}); }), HasSubstr("--target x86-64\n")) << cpu;
  }
}

TEST(Harness, StopsAtAStrayAccessOrAMissingInstruction) {
  if (const auto reason = why_no_emulated_cpu()) GTEST_SKIP() << *reason;
  artifact::Artifact overrun = doubling_model({Isa::x86_64});
  overrun.programs[0].launches[0].tasks += 1;
  EXPECT_THAT(failure_of([&] { execute_on_cpu("Nehalem", overrun, {counting(9, 1)}); }),
              HasSubstr("SIGSEGV"));
  artifact::Artifact mislabelled = doubling_model({Isa::x86_64_v3});
  mislabelled.programs[0].isa = Isa::x86_64;
  EXPECT_THAT(failure_of([&] { execute_on_cpu("Nehalem", mislabelled, {counting(9, 1)}); }),
              HasSubstr("SIGILL"));
}

}  // namespace
}  // namespace strop::testing
