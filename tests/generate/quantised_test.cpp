// Quantised layers against the reference interpreter. Every sum and every code must be exact.
#include "graph/passes/quantised.hpp"

#include <gmock/gmock.h>

#include <array>
#include <cmath>

#include "compile/compile.hpp"
#include "generate/cases.hpp"
#include "graph/elements.hpp"
#include "support/gpus.hpp"

namespace strop::testing {
namespace {

using graph::Scalar;
using graph::ValueId;

// Codes with their zero point.
struct Coded {
  ValueId codes;
  ValueId zero;
};

enum class WeightKind : uint8_t { symmetric, small, offset, offset_by_channel, fed };

// Layers in the form that importers give them.
class Layers {
 public:
  explicit Layers(Case& c) : c_(c) { c.feeds_every_code = true; }

  DType any_code() { return c_.random.among({DType::u8, DType::i8}); }

  ValueId zero_point(DType dtype, const Extents& extents = {}) {
    return c_.b.constant(c_.codes(dtype, extents, code_range(dtype)));
  }

  // Now and then, only the run knows the zero point.
  Coded with_zero(ValueId codes) {
    const DType dtype = c_.b.type(codes).dtype;
    return {codes, c_.random.one_in(3) ? c_.input({}, dtype) : zero_point(dtype)};
  }

  ValueId centred(Coded x) {
    return c_.b.map({x.codes, x.zero}, [](const std::vector<Scalar>& in) {
      return cast(in[0], DType::i32) - cast(in[1], DType::i32);
    });
  }

  ValueId weights(const Shape& shape, size_t channel_axis, WeightKind kind) {
    if (kind == WeightKind::fed) return centred(with_zero(c_.input(shape, any_code())));
    const bool is_offset = kind == WeightKind::offset || kind == WeightKind::offset_by_channel;
    const DType dtype = is_offset ? any_code() : DType::i8;
    const Interval range = kind == WeightKind::small ? Interval{-64, 64} : code_range(dtype);
    Extents zeros(shape.size(), 1);
    if (kind == WeightKind::offset_by_channel) zeros[channel_axis] = shape[channel_axis].value();
    return centred({c_.b.constant(c_.codes(dtype, to_extents(shape), range)),
                    is_offset ? zero_point(dtype, zeros) : c_.b.scalar(0, dtype)});
  }

  // The factors are powers of two, so that many sums lie half way between two codes.
  Coded requantised(ValueId sums, size_t axis, int64_t depth) {
    const Shape shape = c_.b.shape(sums);
    Extents channels(shape.size(), 1);
    channels[axis] = shape[axis].is_constant() ? shape[axis].value() : 1;
    const int64_t bias = c_.random.one_in(6) ? 1 << 25 : 20000;
    sums = c_.b.map({sums, c_.b.constant(c_.codes(DType::i32, channels, {-bias, bias}))},
                    [](const std::vector<Scalar>& x) { return x[0] + x[1]; });
    std::vector<double> factors(static_cast<size_t>(channels[axis]));
    const int usual = -8 - std::ilogb(static_cast<double>(depth)) / 2;
    for (double& factor : factors) factor = std::ldexp(1, usual + static_cast<int>(c_.random.between(-2, 2)));
    const ValueId zero = zero_point(any_code());
    const bool is_clamped = c_.random.one_in(2);
    return {c_.b.map({sums, c_.b.constant(graph::from_doubles(DType::f32, channels, factors)), zero},
                     [&](const std::vector<Scalar>& x) {
                       const Scalar code = graph::apply(ScalarOp::round, {cast(x[0], DType::f32) * x[1]}) +
                                           cast(x[2], DType::f32);
                       return cast(is_clamped ? clamp(code, 3, 120) : code, x[2].dtype);
                     }),
            zero};
  }

  ValueId sums(Coded x, const Case::Geometry& geometry, Channels channels, WeightKind kind) {
    Shape filters{channels.groups * channels.filters, channels.inputs};
    for (const graph::WindowAxis& axis : geometry.window) filters.emplace_back(axis.size);
    const ValueId input = centred(x);
    return c_.b.convolution(input, weights(filters, 0, kind), geometry.window, channels.groups,
                            geometry.output);
  }

  Coded layer(Coded x, const Case::Geometry& geometry, Channels channels, WeightKind kind) {
    return requantised(sums(x, geometry, channels, kind), 1, channels.inputs * geometry.window[0].size);
  }

