// Several layers as one kernel, against the reference interpreter.
#include <algorithm>
#include <vector>

#include "compile/stages.hpp"
#include "generate/cases.hpp"
#include "generate/window.hpp"

namespace strop::testing {
namespace {

using generate::join_coordinates;

// Its result is exact in f16, and is not zero where its input is, so padding too early shows.
graph::ValueId inner_convolution(Case& c, const Case::Geometry& geometry, int64_t depth) {
  c.precision = Precision::f16;
  const Index batch = c.random.one_in(3) ? Index::symbol("batch", {0, 3}) : c.random.between(1, 2);
  const Shape shape = join_coordinates({batch, depth}, geometry.input);
  graph::ValueId x = c.maybe_prologue(c.image(shape));
  // As after an earlier layer, which leaves f16 that can be copied.
  if (depth % 8 == 0)
    x = c.b.window_reduce(x, graph::Reduction::max, graph::Window(geometry.window.size()), geometry.input);
  const Shape filters =
      join_coordinates({4 * c.random.between(2, 26), depth}, generate::taps_of(geometry.window));
  const graph::ValueId y = c.b.convolution(x, c.constant(filters), geometry.window, 1, geometry.output);
  const bool is_tf32 = c.random.one_in(3) && (element_count(filters) / filters[0]).value() >= 32;
  c.adjust_gpu = [is_tf32](Gpu& gpu) {
    gpu.launch_cycles = 1e7;
    if (is_tf32 && gpu.limits.capability >= ampere) gpu.precision = Precision::tf32;
  };
  return c.b.map({c.maybe_epilogue(y, 1)},
                 [](const std::vector<graph::Scalar>& v) { return clamp(v[0] + 0.5, -1, 3); });
}

graph::ValueId window_over(Case& c, graph::ValueId x) {
  const Shape shape = c.b.shape(x);
  graph::Window window;
  Shape output;
  for (const Index& extent : generate::spatial_part(shape)) {
    graph::WindowAxis axis{c.random.among<int64_t>({2, 3, 3, 5}), c.random.among<int64_t>({1, 1, 2, 3}),
                           c.random.among<int64_t>({1, 1, 1, 2})};
    const int64_t span = generate::reach(axis, 1).value();
    axis.padding = c.random.between(0, span - 1);
    const int64_t after =
        std::max(c.random.between(0, span - 1), span - (extent + axis.padding).bounds().min);
    window.push_back(axis);
    output.push_back((extent + axis.padding + after - span) / axis.stride + 1);
  }
  const Shape filters = join_coordinates({shape[1], 1}, generate::taps_of(window));
  const graph::ValueId y =
      c.random.one_in(3) ? c.b.window_reduce(x, any_reduction(c), window, output)
                         : c.b.convolution(x, c.random.one_in(5) ? c.input(filters) : c.constant(filters),
                                           window, shape[1].value(), output);
  return c.maybe_epilogue(y, 1);
}

void expansion(Case& c) {
  const Case::Geometry geometry = c.geometry(c.random.one_in(5) ? 1 : 2, 20, 1);
  c.output_image(
      window_over(c, inner_convolution(c, geometry, c.random.among<int64_t>({10, 16, 24, 40, 96}))));
}

void stem(Case& c) {
  const Case::Geometry geometry = c.geometry(2, 24, c.random.among<int64_t>({3, 5}));
  c.output_image(window_over(c, inner_convolution(c, geometry, c.random.among<int64_t>({3, 8}))));
}

void head(Case& c) {
  const Shape image{c.random.between(2, 8), c.random.between(2, 8)};
  const graph::ValueId x =
      inner_convolution(c, {graph::Window(2), image, image}, c.random.among<int64_t>({24, 640}));
  c.b.output("y", c.maybe_epilogue(c.b.reduce(x, any_reduction(c), {2, 3}), 1));
}

size_t count_kernels(const Case& c, Precision precision) {
  Target target = parse_target("cuda:sm_90");
  target.gpu->precision = precision;
  return compile::optimise(c.graph, target).groups.size();
}

TEST(Nesting, TakesOnlyAResultThatNothingElseReads) {
  Case c(0);
  const graph::ValueId x = c.b.transpose(c.input({1, 14, 14, 32}), {0, 3, 1, 2});
  const graph::ValueId wide = c.b.convolution(x, c.constant({96, 32, 1, 1}), graph::Window(2), 1, {14, 14});
  const graph::ValueId y =
      c.b.convolution(wide, c.constant({96, 1, 3, 3}), graph::Window(2, {3}), 96, {12, 12});
  c.b.output("y", c.b.transpose(y, graph::channels_last(4)));
  EXPECT_EQ(count_kernels(c, Precision::f16), 1);
  EXPECT_EQ(count_kernels(c, Precision::f32), 2);
  c.b.output("sums", c.b.reduce(wide, graph::Reduction::sum, {2, 3}));
  EXPECT_EQ(count_kernels(c, Precision::f16), 3);
}

TEST(Nesting, KeepsWithinTheSharedMemory) {
  Case c(0);
  const graph::ValueId x = c.b.transpose(c.input({32, 56, 56, 24}), {0, 3, 1, 2});
  const graph::ValueId wide = c.b.convolution(x, c.constant({96, 24, 1, 1}), graph::Window(2), 1, {56, 56});
  c.b.output("y", c.b.convolution(wide, c.constant({96, 1, 3, 3}), graph::Window(2, {3}), 96, {54, 54}));
  Target target = parse_target("cuda:sm_75");
  target.gpu->precision = Precision::f16;
  target.gpu->launch_cycles = 1e7;
  target.gpu->limits.shared_bytes = 32 << 10;
  const graph::FusedGraph fused = compile::optimise(c.graph, target);
  const auto nested =
      std::ranges::find_if(fused.groups, [](const graph::Group& group) { return group.inner != nullptr; });
  ASSERT_NE(nested, fused.groups.end());
  for (const generate::Candidate& each : generate::candidates(fused, *nested, target)) {
    EXPECT_LE(generate::build_kernel(fused, *nested, target, each, {}).kernel.shared_bytes,
              target.gpu->limits.shared_bytes)
        << each.configuration;
  }
}

using GpuNesting = OnEveryMachine;
STROP_ON_CUDA(GpuNesting);

TEST_P(GpuNesting, ComputesAWindowOverAConvolution) {
  check("nested window", 6, [](Case& c) { c.random.among({expansion, expansion, stem, head})(c); });
}

void favour_few_launches(Gpu& gpu) { gpu.launch_cycles = 1e7; }

void plain_expansion(Case& c) {
  c.adjust_gpu = favour_few_launches;
  const int64_t depth = c.random.among<int64_t>({3, 10, 16, 40, 96});
  const Case::Geometry geometry = c.geometry(c.random.one_in(5) ? 1 : 2, 20, depth == 3 ? 3 : 1);
  const Index batch = c.random.one_in(3) ? Index::symbol("batch", {0, 3}) : c.random.between(1, 2);
  const graph::ValueId x = c.maybe_prologue(c.image(join_coordinates({batch, depth}, geometry.input)));
  const Shape filters =
      join_coordinates({4 * c.random.between(1, 12), depth}, generate::taps_of(geometry.window));
  const graph::ValueId y = c.b.convolution(x, c.constant(filters), geometry.window, 1, geometry.output);
  c.output_image(window_over(
      c, c.b.map({c.maybe_epilogue(y, 1)}, [](const std::vector<graph::Scalar>& v) { return v[0] + 0.5; })));
}

void excitation(Case& c) {
  c.adjust_gpu = favour_few_launches;
  const Index batch = c.random.one_in(3) ? Index::symbol("batch", {0, 3}) : c.random.between(1, 2);
  const int64_t channels = c.random.among<int64_t>({6, 16, 27, 60});
  const graph::ValueId x = c.b.transpose(
      c.maybe_prologue(c.input({batch, c.random.between(1, 9), c.size("w", 1, 30, 2), channels})),
      {0, 3, 1, 2});
  graph::ValueId y = c.maybe_epilogue(c.b.reduce(x, any_reduction(c), {2, 3}), 1);
  for (int64_t layers = c.random.between(1, 2); layers > 0; --layers) {
    const Shape filters{c.random.between(2, layers == 1 ? 300 : 40), c.b.shape(y)[1], 1, 1};
    y = c.maybe_epilogue(c.b.convolution(y, c.constant(filters), graph::Window(2), 1, {1, 1}), 1);
  }
  c.b.output("y", y);
}

void perceptron(Case& c) {
  c.adjust_gpu = favour_few_launches;
  graph::ValueId y = matrices(c, c.size("batch", 1, 2, 3), c.size("rows", 1, 9, 2), c.random.between(1, 200));
  for (int64_t layers = c.random.between(2, 3); layers > 0; --layers)
    y = c.maybe_epilogue(c.b.matmul(y, c.constant({1, c.b.shape(y)[2], c.random.between(2, 60)})), 2);
  c.b.output("y", y);
}

class PlainGpuNesting : public OnEveryMachine {
 protected:
  void SetUp() override {
    if (GetParam().target.gpu->api == Api::cuda) GTEST_SKIP() << "CUDA's launches overlap instead";
    OnEveryMachine::SetUp();
  }
};
STROP_ON_EVERY_GPU(PlainGpuNesting);

TEST_P(PlainGpuNesting, ComputesAWindowOverAConvolution) {
  if (!target().gpu->has_fast_shared) GTEST_SKIP() << "it has no memory for a tile";
  check("nested patch", 12, plain_expansion);
}

TEST_P(PlainGpuNesting, MultipliesAMean) { check("nested rows", 12, excitation); }

TEST_P(PlainGpuNesting, MultipliesFewRowsSeveralTimes) { check("nested rows", 8, perceptron); }

// Nothing leaves the first cache inside a kernel, and all that is stored is slow.
void favour_nesting(Target& target) {
  target.l1_bytes = target.l2_bytes = int64_t{1} << 40U;
  target.l2_bytes_per_cycle = 1e-6;
}

graph::ValueId dense_layer(Case& c, graph::ValueId x, const Case::Geometry& geometry) {
  const Shape filters =
      join_coordinates({c.random.between(2, 75), c.b.shape(x)[1]}, generate::taps_of(geometry.window));
  const graph::ValueId y = c.b.convolution(x, c.constant(filters), geometry.window, 1, geometry.output);
  return c.b.map({c.maybe_epilogue(y, 1)}, [](const std::vector<graph::Scalar>& v) { return v[0] + 0.5; });
}

graph::ValueId first_layer(Case& c, bool is_dense) {
  c.adjust_cpu = favour_nesting;
  const Case::Geometry geometry = c.geometry(2, 20, c.random.among<int64_t>({0, 1, 1}));
  const Index batch = c.random.one_in(3) ? Index::symbol("batch", {0, 3}) : c.random.between(1, 2);
  const graph::ValueId x = c.maybe_prologue(
      c.image(join_coordinates({batch, c.random.between(2, is_dense ? 9 : 40)}, geometry.input)));
  return is_dense ? dense_layer(c, x, geometry) : x;
}

void output_projection(Case& c, graph::ValueId x) {
  const Shape image = generate::spatial_part(c.b.shape(x));
  c.output_image(dense_layer(c, x, {graph::Window(2), image, image}));
}

void squeeze_and_excite(Case& c, graph::ValueId x) {
  const graph::ValueId sums = c.maybe_epilogue(c.b.reduce(x, graph::Reduction::sum, {2, 3}), 1);
  c.output_image(c.b.map({x, sums}, [](const std::vector<graph::Scalar>& v) { return v[0] * v[1]; }));
}

using CpuNesting = OnEveryMachine;
STROP_ON_EVERY_MACHINE(CpuNesting);

TEST_P(CpuNesting, PassesAWindowOverAnExpansion) {
  check("nested lines", 3, [](Case& c) { c.output_image(window_over(c, first_layer(c, true))); });
}

TEST_P(CpuNesting, ProjectsAWindow) {
  check("nested lines", 3,
        [](Case& c) { output_projection(c, window_over(c, first_layer(c, !c.random.one_in(3)))); });
}

TEST_P(CpuNesting, ProjectsOntoHalfAVector) {
  check("nested lines", 1, [](Case& c) {
    c.adjust_cpu = favour_nesting;
    const graph::ValueId x =
        window_over(c, c.image({1, 2 * c.random.between(40, 50), 4, c.size("w", 9, 20, 2)}));
    const Shape filters{target().vector_bytes / 4 + c.random.between(1, target().vector_bytes / 8),
                        c.b.shape(x)[1], 1, 1};
    const Shape image = generate::spatial_part(c.b.shape(x));
    c.output_image(c.maybe_epilogue(c.b.convolution(x, c.constant(filters), graph::Window(2), 1, image), 1));
  });
}

TEST_P(CpuNesting, SumsAWindowWhileItIsStored) {
  check("nested lines", 2,
        [](Case& c) { squeeze_and_excite(c, window_over(c, first_layer(c, !c.random.one_in(3)))); });
}

TEST_P(CpuNesting, MultipliesTwice) {
  check("nested products", 1, [](Case& c) {
    c.adjust_cpu = favour_nesting;
    const Case::Geometry geometry = c.geometry(2, 12);
    output_projection(c, dense_layer(c, c.image(join_coordinates({1, 5}, geometry.input)), geometry));
  });
  check("nested products", 1, [](Case& c) {
    c.adjust_cpu = favour_nesting;
    const int64_t hidden = c.random.between(2, 90);
    const graph::ValueId x = matrices(c, c.size("batch", 1, 2, 3), c.size("rows", 1, 40, 2), 11);
    const graph::ValueId wide = c.maybe_epilogue(c.b.matmul(x, c.constant({1, 11, hidden})), 2);
    c.b.output("y", c.maybe_epilogue(c.b.matmul(wide, c.constant({1, hidden, c.random.between(2, 50)})), 2));
  });
}

}  // namespace
}  // namespace strop::testing
