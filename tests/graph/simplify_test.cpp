#include "graph/passes/simplify.hpp"

#include <numeric>

#include "graph_testing.hpp"

namespace strop::graph {
namespace {

using Names = std::vector<std::string>;

template <class T>
int64_t count(const Graph& graph) {
  return std::ranges::count_if(graph.nodes, [](const Node& node) { return node.is<T>(); });
}

const Node& result_of(const Graph& graph) { return graph[graph.outputs.at(0).value]; }

void expect_same_results(const Graph& before, const Graph& after, int64_t symbol_value) {
  std::vector<Tensor> inputs;
  for (const NamedValue& input : before.inputs) {
    Extents extents;
    for (const Index& extent : before[input.value].type.shape) {
      extents.push_back(evaluate(extent, [&](const Index::Atom&) { return symbol_value; }));
    }
    inputs.push_back(noise(extents, inputs.size()));
  }
  const std::vector<Tensor> expected = interpret(before, inputs);
  const std::vector<Tensor> found = interpret(after, inputs);
  ASSERT_EQ(found.size(), expected.size());
  for (size_t i = 0; i < found.size(); ++i) {
    ASSERT_EQ(found[i].extents, expected[i].extents);
    const auto close = [](double x, double y) { return x == y || std::abs(x - y) < 1e-5; };
    ASSERT_TRUE(std::ranges::equal(to_doubles(found[i]), to_doubles(expected[i]), close))
        << to_string(before) << "became\n"
        << to_string(after);
  }
}

class Pass : public GraphTest {
 protected:
  // Also checks that the graph's meaning is kept.
  Graph after(const std::function<Graph(const Graph&)>& pass) {
    Graph result = pass(graph);
    for (const int64_t size : {1, 3}) expect_same_results(graph, result, size);
    return result;
  }

  ValueId weights(const Extents& extents) { return b.constant(noise(extents, 100 + graph.nodes.size())); }
  ValueId convolve(ValueId x, ValueId filters) { return b.convolution(x, filters, {{3, 1, 1, 1}}, 2, {5}); }
  ValueId normalise(ValueId x) {
    return b.map({x, weights({1, 6, 1}), weights({1, 6, 1})},
                 [](const Scalars& v) { return (v[0] - v[1]) * v[2] + 0.25; });
  }

