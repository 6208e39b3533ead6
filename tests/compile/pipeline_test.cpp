#include <gmock/gmock.h>

#include <atomic>
#include <chrono>
#include <fstream>
#include <set>
#include <thread>

#include "base/cache_files.hpp"
#include "compile/compile.hpp"
#include "compile/stages.hpp"
#include "graph/builder.hpp"
#include "graph/elements.hpp"
#include "graph/interpreter.hpp"
#include "support/execute.hpp"
#include "support/random.hpp"
#include "support/refusal.hpp"
#include "support/scratch_folder.hpp"
#include "target/host.hpp"

namespace strop::compile {
namespace {

using graph::Scalar;
using graph::ValueId;
using Scalars = std::vector<Scalar>;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

constexpr int64_t channels = 32;
constexpr int64_t side = 16;

class Pipeline : public ::testing::Test {
 protected:
  ValueId image(int64_t planes) { return b.input("x", {DType::f32, {1, planes, side, side}}); }

  ValueId convolve(ValueId x, int64_t size, int64_t groups = 1) {
    const Shape shape = b.shape(x);
    const ValueId filters = b.constant(random.tensor({channels, shape[1].value() / groups, size, size}));
    return b.convolution(x, filters, graph::Window(2, {size, 1, 1, size / 2}), groups, {shape[2], shape[3]});
  }

  ValueId silu(ValueId x) {
    const ValueId gate = b.map({x}, [](const Scalars& v) { return graph::apply(ScalarOp::sigmoid, v); });
    return multiply(x, gate);
  }
  ValueId multiply(ValueId x, ValueId y) {
    return b.map({x, y}, [](const Scalars& v) { return v[0] * v[1]; });
  }
  ValueId add(ValueId x, ValueId y) {
    return b.map({x, y}, [](const Scalars& v) { return v[0] + v[1]; });
  }
  ValueId pool(ValueId x) { return b.reduce(x, graph::Reduction::sum, {2, 3}); }

  void small_network() {
    const ValueId stem = silu(convolve(image(3), 3));
    b.output("y", pool(convolve(silu(convolve(convolve(stem, 3), 3, channels)), 1)));
  }

  artifact::Program program(std::string_view target = "x86-64-v3") const {
    return compile_graph(graph, {parse_target(target)}).programs.at(0);
  }

  std::vector<std::string> generators() const {
    std::vector<std::string> names;
    for (const artifact::Launch& launch : program().launches)
      if (launch.name.find("_part_") == std::string::npos) names.push_back(launch.generator);
    return names;
  }

  std::string assembly(std::string_view target) const {
    std::string text;
    for (const KernelText& kernel : show_assembly(program(target))) text += kernel.text;
    return text;
  }

