// Each generator against the reference interpreter, on seeded problems.
#include "generate/cpu/window.hpp"
#include "generate/harness.hpp"

namespace strop::testing {
namespace {

using generate::cpu::join_coordinates;
using generate::cpu::taps_of;
using graph::Reduction;
using graph::ValueId;

struct Channels {
  int64_t groups = 1;
  int64_t inputs = 1;   // in each group
  int64_t filters = 1;  // in each group
};

void convolve(Case& c, const Case::Geometry& geometry, Channels channels, bool filters_are_fed) {
  const Index batch = c.size("batch", 1, 2, 4);
  const ValueId x =
      c.maybe_prologue(c.image(join_coordinates({batch, channels.groups * channels.inputs}, geometry.input)));
  const Shape filters =
      join_coordinates({channels.groups * channels.filters, channels.inputs}, taps_of(geometry.window));
  const ValueId w = filters_are_fed ? c.input(filters) : c.constant(filters);
  c.output_image(
      c.maybe_epilogue(c.b.convolution(x, w, geometry.window, channels.groups, geometry.output), 1));
}

Case::Geometry any_geometry(Case& c) {
  const auto rank = c.random.among<size_t>({1, 2, 2, 2, 3});
  return c.geometry(rank, rank == 3 ? 4 : 18);
}

void any_convolution(Case& c) {
  const Case::Geometry geometry = any_geometry(c);
  const Channels channels{c.random.among<int64_t>({1, 1, 2, 3}), c.random.between(1, 12),
                          c.random.between(1, 40)};
  convolve(c, geometry, channels, c.random.one_in(5));
}

void pointwise_convolution(Case& c) {
  const Case::Geometry geometry = c.geometry(2, 14, 1);
  const Channels channels{1, c.random.between(1, 40), c.random.between(1, 100)};
  convolve(c, geometry, channels, false);
}

void depthwise_convolution(Case& c) {
  const Case::Geometry geometry = any_geometry(c);
  const Channels channels{c.random.between(1, 45), 1, 1};
  convolve(c, geometry, channels, c.random.one_in(5));
}

void matrix_product(Case& c) {
  const Index batch = c.size("batch", 1, 3, 4);
  const Index rows = c.size("rows", 1, 40, 3);
  const bool is_fed = c.random.one_in(3);
  const Index depth = is_fed ? c.size("depth", 1, 50, 3) : c.random.between(1, 50);
  const Index columns = c.random.between(1, 90);
  const ValueId left = c.random.one_in(4) ? c.b.transpose(c.input({batch, depth, rows}), {0, 2, 1})
                                          : c.input({batch, rows, depth});
  const Index right_batch = (is_fed || batch.is_constant()) && c.random.one_in(2) ? batch : 1;
  const auto make = [&](const Shape& shape) { return is_fed ? c.input(shape) : c.constant(shape); };
  const ValueId right = c.random.one_in(2) ? c.b.transpose(make({right_batch, columns, depth}), {0, 2, 1})
                                           : make({right_batch, depth, columns});
  c.b.output("y", c.maybe_epilogue(c.b.matmul(c.maybe_prologue(left), right), 2));
}

Reduction any_reduction(Case& c) { return c.random.among({Reduction::sum, Reduction::min, Reduction::max}); }

void pooling(Case& c) {
  const Case::Geometry geometry = any_geometry(c);
  const Shape shape =
      join_coordinates({c.size("batch", 1, 2, 4), c.size("channels", 1, 45, 6)}, geometry.input);
  const ValueId x = c.maybe_prologue(c.image(shape));
  c.output_image(
      c.maybe_epilogue(c.b.window_reduce(x, any_reduction(c), geometry.window, geometry.output), 1));
}

void reduction(Case& c) {
  const auto rank = static_cast<size_t>(c.random.between(1, 4));
  Shape shape;
  std::vector<size_t> axes;
  for (size_t axis = 0; axis < rank; ++axis) {
    shape.push_back(c.size(format("size{}", axis), 1, axis == 1 || axis + 1 == rank ? 150 : 5, 5));
    if (c.random.one_in(2) || (axes.empty() && axis + 1 == rank)) axes.push_back(axis);
  }
  const ValueId x = c.maybe_prologue(rank > 2 ? c.image(shape) : c.input(shape));
  c.b.output("y", c.maybe_epilogue(c.b.reduce(x, any_reduction(c), axes), rank - 1));
}

using Generator = OnEveryMachine;
STROP_ON_EVERY_MACHINE(Generator);

TEST_P(Generator, ContractionConvolves) { check("contraction", 5, any_convolution); }
TEST_P(Generator, ContractionConvolvesPointwise) { check("contraction", 2, pointwise_convolution); }
TEST_P(Generator, ContractionMultipliesMatrices) { check("contraction", 3, matrix_product); }

TEST_P(Generator, TakesAnUnpaddedImageOfAnySize) {
  for (const char* generator : {"contraction", "winograd"}) {
    check(generator, 1, [](Case& c) {
      const Shape sides{Index::symbol("h", {3, 9}), Index::symbol("w", {3, 11})};
      convolve(c, {graph::Window(2, {3}), sides, {sides[0] - 2, sides[1] - 2}}, {1, 8, 5}, false);
    });
  }
}

TEST_P(Generator, WinogradConvolves) {
  check("winograd", 3, [](Case& c) {
    const Case::Geometry geometry = c.geometry(2, 22, 3);
    const Channels channels{1, c.random.between(8, 36), c.random.between(1, 70)};
    convolve(c, geometry, channels, false);
  });
}

TEST_P(Generator, DepthwiseConvolves) { check("depthwise", 8, depthwise_convolution); }
TEST_P(Generator, PoolingReduces) { check("pooling", 6, pooling); }
TEST_P(Generator, RowReductionReduces) { check("row_reduction", 20, reduction); }

TEST_P(Generator, LongSumsDoNotDrift) {
  for (const size_t axis : {0, 1}) {
    check("row_reduction", 1, [axis](Case& c) {
      const ValueId x = c.input(axis == 0 ? Shape{300'007, 3} : Shape{1, 900'007});
      const ValueId tenths =
          c.b.map({x}, [](const std::vector<graph::Scalar>& v) { return v[0] * 0.0 + 0.1; });
      c.b.output("y", c.b.reduce(tenths, Reduction::sum, {axis}));
    });
  }
}

TEST_P(Generator, GenericTakesEveryAnchor) {
  for (const auto make : {any_convolution, depthwise_convolution, matrix_product, pooling, reduction}) {
    check("generic", 4, make);
  }
}

}  // namespace
}  // namespace strop::testing