  const Index n = Index::symbol("n", {1, 4});
};

TEST_F(Pass, DeadValuesGoButInputsStay) {
  const ValueId x = input({2});
  b.map({input({2}), weights({2})}, sum_of);
  output(b.map({x, x}, product_of));
  const Graph result = after(remove_dead_values);
  EXPECT_EQ(result.nodes.size(), 3U);
  EXPECT_EQ(result.inputs.size(), 2U);
}

TEST_F(Pass, CommonValuesMergeWithTheirSources) {
  const ValueId x = input({n, 2});
  for (const char* name : {"first", "second"}) {
    b.set_source(name);
    output(b.reduce(b.map({x, b.constant(floats({1, 2}, {1, 2}))}, sum_of), Reduction::sum, {1}));
  }
  const Graph result = after(merge_common_values);
  EXPECT_EQ(result.nodes.size(), 4U);
  EXPECT_EQ(result_of(result).sources, (Names{"first", "second"}));
}

TEST_F(Pass, ValuesThatOnlyLookAlikeStayApart) {
  const ValueId x = input({2});
  output(input({2}));
  for (const double zero : {0.0, -0.0})
    output(b.map({x}, [&](const Scalars& v) { return v[0] / literal(zero, DType::f32); }));
  for (const int64_t size : {2, 2, 999, 999}) output(weights({size}));
  EXPECT_EQ(after(merge_common_values).nodes.size(), graph.nodes.size());
}

TEST_F(Pass, ConstantsFoldWithTheirSources) {
  const ValueId x = input({n, 3});
  const ValueId stored = weights({2, 3});
  b.set_source("square");
  const ValueId squared = b.map({stored, stored}, product_of);
  b.set_source("turn");
  output(b.transpose(squared, {1, 0}));
  output(b.matmul(x, graph.outputs[0].value));
  const Graph result = after(fold_constants);
  EXPECT_EQ(result.nodes.size(), 3U);
  EXPECT_EQ(result_of(result).sources, (Names{"turn", "square"}));
}

TEST_F(Pass, AReshapedConstantIsNotCopied) {
  const Tensor tensor = counting({6, 4});
  output(b.reshape(b.constant(tensor), {3, 1, 8}));
  EXPECT_EQ(std::get<Constant>(result_of(after(fold_constants)).operation).tensor.bytes.data(),
            tensor.bytes.data());
}

TEST_F(Pass, FoldingDoesNotSpreadAConstantOut) {
  const ValueId spread = b.broadcast(weights({4}), {50, 4});
  output(b.transpose(b.map({spread, weights({1, 4})}, sum_of), {1, 0}));
  output(b.pad(weights({4}), {20}, {20}, 0));
  for (const Node& node : after(fold_constants).nodes) {
    EXPECT_TRUE(!node.is<Constant>() || element_count(node.type.shape) == 4);
  }
}

TEST_F(Pass, FoldingGoesThroughABroadcastWhereShapesAreStatic) {
  const ValueId one = b.constant(floats({}, {1}));
  output(b.window_reduce(b.broadcast(one, {1, 1, 4}), Reduction::sum, {{3, 1, 1, 1}}, {4}));
  EXPECT_EQ(after(fold_constants).nodes.size(), 1U);

  input({n});
  output(b.reduce(b.broadcast(one, {n}), Reduction::sum, {0}));
  output(b.map({one}, [&](const Scalars& v) { return v[0] * size_value(n, DType::f32); }));
  output(b.slice(weights({5}), {{n, 1}}));
  const Graph result = after(fold_constants);
  EXPECT_EQ(count<Reduce>(result), 1);
  EXPECT_EQ(count<Map>(result), 1);
  EXPECT_EQ(count<Reindex>(result), 2);
}

TEST_F(Pass, ABiasAndABatchNormBecomeOneAddition) {
  const ValueId x = input({n, 4, 5});
  b.set_source("conv");
  const ValueId biased = b.map({convolve(x, weights({6, 2, 3})), weights({1, 6, 1})}, sum_of);
  b.set_source("norm");
  output(normalise(biased));
  const Graph result = after(fold_batch_norm);
  EXPECT_EQ(result.nodes.size(), 5U);
  EXPECT_EQ(to_string(result_of(result).operation), "map[add($0, $1)]");
  EXPECT_EQ(result_of(result).sources, (Names{"conv", "norm"}));
}

TEST_F(Pass, AScaleMovesIntoTheColumnsOfAMatrix) {
  const ValueId product = b.matmul(input({n, 3}), weights({3, 5}));
  output(b.map({product, weights({1, 5})},
               [](const Scalars& v) { return v[1] * v[0] / literal(4, DType::f32); }));
  EXPECT_EQ(count<Map>(after(fold_batch_norm)), 0);
}

TEST_F(Pass, SharedWeightsAndBiasesAreLeftAsTheyAre) {
  const ValueId x = input({n, 4, 5});
  const ValueId filters = weights({6, 2, 3});
  const ValueId bias = weights({1, 6, 1});
  for (int i = 0; i < 2; ++i) output(normalise(b.map({convolve(x, filters), bias}, sum_of)));
  output(filters);
  output(bias);
  EXPECT_EQ(count<Map>(after(fold_batch_norm)), 2);
}

TEST_F(Pass, AConvolutionThatOthersReadIsNotComputedTwice) {
  const ValueId x = input({n, 4, 5});
  const ValueId read_twice = convolve(x, weights({6, 2, 3}));
  output(b.map({normalise(read_twice), read_twice}, sum_of));
  const ValueId returned = b.map({convolve(x, weights({6, 2, 3})), weights({1, 6, 1})}, sum_of);
  output(returned);
  output(normalise(returned));
  EXPECT_EQ(to_string(after(fold_batch_norm)), to_string(graph));
}

TEST_F(Pass, OnlyAFiniteScaleForEachChannelIsFolded) {
  const ValueId x = input({n, 4, 5});
  const auto fresh = [&] { return convolve(x, weights({6, 2, 3})); };
  output(b.map({fresh(), weights({1, 1, 5})}, product_of));
  output(b.map({fresh(), input({1, 6, 1})}, product_of));
  output(b.map({fresh()}, [](const Scalars& v) { return v[0] * v[0]; }));
  output(b.map({fresh()}, [](const Scalars& v) { return v[0] / literal(0, DType::f32); }));
  EXPECT_EQ(to_string(after(fold_batch_norm)), to_string(graph));
}

TEST_F(Pass, ReindexingThatChangesNothingGoes) {
  const ValueId x = input({n, 6, n + 1});
  const ValueId back = b.reshape(b.reshape(x, {3, 2 * n * (n + 1)}), b.shape(x));
  output(b.transpose(b.transpose(back, {1, 2, 0}), {2, 0, 1}));
  EXPECT_EQ(after(merge_reindexing).nodes.size(), 1U);
}

TEST_F(Pass, AChannelShuffleBecomesOneMapWithADestination) {
  const ValueId x = input({n, 6, 5});
  b.set_source("split");
  const ValueId groups = b.reshape(x, {n, 2, 3, 5});
  b.set_source("shuffle");
  output(b.reshape(b.transpose(groups, {0, 2, 1, 3}), {n, 6, 5}));
  const Graph result = after(merge_reindexing);
  EXPECT_EQ(result.nodes.size(), 2U);
  EXPECT_EQ(result_of(result).sources, (Names{"split", "shuffle"}));
  const Coordinates i = axis_variables(b.shape(x));
  EXPECT_TRUE(result_of(result).as<Reindex>()->destination ==
              (Coordinates{i[0], i[1] % 3 * 2 + i[1] / 3, i[2]}));
}

TEST_F(Pass, PadsMergeOnlyWhereTheSameElementsAreFilled) {
  const ValueId x = input({n, 6});
  const auto padded = [&](ValueId value, double fill) { return b.pad(value, {0, 1}, {0, 2}, fill); };
  const auto maps_for = [&](ValueId value) {
    graph.outputs = {{"y", value}};
    return count<Reindex>(after(merge_reindexing));
  };
  EXPECT_EQ(maps_for(padded(padded(x, 7), 7)), 1);
  EXPECT_EQ(maps_for(padded(b.transpose(x, {1, 0}), 7)), 1);
  EXPECT_EQ(maps_for(padded(padded(x, 7), 8)), 2);
  EXPECT_EQ(maps_for(padded(b.slice(x, {{0, n}, {2, 3}}), 7)), 2);
}

ValueId random_reindex(Builder& b, ValueId x, std::mt19937_64& engine) {
  const auto below = [&](int64_t limit) {
    return static_cast<int64_t>(engine() % static_cast<uint64_t>(limit));
  };
  Shape shape = b.shape(x);
  const size_t axis = engine() % shape.size();
  const Index extent = shape[axis];
  switch (below(6)) {
    case 0: {
      std::vector<size_t> order(shape.size());
      std::iota(order.begin(), order.end(), 0);
      std::swap(order[axis], order.back());
      return b.transpose(x, order);
    }
    case 1: {
      if (axis == 0) return b.reshape(x, {element_count(shape)});
      shape[axis - 1] *= extent;
      shape.erase(shape.begin() + static_cast<ptrdiff_t>(axis));
      return b.reshape(x, shape);
    }
    case 2: {
      int64_t factor = 1 + below(4);
      while (!divide_exactly(extent, factor)) --factor;
      shape[axis] = extent / factor;
      shape.insert(shape.begin() + static_cast<ptrdiff_t>(axis) + below(2), factor);
      return b.reshape(x, shape);
    }
    case 3: {
      std::vector<SliceAxis> axes;
      for (const Index& size : shape) axes.push_back({0, size});
      axes[axis] = below(2) == 0 ? SliceAxis{extent - 1, (extent + 1) / 2, -2}
                                 : SliceAxis{extent / 2, (extent + 1) / 2};
      return b.slice(x, axes);
    }
    case 4: {
      Shape before(shape.size());
      Shape behind(shape.size());
      before[axis] = below(4) - 1;
      behind[axis] = 1 + below(2);
      return b.pad(x, before, behind, static_cast<double>(below(2)));
    }
    default: shape.insert(shape.begin(), 2); return b.broadcast(x, shape);
  }
}

TEST_F(Pass, RandomChainsOfReindexingKeepTheirMeaning) {
  int destinations = 0;
  for (uint64_t seed = 0; seed < 1500 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937_64 engine(seed);
    graph = {};
    const ValueId x = input({seed % 2 == 0 ? n : 3, 1, 4, 6});
    ValueId value = x;
    for (uint64_t step = 0; step < 2 + seed % 5; ++step) value = random_reindex(b, value, engine);
    output(value);
    Graph result = after(merge_reindexing);

    // Reading the result at each element's destination gives the input.
    const auto* map = result_of(result).as<Reindex>();
    if (result.nodes.size() != 2 || map == nullptr || !map->destination) continue;
    result.nodes.push_back({Reindex{*map->destination}, {1}, b.type(x), {}});
    result.outputs[0].value = 2;
    graph.outputs[0].value = x;
    expect_same_results(graph, result, 3);
    ++destinations;
  }
  EXPECT_GT(destinations, 50);
}

}  // namespace
}  // namespace strop::graph