  testing::Random random{1};
  graph::Graph graph;
  graph::Builder b{graph};
};

TEST_F(Pipeline, FusesAResidualBlockIntoItsConvolutions) {
  const ValueId stem = silu(convolve(image(3), 3));
  const ValueId block = silu(add(convolve(silu(convolve(stem, 3)), 3), stem));
  b.output("y", b.reshape(pool(block), {1, channels}));
  EXPECT_THAT(generators(), ElementsAre("contraction", "winograd", "winograd", "row_reduction"));
}

TEST_F(Pipeline, SqueezesWhileItStoresAndExcitesInTheNextLoad) {
  const ValueId x = silu(convolve(convolve(image(3), 1), 3, channels));
  b.output("y", pool(convolve(multiply(x, convolve(pool(x), 1)), 1)));
  EXPECT_THAT(generators(),
              ElementsAre("nested lines", "nested lines", "contraction", "contraction", "row_reduction"));
}

TEST_F(Pipeline, FetchesAClassifiersWeightsDuringTheLayerBefore) {
  constexpr int64_t features = 512;
  const auto pointwise = [&](ValueId x, int64_t filters) {
    const Shape shape = b.shape(x);
    const ValueId weights = b.constant(random.tensor({filters, shape[1].value(), 1, 1}));
    return b.convolution(x, weights, graph::Window(2), 1, {shape[2], shape[3]});
  };
  b.output("y", pointwise(pool(pointwise(pointwise(image(3), 128), features)), 400));
  const auto early_bytes = [&](std::string_view target) {
    return program(target).launches.back().workload.value_or(Workload{}).early_weight_bytes;
  };
  EXPECT_EQ(early_bytes("x86-64-v3"), 4 * features * 400);
  EXPECT_EQ(early_bytes("aarch64"), 0);
}

TEST_F(Pipeline, MovesChannelsLastOnlyAtTheEnds) {
  b.output("y", convolve(convolve(image(channels), 1), 3, channels));
  EXPECT_THAT(generators(), ElementsAre("generic", "contraction", "depthwise", "generic"));
}

TEST_F(Pipeline, CompilesRepeatedLayersOnceAndReusesTheirMemory) {
  ValueId x = convolve(image(3), 1);
  for (int layer = 0; layer < 6; ++layer) x = add(x, silu(convolve(x, 1)));
  b.output("y", pool(x));
  const artifact::Program compiled = program();
  EXPECT_EQ(compiled.launches.size(), 8);
  EXPECT_EQ(compiled.kernels.size(), 3);
  EXPECT_EQ(compiled.arena_bytes, 2 * channels * side * side * 4);
}

TEST_F(Pipeline, WritesOverAResidualOnlyWhereNothingElseNeedsIt) {
  const ValueId stem = convolve(image(3), 3);
  const ValueId block = add(convolve(convolve(stem, 3), 3), stem);
  const ValueId own_operand = add(convolve(block, 3), block);
  const ValueId read_later = add(convolve(convolve(own_operand, 3), 3), own_operand);
  const ValueId mirrored = add(convolve(convolve(read_later, 3), 3), b.transpose(read_later, {0, 1, 3, 2}));
  b.output("y", pool(multiply(convolve(mirrored, 3), own_operand)));

  const artifact::Artifact compiled = compile_graph(graph, {host_core()});
  std::vector<std::string> in_place;
  for (const artifact::Launch& launch : compiled.programs[0].launches) {
    std::multiset<int64_t> offsets;
    for (const artifact::Argument& argument : launch.arguments)
      if (argument.space == artifact::Space::arena) offsets.insert(argument.offset);
    if (std::ranges::adjacent_find(offsets) != offsets.end()) in_place.push_back(launch.name);
  }
  EXPECT_THAT(in_place, ElementsAre("convolution_2", "convolution_8"));

  const std::vector<graph::Tensor> inputs{random.tensor({1, 3, side, side})};
  const std::vector<double> wanted = to_doubles(interpret(graph, inputs).at(0));
  EXPECT_THAT(to_doubles(testing::execute(compiled, inputs).at(0)),
              ::testing::Pointwise(::testing::DoubleNear(1e-4 * std::ranges::max(wanted)), wanted));
}

TEST_F(Pipeline, GivesTheSameCodeEveryTime) {
  small_network();
  EXPECT_TRUE(program().code.text() == program().code.text());
}

TEST_F(Pipeline, UsesEachTargetsOwnVectorsAndCallsNothing) {
  small_network();
  const std::string baseline = assembly("x86-64");
  EXPECT_THAT(baseline, ::testing::AllOf(HasSubstr("mulps"), Not(HasSubstr(" v")), Not(HasSubstr("call"))));
  EXPECT_THAT(assembly("x86-64-v3"),
              ::testing::AllOf(HasSubstr("vfmadd"), HasSubstr("%ymm"), HasSubstr("prefetcht1"),
                               Not(HasSubstr("%zmm")), Not(HasSubstr("call"))));
  EXPECT_THAT(assembly("x86-64-v4"), ::testing::AllOf(HasSubstr("%zmm"), Not(HasSubstr("call"))));
  EXPECT_THAT(assembly("aarch64"),
              ::testing::AllOf(HasSubstr("fmla"), HasSubstr("prfm"), Not(HasSubstr(" bl "))));
}

TEST_F(Pipeline, OneFileServesOlderProcessors) {
  if (const auto reason = testing::why_no_emulated_cpu()) GTEST_SKIP() << *reason;
  small_network();
  const std::vector<graph::Tensor> inputs{random.tensor({1, 3, side, side})};
  const std::vector<double> wanted = to_doubles(interpret(graph, inputs).at(0));
  const artifact::Artifact all =
      compile_graph(graph, {parse_target("x86-64-v4"), parse_target("x86-64-v3"), parse_target("x86-64")});
  for (const char* processor : {"qemu64", "Nehalem", "Haswell"}) {
    EXPECT_THAT(to_doubles(testing::execute_on_cpu(processor, all, inputs).at(0)),
                ::testing::Pointwise(::testing::DoubleNear(1e-5 * std::ranges::max(wanted)), wanted))
        << processor;
  }
  EXPECT_THAT(
      [&] { testing::execute_on_cpu("Nehalem", compile_graph(graph, {parse_target("x86-64-v3")}), inputs); },
      ::testing::ThrowsMessage<std::runtime_error>(HasSubstr("--target x86-64")));
}

TEST_F(Pipeline, NamesTheNodeThatEndsARun) {
  const ValueId x = b.input("x", {DType::i32, {4}});
  b.set_source("ratio");
  b.output("y", b.map({x, x}, [](const Scalars& v) { return v[0] / v[1]; }));
  const artifact::Artifact compiled = compile_graph(graph, {host_core()});
  const auto run = [&] { testing::execute(compiled, {graph::from_doubles(DType::i32, {4}, {1, 2, 0, 3})}); };
  EXPECT_THAT(testing::refusal_of(Fault::input, run),
              HasSubstr("node 'ratio': an integer is divided by zero"));
}

TEST_F(Pipeline, AsksForItsChoicesInOrderOnTheCallersThread) {
  constexpr size_t layers = 40;
  ValueId x = image(channels);
  for (size_t layer = 0; layer < layers; ++layer) x = convolve(x, 3);
  b.output("y", x);

  const graph::FusedGraph fused = optimise(graph);
  const std::thread::id caller = std::this_thread::get_id();
  std::atomic<size_t> next = 0;
  schedule(fused, parse_target("x86-64-v3"), [&](size_t step, const auto& /*candidates*/) -> size_t {
    EXPECT_EQ(std::this_thread::get_id(), caller);
    EXPECT_EQ(step, next++);
    return 0;
  });
  EXPECT_GE(next, layers);
}

TEST(Cache, DropsWhatWasUsedLongestAgo) {
  const testing::ScratchFolder folder;
  auto used = std::filesystem::file_time_type::clock::now();
  for (const char* name : {"new.strop", "middle.strop", "old.strop", "notes.txt"}) {
    std::ofstream(folder / name) << std::string(100, 'x');
    std::filesystem::last_write_time(folder / name, used -= std::chrono::hours(1));
  }
  trim_cache(folder.path(), ".strop", 250);
  EXPECT_TRUE(exists(folder / "middle.strop"));
  EXPECT_FALSE(exists(folder / "old.strop"));

  trim_cache(folder.path(), ".strop", 10);
  EXPECT_TRUE(exists(folder / "new.strop"));
  EXPECT_FALSE(exists(folder / "middle.strop"));
  EXPECT_TRUE(exists(folder / "notes.txt"));
}

}  // namespace
}  // namespace strop::compile
