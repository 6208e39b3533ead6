#include "runtime/model.hpp"

#include <gmock/gmock.h>

#include <array>
#include <cstring>
#include <new>
#include <numeric>
#include <thread>

#include "base/thread.hpp"
#include "models.hpp"
#include "runtime/devices.hpp"
#include "support/refusal.hpp"

thread_local int strop::testing::allocations = 0;

// Replaces the allocator of the whole executable, to count. A sanitizer has its own of each form, and would
// object if what one of those gave came back here.
void* operator new(size_t size, const std::nothrow_t& /*tag*/) noexcept {
  ++strop::testing::allocations;
  return std::malloc(std::max<size_t>(size, 1));
}
void* operator new(size_t size) {
  if (void* memory = operator new(size, std::nothrow)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*size*/) noexcept { std::free(memory); }

namespace strop::runtime {
namespace {

using testing::allocations;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using testing::refusal_of;

std::shared_ptr<const Model> load(artifact::Artifact artifact, int threads = 2) {
  return std::make_shared<const Model>(std::move(artifact), LoadOptions{.threads = threads}, "mix");
}

// Dense buffers for the mixing model, whose views a test may then change.
struct Call {
  explicit Call(int64_t batch, float first = 0)
      : shape{batch, 3}, a(batch * 3), b(batch * 3, 1), sum(batch * 3), difference(batch * 3) {
    std::iota(a.begin(), a.end(), first);
  }
  void run(Context& context) const { context.run(inputs, outputs); }
  [[nodiscard]] bool is_right() const {
    return std::ranges::equal(a, sum, {}, [](float x) { return x + 10; }) &&
           std::ranges::equal(a, difference, {}, [](float x) { return x - 10; });
  }

  Extents shape;
  std::vector<float> a, b, sum, difference;
  std::vector<TensorView> inputs{{a.data(), DType::f32, shape}, {b.data(), DType::f32, shape}};
  std::vector<TensorView> outputs{{sum.data(), DType::f32, shape}, {difference.data(), DType::f32, shape}};
};

class Executor : public ::testing::Test {
 public:
  std::string refusal() {
    return refusal_of(Fault::input, [&] { call.run(context); });
  }

  std::shared_ptr<const Model> model = load(testing::mixing_model());
  Context context{model};
  Call call{2};
};

TEST_F(Executor, OneContextRunsEveryBatchWithoutAllocating) {
  for (const int64_t batch : {8, 1, 1, 5}) {
    const Call sized(batch);
    EXPECT_THAT(model->output_shapes(sized.inputs), ElementsAre(sized.shape, sized.shape));
    const int before = allocations;
    sized.run(context);
    EXPECT_EQ(allocations, before);
    EXPECT_TRUE(sized.is_right()) << batch;
  }
}

TEST_F(Executor, ATracedRunGivesTheSameResultsAndAddsUp) {
  const Trace trace = context.run_traced(call.inputs, call.outputs);
  EXPECT_TRUE(call.is_right());
  double seconds = trace.before + trace.between + trace.after;
  for (const Trace::Launch& launch : trace.launches) seconds += launch.seconds;
  EXPECT_NEAR(seconds, trace.seconds, 1e-12);
  ASSERT_FALSE(trace.spans.empty());
  double working = 0;
  for (const Trace::Span& span : trace.spans) {
    EXPECT_EQ(trace.launches.at(span.launch).runs, 1);
    working += span.end - span.begin;
  }
  for (const Trace::Thread& thread : trace.threads) {
    EXPECT_NEAR(thread.working + thread.spinning + thread.sleeping,
                trace.seconds - trace.before - trace.after, 1e-12);
    working -= thread.working;
  }
  EXPECT_NEAR(working, 0, 1e-12);
}

TEST_F(Executor, ContextsOfOneModelRunSideBySide) {
  std::vector<Thread> callers;
  for (int caller = 0; caller < 4; ++caller) {
    callers.emplace_back([&, caller] {
      Context own(model);
      for (int round = 0; round < 200; ++round) {
        const Call sized(1 + round % 8, static_cast<float>(caller * 1000 + round));
        sized.run(own);
        ASSERT_TRUE(sized.is_right());
      }
    });
  }
}

TEST_F(Executor, TakesTransposedBroadcastAndReversedTensors) {
  const Extents transposed{4, 8};
  const Extents broadcast{0, 0};
  const Extents reversed{-12, -4};
  call.b[0] = 2;
  call.inputs[0].strides = transposed;
  call.inputs[1].strides = broadcast;
  call.outputs[1] = {&call.difference.back(), DType::f32, call.shape, reversed};
  call.run(context);
  EXPECT_THAT(call.sum, ElementsAre(20, 22, 24, 21, 23, 25));
  EXPECT_THAT(call.difference, ElementsAre(-15, -17, -19, -16, -18, -20));
}

TEST_F(Executor, TakesMisalignedTensors) {
  alignas(4) std::array<char, 50> memory{};
  std::memcpy(&memory[1], call.a.data(), 24);
  call.inputs[0].data = &memory[1];
  call.outputs[0].data = &memory[26];
  call.run(context);
  std::memcpy(call.sum.data(), &memory[26], 24);
  EXPECT_TRUE(call.is_right());
}

TEST_F(Executor, AnOutputMayOverwriteAnInput) {
  call.outputs[0].data = call.a.data();
  call.run(context);
  EXPECT_THAT(call.a, ElementsAre(10, 11, 12, 13, 14, 15));
  EXPECT_THAT(call.difference, ElementsAre(-10, -9, -8, -7, -6, -5));
}

TEST_F(Executor, OutputsMayInterleaveButNotOverlap) {
  std::array<float, 14> both{};
  const Extents alternate{24, 8};
  call.outputs = {{both.data(), DType::f32, call.shape, alternate},
                  {&both[1], DType::f32, call.shape, alternate}};
  call.run(context);
  EXPECT_THAT(both, ElementsAre(10, -10, 11, -9, 12, -8, 13, -7, 14, -6, 15, -5, 0, 0));
  call.outputs[1].data = &both[2];
  EXPECT_THAT(refusal(), HasSubstr("outputs 'sum' and 'difference' overlap"));
  call.outputs[0].strides = call.outputs[1].strides = {};
  EXPECT_THAT(refusal(), HasSubstr("outputs 'sum' and 'difference' overlap"));
  const Extents broadcast{0, 4};
  call.outputs[0].strides = broadcast;
  EXPECT_THAT(refusal(), HasSubstr("its elements overlap"));
}

TEST_F(Executor, AWrongShapeIsRefusedByName) {
  const std::vector<std::pair<Extents, std::string>> cases{
      {{2, 4}, "mix: input 'b' must have the shape batch x 3, but it has 2x4"},
      {{6}, "input 'b' must have the shape batch x 3, but it has 6"},
      {{9, 3}, "'batch' is 9, but the model was compiled for 1..8"},
      {{0, 3}, "'batch' is 0, but"},
      {{3, 3}, "input 'b' has the shape 3x3, so 'batch' is 3, but input 'a' made it 2"},
  };
  for (const auto& [shape, message] : cases) {
    call.inputs[1].shape = shape;
    EXPECT_THAT(refusal(), HasSubstr(message));
  }
  call.inputs[1].shape = call.shape;
  call.outputs[0].shape = cases[0].first;
  EXPECT_THAT(refusal(),
              HasSubstr("output 'sum' has the shape 2x3 for these inputs, but its buffer has 2x4"));
  EXPECT_THAT(call.difference, ::testing::Each(0));
}

TEST_F(Executor, AWrongTypeCountOrPointerIsRefused) {
  call.inputs[0].data = nullptr;
  EXPECT_THAT(refusal(), HasSubstr("input 'a' needs 24 bytes"));
  call.inputs[0].dtype = DType::f64;
  EXPECT_THAT(refusal(), HasSubstr("input 'a' must have the type f32, but it has f64"));
  call.inputs.pop_back();
  EXPECT_THAT(refusal(), HasSubstr("2 inputs ('a', 'b'), but 1 was given"));
}

TEST(Shapes, DerivedDimensionsFollowTheirSymbols) {
  const Index n = Index::symbol("n", {1, 9});
  const auto model = load({{n},
                           {{"twice", {DType::u8, {2 * n}}}, {"once", {DType::u8, {n}}}},
                           {{"shorter", {DType::u8, {n - 2}}}},
                           {testing::program_calling({})}});
  const auto shapes = [&](const Extents& twice, const Extents& once) {
    return model->output_shapes(
        std::vector<TensorView>{{nullptr, DType::u8, twice}, {nullptr, DType::u8, once}});
  };
  EXPECT_THAT(shapes({10}, {5}), ElementsAre(Extents{3}));
  EXPECT_THAT(refusal_of(Fault::input, [&] { shapes({9}, {5}); }),
              HasSubstr("2*n, which is 10 here, but it has 9"));
  EXPECT_THAT(refusal_of(Fault::input, [&] { shapes({2}, {1}); }), HasSubstr("too small"));
}

TEST(Scratch, IsAlignedAndEachThreadsOwn) {
  static constexpr int64_t count = 1100;
  const auto kernel = [](void* const*, int64_t*, void* scratch, int64_t task, int64_t previous) {
    const std::span words(static_cast<int64_t*>(scratch), count);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(scratch) % 64, 0U);
    EXPECT_TRUE(previous < 0 || std::ranges::count(words, previous) == count);
    std::ranges::fill(words, task);
    std::this_thread::yield();
  };
  artifact::Program program = testing::program_calling({kernel});
  program.kernels[0].scratch_bytes = count * 8;
  program.launches = {{"first", 0, 300}, {"second", 0, 300}};
  Context(load({.programs = {program}}, 3)).run({}, {});
}

TEST(Options, ThreadsDefaultToTheDevicesAndAreChecked) {
  EXPECT_EQ(load(testing::mixing_model(), 0)->threads(), find_device("cpu:0").default_threads);
  EXPECT_THAT(refusal_of(Fault::input, [] { load(testing::mixing_model(), -1); }), HasSubstr("it is -1"));
}

TEST(Options, AnAbsentDeviceIsRefusedWithTheReason) {
#ifndef __APPLE__
  EXPECT_THAT(refusal_of(Fault::device, [] { find_device("metal:0"); }), HasSubstr("needs macOS"));
#endif
  EXPECT_THAT(refusal_of(Fault::device, [] { find_device("cpu:1"); }), HasSubstr("no device 'cpu:1'"));
}

}  // namespace
}  // namespace strop::runtime