  Coded image(int64_t channels, const Shape& sides) {
    Shape shape{c_.size("batch", 1, 2, 6), channels};
    shape.insert(shape.end(), sides.begin(), sides.end());
    return with_zero(c_.image(shape, any_code()));
  }

  void convolve(const Case::Geometry& geometry, Channels channels, WeightKind kind) {
    const Coded x = image(channels.groups * channels.inputs, geometry.input);
    // A code would hide a sum that is a little wrong.
    c_.output_image(c_.random.one_in(2) ? sums(x, geometry, channels, kind)
                                        : layer(x, geometry, channels, kind).codes);
  }

  void multiply(const Index& rows, const Index& depth, const Index& columns, WeightKind kind) {
    const ValueId left = centred(with_zero(c_.input({c_.random.between(1, 2), rows, depth}, any_code())));
    const ValueId product = c_.b.matmul(left, weights({depth, columns}, 1, kind));
    c_.b.output("y", c_.random.one_in(2) ? product : requantised(product, 2, depth.bounds().max).codes);
  }

  // An expansion, a depthwise convolution and a projection.
  void block(const Case::Geometry& first, int64_t inputs, WeightKind kind) {
    const int64_t wide = c_.random.between(17, 40);
    const int64_t stride = c_.random.between(1, 2);
    const Shape sides{(first.output[0] - 1) / stride + 1, (first.output[1] - 1) / stride + 1};
    Coded x = layer(image(inputs, first.input), first, {1, inputs, wide}, kind);
    x = layer(x, {graph::Window(2, {3, stride, 1, 1}), first.output, sides}, {wide, 1, 1}, kind);
    c_.output_image(sums(x, {graph::Window(2), sides, sides}, {1, wide, c_.random.between(3, 20)}, kind));
  }

