// Graphs on which a pass that follows every path, or recurses along one, runs out of time, stack or memory.
#include <pthread.h>

#include "graph/passes/views.hpp"
#include "graph_testing.hpp"

namespace strop::graph {
namespace {

constexpr int chain_length = 12'000;

class LongChains : public GraphTest {
 protected:
  ValueId convolve(ValueId x) {
    const Shape shape = b.shape(x);
    return b.convolution(x, b.constant(noise({8, 8, 1, 1}, 1)), Window(2), 1, {shape[2], shape[3]});
  }

  // The stack is small, so that the chains can be short.
  void fuse_for_processor(ValueId result) {
    output(result);
    fused = fuse(choose_layouts(graph));
    const auto fuse_again = [](void* argument) -> void* {
      FusedGraph& given = *static_cast<FusedGraph*>(argument);
      given = fuse_for_views(std::move(given));
      return nullptr;
    };
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, size_t{1} << 20U);
    pthread_t thread{};
    const int failure = pthread_create(&thread, &attributes, fuse_again, &fused);
    pthread_attr_destroy(&attributes);
    ASSERT_EQ(failure, 0);
    pthread_join(thread, nullptr);
  }

  template <class T>
  [[nodiscard]] int64_t anchors() const {
    return std::ranges::count_if(fused.groups,
                                 [&](const Group& group) { return fused.graph[group.anchor].is<T>(); });
  }

  FusedGraph fused;
};

TEST_F(LongChains, OfMapsAfterAConvolution) {
  ValueId x = convolve(input({1, 8, 4, 4}));
  for (int i = 0; i < chain_length; ++i) x = b.map({x}, [](const Scalars& v) { return -v[0]; });
  fuse_for_processor(x);
  EXPECT_EQ(anchors<Convolution>(), 1);
}

TEST_F(LongChains, OfSquaresAfterAnEnlargement) {
  ValueId x = b.reindex(convolve(input({1, 8, 4, 4})), {1, 8, 8, 8}, [](const Coordinates& at) {
    return Coordinates{at[0], at[1], at[2] / 2, at[3] / 2};
  });
  for (int i = 0; i < 64; ++i) x = b.map({x, x}, product_of);
  fuse_for_processor(x);
  EXPECT_EQ(anchors<Convolution>(), 1);
}

TEST_F(LongChains, OfConcatsAndSlicesBeforeAConvolution) {
  const ValueId first = input({1, 8, 4, 4});
  ValueId x = first;
  for (int i = 0; i < chain_length / 3; ++i) x = b.slice(b.concat({x, first}, 1), 1, {1, 8});
  fuse_for_processor(convolve(x));
  EXPECT_EQ(anchors<Convolution>(), 1);
}

TEST_F(LongChains, OfChannelsOfWhichAConvolutionReadsAFew) {
  fuse_for_processor(convolve(b.slice(input({1, int64_t{1} << 34U, 1, 1}), 1, {1, 8})));
  EXPECT_EQ(anchors<Convolution>(), 1);
}

}  // namespace
}  // namespace strop::graph
