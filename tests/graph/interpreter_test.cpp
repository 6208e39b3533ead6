#include <cstring>
#include <limits>

#include "graph_testing.hpp"

namespace strop::graph {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double nan = std::numeric_limits<double>::quiet_NaN();

class Interpreter : public GraphTest {
 protected:
  ValueId list(const Numbers& values, DType dtype = DType::f32) {
    return b.constant(from_doubles(dtype, {std::ssize(values)}, values));
  }
  Numbers compute(ScalarOp op, const std::vector<ValueId>& operands) {
    return run(b.map(operands, [&](const Scalars& x) { return apply(op, x); }));
  }
  Numbers convert(ValueId value, DType dtype) {
    return run(b.map({value}, [&](const Scalars& x) { return cast(x[0], dtype); }));
  }
};

TEST_F(Interpreter, MapsBroadcast) {
  EXPECT_EQ(run(b.map({b.constant(floats({2, 1}, {10, 20})), list({1, 2, 3})}, sum_of)),
            (Numbers{11, 12, 13, 21, 22, 23}));
}

TEST_F(Interpreter, MapsRoundAfterEachOperation) {
  const auto body = [](const Scalars& x) { return x[0] + 1 - x[0]; };
  EXPECT_EQ(run(b.map({list({1e10})}, body)), Numbers{0});
  EXPECT_EQ(run(b.map({list({1e10}, DType::f64)}, body)), Numbers{1});
}

TEST_F(Interpreter, FunctionsOfOneOperand) {
  const ValueId half = list({0.5});
  EXPECT_NEAR(compute(ScalarOp::sqrt, {half})[0], 0.70710678, 1e-7);
  EXPECT_NEAR(compute(ScalarOp::exp, {half})[0], 1.64872127, 1e-7);
  EXPECT_NEAR(compute(ScalarOp::tanh, {half})[0], 0.46211716, 1e-7);
  EXPECT_NEAR(compute(ScalarOp::erf, {half})[0], 0.52049988, 1e-7);
  EXPECT_NEAR(compute(ScalarOp::sigmoid, {half})[0], 0.62245933, 1e-7);
}

TEST_F(Interpreter, ExtremesKeepNaN) {
  for (const ScalarOp op : {ScalarOp::min, ScalarOp::max}) {
    for (const double value : compute(op, {list({nan, 1}), list({1, nan})})) EXPECT_TRUE(std::isnan(value));
  }
  EXPECT_TRUE(std::isnan(run(b.reduce(list({1, nan, 2}), Reduction::max, {0}))[0]));
}

TEST_F(Interpreter, IntegersWrapAndDivideTowardsZero) {
  const auto i8 = [&](const Numbers& values) { return list(values, DType::i8); };
  EXPECT_EQ(compute(ScalarOp::add, {i8({127, -3}), i8({1, 1})}), (Numbers{-128, -2}));
  EXPECT_EQ(compute(ScalarOp::divide, {i8({-7, 7, -128}), i8({2, -2, -1})}), (Numbers{-3, -3, -128}));
  EXPECT_EQ(compute(ScalarOp::abs, {i8({-7, 7})}), (Numbers{7, 7}));
  EXPECT_EQ(compute(ScalarOp::less, {list({0x1p63, 0}, DType::u64), list({1}, DType::u64)}), (Numbers{0, 1}));
  EXPECT_EQ(compute(ScalarOp::select, {list({1, 0}, DType::boolean), i8({1, 2}), i8({3, 4})}),
            (Numbers{1, 4}));
}

TEST_F(Interpreter, RefusesToDivideAnIntegerByZero) {
  EXPECT_THROW(compute(ScalarOp::divide, {list({5}, DType::i8), list({0}, DType::i8)}), Error);
}

TEST_F(Interpreter, CastsSaturateFloatsAndWrapIntegers) {
  EXPECT_EQ(convert(list({-1.9, 300, -infinity, nan}), DType::i8), (Numbers{-1, 127, -128, 0}));
  EXPECT_EQ(convert(list({-1, 257}, DType::i32), DType::u8), (Numbers{255, 1}));
  EXPECT_EQ(convert(list({0, 0.5, -2}), DType::boolean), (Numbers{0, 1, 1}));
  EXPECT_EQ(convert(list({256}, DType::i32), DType::boolean), Numbers{1});
}

TEST_F(Interpreter, HalvesRoundToNearestEven) {
  EXPECT_EQ(convert(list({2049, 2051, 65519, -65520, 0x1p-24, 0x1p-25}), DType::f16),
            (Numbers{2048, 2052, 65504, -infinity, 0x1p-24, 0}));
  EXPECT_EQ(convert(list({257, 259, 0x1p100}), DType::bf16), (Numbers{256, 260, 0x1p100}));
  EXPECT_EQ(from_doubles(DType::f16, {}, {-1.5}).elements<uint16_t>()[0], 0xbe00);
}

TEST_F(Interpreter, Reindexes) {
  const ValueId x = b.constant(counting({2, 3}));
  EXPECT_EQ(run(b.transpose(x, {1, 0})), (Numbers{1, 4, 2, 5, 3, 6}));
  EXPECT_EQ(run(b.reshape(x, {3, 1, 2})), (Numbers{1, 2, 3, 4, 5, 6}));
  EXPECT_EQ(run(b.slice(x, {{1, 1}, {2, 2, -2}})), (Numbers{6, 4}));
  EXPECT_EQ(run(b.pad(x, {1, -1}, {0, 1}, 9)), (Numbers{9, 9, 9, 2, 3, 9, 5, 6, 9}));
  EXPECT_EQ(run(b.broadcast(list({1, 2}), {2, 2})), (Numbers{1, 2, 1, 2}));
  EXPECT_EQ(run(b.concat({x, b.constant(floats({2, 1}, {7, 8}))}, 1)), (Numbers{1, 2, 3, 7, 4, 5, 6, 8}));
}

TEST_F(Interpreter, TransposesAcrossTiles) {
  const Numbers result = run(b.transpose(b.constant(counting({37, 2, 70}, DType::i16)), {2, 1, 0}));
  ASSERT_EQ(result.size(), 70U * 2 * 37);
  for (size_t i = 0; i < result.size(); ++i)
    ASSERT_EQ(result[i], 1 + i % 37 * 140 + i / 37 % 2 * 70 + i / 74);
}

TEST_F(Interpreter, Reduces) {
  const ValueId x = b.constant(counting({2, 2, 2}));
  EXPECT_EQ(run(b.reduce(x, Reduction::sum, {0, 2})), (Numbers{14, 22}));
  EXPECT_EQ(run(b.reduce(x, Reduction::min, {1})), (Numbers{1, 2, 5, 6}));
  EXPECT_EQ(run(b.reduce(list({1e10, 1, -1e10}), Reduction::sum, {0})), Numbers{1});
  EXPECT_EQ(run(b.reduce(list({}), Reduction::max, {0})), Numbers{-infinity});
  EXPECT_EQ(run(b.reduce(list({-5, -3}, DType::i64), Reduction::max, {0})), Numbers{-3});
}

TEST_F(Interpreter, PoolsLeaveOutTapsBeyondTheInput) {
  const ValueId x = b.constant(floats({1, 1, 5}, {-1, -2, -3, -4, -5}));
  EXPECT_EQ(run(b.window_reduce(x, Reduction::max, {{3, 2, 1, 1}}, {3})), (Numbers{-1, -2, -4}));
  EXPECT_EQ(run(b.window_reduce(x, Reduction::sum, {{2, 1, 3, 0}}, {3})), (Numbers{-5, -7, -3}));
}

TEST_F(Interpreter, Convolves) {
  const ValueId image = b.constant(counting({1, 1, 3, 3}));
  const ValueId filter = b.constant(floats({1, 1, 2, 2}, {1, 10, 100, 1000}));
  EXPECT_EQ(run(b.convolution(image, filter, {{2, 2, 1, 1}, {2, 1, 2, 0}}, 1, {2, 1})),
            (Numbers{3100, 9764}));

  const ValueId channels = b.constant(counting({2, 4, 1}));
  const ValueId pairs = b.constant(floats({2, 2, 1}, {1, 10, 100, 1000}));
  EXPECT_EQ(run(b.convolution(channels, pairs, {{}}, 2, {1})), (Numbers{21, 4300, 65, 8700}));
}

TEST_F(Interpreter, MultipliesBatchesOfMatrices) {
  const ValueId right = b.constant(floats({2, 2}, {1, 10, 100, 1000}));
  EXPECT_EQ(run(b.matmul(b.constant(counting({2, 1, 2})), right)), (Numbers{201, 2010, 403, 4030}));
}

TEST_F(Interpreter, InputsBindSymbols) {
  const Index n = Index::symbol("n", {0, 4});
  const ValueId x = input({n, 2});
  const ValueId last = b.slice(b.reshape(x, {2 * n}), {{2 * n - 1, n, -1}});
  const ValueId y = b.map({last}, [&](const Scalars& v) { return v[0] * size_value(n, DType::f32); });
  EXPECT_EQ(run(y, {counting({3, 2})}), (Numbers{18, 15, 12}));
  EXPECT_EQ(run(y, {counting({0, 2})}), Numbers{});
  EXPECT_THROW(run(y, {counting({5, 2})}), Error);
  EXPECT_THROW(run(y, {counting({3, 3})}), Error);
  EXPECT_THROW(run(y, {counting({3, 2}, DType::i32)}), Error);
}

TEST_F(Interpreter, ReadsUnalignedConstantsAndAlignsOutputs) {
  const Bytes memory = Bytes::allocate(9);
  std::memcpy(memory.writable() + 1, floats({2}, {3, 4}).bytes.data(), 8);
  const ValueId x = b.constant({DType::f32, {2}, memory.slice(1, 8)});
  EXPECT_EQ(run(b.map({x, x}, product_of)), (Numbers{9, 16}));
  output(x);
  EXPECT_EQ(interpret(graph, {}).back().elements<float>()[1], 4);
}

using Building = GraphTest;

TEST_F(Building, AReshapeDividesOnlyWithinTheAxesThatChange) {
  const Index n = Index::symbol("n", {1, 8});
  const Index w = Index::symbol("w", {1, 9});
  const Shape from{n, 6, 1, w};
  const Shape to{1, n, 2, 3, w};
  const Reindex map = *graph[b.reshape(input(from), to)].as<Reindex>();
  const Coordinates i = axis_variables(to);
  const Coordinates j = axis_variables(from);
  EXPECT_TRUE(map.source == (Coordinates{i[1], 3 * i[2] + i[3], 0, i[4]})) << to_string(graph);
  EXPECT_TRUE(map.destination == (Coordinates{0, j[0], j[1] / 3, j[1] % 3, j[3]}));
}

TEST_F(Building, RefusesOperandsThatDoNotFit) {
  const ValueId x = input({2, 3});
  EXPECT_THROW(b.map({x, input({2})}, sum_of), Error);
  EXPECT_THROW(b.map({x, b.constant(counting({3}, DType::i32))}, sum_of), Error);
  EXPECT_THROW(b.reshape(x, {-2, -3}), Error);
  EXPECT_THROW(b.reshape(x, {7}), Error);
  EXPECT_THROW(b.transpose(x, {0, 0}), Error);
  EXPECT_THROW(b.broadcast(x, {3}), Error);
  EXPECT_THROW(b.slice(x, {{0, 2}, {2, 2}}), Error);
  EXPECT_THROW(b.concat({x, input({3, 3})}, 1), Error);
  EXPECT_THROW(b.reduce(x, Reduction::sum, {2}), Error);
  EXPECT_THROW(b.matmul(x, x), Error);
  EXPECT_THROW(b.convolution(input({1, 3, 4}), input({2, 2, 1}), {{}}, 1, {4}), Error);
}

TEST_F(Building, PrintsOneLineForEachNode) {
  const ValueId x = input({Index::symbol("n", {1, 8})});
  b.set_source("half");
  output(b.map({x}, [](const Scalars& v) { return v[0] * 0.5; }));
  EXPECT_EQ(to_string(graph),
            "%0: f32[n] = input\n%1: f32[n] = map[multiply($0, 0.5)](%0)  # half\noutput 'y0' = %1\n");
}

}  // namespace
}  // namespace strop::graph