 private:
  Case& c_;
};

constexpr std::array packed_kinds{WeightKind::symmetric, WeightKind::small, WeightKind::offset,
                                  WeightKind::offset_by_channel};

class Quantised : public OnEveryMachine {
 protected:
  // One seed for each kind of weights, each with other sizes.
  void check_kinds(std::string_view generator, std::span<const WeightKind> kinds,
                   const std::function<void(Case&, Layers&, WeightKind)>& make) {
    size_t turn = 0;
    check(generator, static_cast<int>(kinds.size()), [&](Case& c) {
      c.most_configurations = 3;
      Layers layers(c);
      make(c, layers, kinds[turn++ % kinds.size()]);
    });
  }
};

INSTANTIATE_TEST_SUITE_P(, Quantised, ::testing::ValuesIn(integer_machines()),
                         ::testing::PrintToStringParamName());

TEST_P(Quantised, ConvolutionsAreExact) {
  check_kinds("contraction", packed_kinds, [](Case& c, Layers& layers, WeightKind kind) {
    const Channels channels{c.random.among<int64_t>({1, 1, 2}), c.random.between(4, 21),
                            c.random.between(1, 40)};
    layers.convolve(c.random.one_in(3) ? c.geometry(2, 6, 1) : any_geometry(c), channels, kind);
  });
}

TEST_P(Quantised, FirstLayersAreExact) {
  check_kinds("contraction", std::span(packed_kinds).first(3), [](Case& c, Layers& layers, WeightKind kind) {
    layers.convolve(c.geometry(2, 14), {1, c.random.among<int64_t>({1, 3, 3}), c.random.between(5, 24)},
                    kind);
  });
}

TEST_P(Quantised, MatrixProductsAreExact) {
  check_kinds("contraction", packed_kinds, [](Case& c, Layers& layers, WeightKind kind) {
    layers.multiply(c.size("rows", 1, 20, 3), c.random.between(1, 70), c.random.between(1, 70), kind);
  });
}

// So many weights are not folded into an i32 constant, and their depth goes in slabs.
TEST_P(Quantised, LargeWeightsArePackedFromTheirCodes) {
  check_kinds("contraction", std::span(packed_kinds).last(2), [](Case& c, Layers& layers, WeightKind kind) {
    c.adjust_cpu = [](Target& target) { target.l2_bytes = 16 << 10; };
    layers.multiply(7, 3198, c.random.between(17, 22), kind);
  });
}

TEST_P(Quantised, BothOperandsMayBeComputed) {
  const std::array fed{WeightKind::fed};
  check_kinds("contraction", fed, [](Case& c, Layers& layers, WeightKind kind) {
    layers.multiply(5, c.size("depth", 1, 30, 2), c.size("columns", 1, 30, 2), kind);
  });
  check_kinds("contraction", fed, [](Case& c, Layers& layers, WeightKind kind) {
    layers.convolve(c.geometry(2, 4), {1, c.random.between(1, 9), 11}, kind);
  });
}

TEST_P(Quantised, SmallGroupsAreExact) {
  const auto kinds = std::span(packed_kinds).last(2);
  check_kinds("depthwise", kinds, [](Case& c, Layers& layers, WeightKind kind) {
    layers.convolve(c.geometry(2, 9), {c.random.between(2, 37), 1, 1}, kind);
  });
  check_kinds("direct", kinds.first(1), [](Case& c, Layers& layers, WeightKind kind) {
    layers.convolve(c.geometry(2, 5), {7, c.random.between(1, 3), 2}, kind);
  });
}

TEST_P(Quantised, AWindowWhoseSumsOutgrowF32StaysInIntegers) {
  check(best_estimates, 1, [](Case& c) {
    Layers layers(c);
    const ValueId input = layers.centred({c.image({1, 2, 3000}, DType::u8), c.b.scalar(0, DType::u8)});
    const ValueId filters = c.b.constant(c.codes(DType::u8, {2, 1, 2990}, {200, 255}));
    c.b.output("y", c.b.convolution(input, c.b.cast(filters, DType::i32), {{2990}}, 2, {11}));
  });
}

TEST_P(Quantised, LayersNest) {
  check_kinds("nested lines", std::span(packed_kinds).first(3), [](Case& c, Layers& layers, WeightKind kind) {
    c.adjust_cpu = [](Target& target) {
      target.l2_bytes = 1024;
      target.l3_bytes_per_cycle = 0.01;
    };
    const bool is_first = c.random.one_in(2);
    const Shape sides{c.random.between(9, 14), c.random.between(9, 14)};
    const graph::Window window(2, is_first ? graph::WindowAxis{3, 1, 1, 1} : graph::WindowAxis{});
    layers.block({window, sides, sides}, is_first ? 3 : c.random.between(8, 19), kind);
  });
}

TEST_P(Quantised, AResidualIsAddedAndPooled) {
  check(best_estimates, 2, [](Case& c) {
    Layers layers(c);
    const Shape sides{6, 7};
    const Coded x = layers.image(19, sides);
    const Coded y = layers.layer(x, {graph::Window(2), sides, sides}, {1, 19, 19}, WeightKind::symmetric);
    const ValueId sum = c.b.map({layers.centred(x), layers.centred(y)},
                                [](const std::vector<Scalar>& in) { return in[0] * 200 + in[1] * 90; });
    const Coded added = layers.requantised(sum, 1, 1);
    const graph::Window window(2, {3, 2, 1, 1});
    c.b.output("greatest", c.b.window_reduce(added.codes, graph::Reduction::max, window, {3, 4}));
    c.b.output("sums", c.b.window_reduce(layers.centred(added), graph::Reduction::sum, window, {3, 4}));
    c.b.output("totals", c.b.reduce(layers.centred(added), graph::Reduction::sum, {2, 3}));
  });
}

TEST_P(Quantised, EveryFloatGetsItsCode) {
  check(best_estimates, 4, [](Case& c) {
    Layers layers(c);
    const std::vector<double> odd{NAN, INFINITY, -INFINITY, 3e9,   -3e9,   0.5,
                                  1.5, -0.5,     -2.5,      254.5, -128.5, 17.49};
    const ValueId numbers = c.b.constant(graph::from_doubles(DType::f32, {4, 3}, odd));
    const Coded x = layers.with_zero(c.input({5, 4, 3}, layers.any_code()));
    c.b.output("y", c.b.map({numbers, x.codes, x.zero}, [](const std::vector<Scalar>& in) {
      const Scalar steps = in[0] + cast(in[1], DType::f32);
      return cast(graph::apply(ScalarOp::round, {steps}) + cast(in[2], DType::f32), in[2].dtype);
    }));
  });
}

using QuantisedOnGpus = OnEveryMachine;
STROP_ON_EVERY_GPU(QuantisedOnGpus);

TEST_P(QuantisedOnGpus, ABlockIsExact) {
  check(best_estimates, 3,
        [](Case& c) { Layers(c).block({graph::Window(2), {4, 5}, {4, 5}}, 9, WeightKind::offset); });
}

TEST_P(QuantisedOnGpus, ProductsOfWordsAreExact) {
  const Api api = GetParam().target.gpu->api;
  Gpu wanted = *GetParam().target.gpu;
  wanted.limits.has_dot_products = true;
  if (!cut_to_device(wanted).limits.has_dot_products)
    GTEST_SKIP() << to_string(api) << " has no dot products";
  size_t turn = 0;
  check("contraction", 3, [&](Case& c) {
    c.adjust_gpu = [](Gpu& gpu) { gpu.limits.has_dot_products = true; };
    const WeightKind kind = turn == 0 ? WeightKind::symmetric : WeightKind::offset;
    const int64_t depth = 4 * c.random.between(1, 12);
    if (turn++ == 1) {
      Layers(c).multiply(c.size("rows", 1, 20, 3), 4 * depth, c.random.between(1, 30), kind);
    } else {
      Layers(c).convolve(c.geometry(2, 5), {c.random.between(1, 2), depth, c.random.between(1, 20)}, kind);
    }
  });
}

std::string assembly_of_product(std::string_view target_name, WeightKind kind) {
  Case c(1);
  Layers(c).multiply(24, 128, 64, kind);
  const artifact::Artifact artifact = compile::compile_graph(c.graph, {parse_target(target_name)});
  std::string text;
  for (const compile::KernelText& kernel : compile::show_assembly(artifact.programs[0])) text += kernel.text;
  return text;
}

TEST(QuantisedCode, UsesEachProcessorsDotProduct) {
  using ::testing::HasSubstr;
  using ::testing::Not;
  EXPECT_THAT(assembly_of_product("x86-64-v4-vnni", WeightKind::offset), HasSubstr("vpdpbusd"));
  EXPECT_THAT(assembly_of_product("x86-64-v4-vnni", WeightKind::fed), HasSubstr("vpdpwssd"));
  EXPECT_THAT(assembly_of_product("aarch64:cortex-a76", WeightKind::offset), HasSubstr("sdot"));
  EXPECT_THAT(assembly_of_product("aarch64", WeightKind::offset),
              AllOf(HasSubstr("smlal"), Not(HasSubstr("sdot"))));
  for (const char* target : {"x86-64-v3", "x86-64-v4"}) {
    EXPECT_THAT(assembly_of_product(target, WeightKind::small), HasSubstr("vpmaddubsw"));
    EXPECT_THAT(assembly_of_product(target, WeightKind::symmetric),
                AllOf(HasSubstr("vpmaddwd"), Not(HasSubstr("vpmaddubsw")), Not(HasSubstr("vpdp"))));
  }
}

TEST(QuantisedCode, UsesEachGpusDotProduct) {
  for (const char* target : {"vulkan:nvidia", "opencl:mali-valhall"}) {
    Case c(1);
    Layers(c).multiply(24, 128, 64, WeightKind::offset);
    const artifact::Artifact artifact = compile::compile_graph(c.graph, {parse_target(target)});
    EXPECT_THAT(artifact.programs[0].gpu.value().kernels[0].source, ::testing::HasSubstr("dot_bytes("))
        << target;
  }
}

TEST(QuantisedCode, OnlyItsProgramsNeedDotProducts) {
  const std::vector targets{parse_target("x86-64-v4-vnni"), parse_target("aarch64:cortex-a76")};
  Case quantised(1);
  Layers(quantised).multiply(4, 16, 16, WeightKind::symmetric);
  Case plain(1);
  plain.b.output("y", plain.b.matmul(plain.input({4, 16}), plain.input({16, 16})));
  const auto needs = [&](const Case& c, size_t which) {
    return compile::compile_graph(c.graph, targets).programs[which].isa;
  };
  EXPECT_EQ(needs(quantised, 0), Isa::x86_64_v4_vnni);
  EXPECT_EQ(needs(quantised, 1), Isa::aarch64_dotprod);
  EXPECT_EQ(needs(plain, 0), Isa::x86_64_v4);
  EXPECT_EQ(needs(plain, 1), Isa::aarch64);
}

}  // namespace
}  // namespace strop::testing
