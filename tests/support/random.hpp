#pragma once

#include <cstdint>
#include <initializer_list>
#include <random>

#include "graph/tensor.hpp"

namespace strop::testing {

/// Seeded choices that are the same with every standard library.
class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  /// Both ends included.
  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(engine_() % static_cast<uint64_t>(high - low + 1));
  }
  bool one_in(int64_t count) { return between(1, count) == 1; }

  template <class T>
  T among(std::initializer_list<T> choices) {
    return choices.begin()[between(0, std::ssize(choices) - 1)];
  }

  /// f32 elements in [-1, 1].
  graph::Tensor tensor(const Extents& extents) {
    constexpr int64_t steps = 1 << 20;
    graph::Tensor result = graph::Tensor::zeros(DType::f32, extents);
    for (float& element : result.writable<float>())
      element = static_cast<float>(between(-steps, steps)) / steps;
    return result;
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace strop::testing
