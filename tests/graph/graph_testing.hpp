#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "graph/builder.hpp"
#include "graph/elements.hpp"
#include "graph/interpreter.hpp"

namespace strop::graph {

using Numbers = std::vector<double>;
using Scalars = std::vector<Scalar>;

inline Tensor floats(Extents extents, const Numbers& values) {
  return from_doubles(DType::f32, std::move(extents), values);
}

/// 1, 2, 3 and so on.
inline Tensor counting(const Extents& extents, DType dtype = DType::f32) {
  Numbers values;
  while (std::ssize(values) < element_count(extents))
    values.push_back(static_cast<double>(values.size() + 1));
  return from_doubles(dtype, extents, values);
}

inline Tensor noise(const Extents& extents, uint64_t seed) {
  std::mt19937_64 engine(seed);
  Numbers values(static_cast<size_t>(element_count(extents)));
  for (double& value : values) value = static_cast<double>(engine() % 2001) / 1000 - 1;
  return floats(extents, values);
}

inline Scalar sum_of(const Scalars& x) { return x[0] + x[1]; }
inline Scalar product_of(const Scalars& x) { return x[0] * x[1]; }

/// A graph that a test builds.
class GraphTest : public ::testing::Test {
 protected:
  ValueId input(Shape shape) {
    return b.input(format("x{}", graph.inputs.size()), {DType::f32, std::move(shape)});
  }
  void output(ValueId value) { b.output(format("y{}", graph.outputs.size()), value); }

  /// The elements of `value`.
  Numbers run(ValueId value, const std::vector<Tensor>& inputs = {}) {
    graph.outputs = {{"y", value}};
    return to_doubles(interpret(graph, inputs).at(0));
  }

  Graph graph;
  Builder b{graph};
};

}  // namespace strop::graph
