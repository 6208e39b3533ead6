#pragma once

#include <functional>
#include <string>

#include "graph/builder.hpp"
#include "support/random.hpp"
#include "target/target.hpp"

namespace strop::testing {

/// A small seeded graph under construction.
class Case {
 public:
  explicit Case(uint64_t seed) : random(seed), b(graph) {}

  /// A number up to `most`, or now and then a symbol that ranges over those.
  Index size(const std::string& name, int64_t least, int64_t most, int64_t dynamic_one_in);
  graph::ValueId input(const Shape& shape, DType dtype = DType::f32);
  graph::ValueId constant(const Shape& shape);
  /// An input of [batch, channels, spatial...], mostly fed channels last so that kernels meet its guard
  /// pages.
  graph::ValueId image(const Shape& shape, DType dtype = DType::f32);
  /// Sometimes puts arithmetic before a value. It moves zero, so padding too early shows.
  graph::ValueId maybe_prologue(graph::ValueId value);
  /// Sometimes adds a bias along `axis`, a residual and an activation.
  graph::ValueId maybe_epilogue(graph::ValueId value, size_t axis);
  void output_image(graph::ValueId value);

  struct Geometry {
    graph::Window window;
    Shape input;
    Shape output;
  };
  /// Odd sizes, strides, dilation and uneven padding. A `size` that is not 0 fixes a plain window of that
  /// size.
  Geometry geometry(size_t rank, int64_t largest, int64_t size = 0);

  /// Random numbers in -1..1.
  graph::Tensor tensor(const Extents& extents);
  /// Random integers, of which a third are the ends of their range.
  graph::Tensor codes(DType dtype, const Extents& extents, Interval range);
  /// Inputs of 8 bits are such codes, over all of their type's range.
  bool feeds_every_code = false;

  /// With f16 or tf32, which must be set first, all numbers are sixteenths, so that rounding to it changes
  /// nothing.
  Precision precision = Precision::f32;
  /// An input of f32 is then fed as f16.
  bool feeds_halves = false;
  /// A short run on a CPU tries no more than these: the best, and others at random.
  size_t most_configurations = SIZE_MAX;
  /// Of the largest element of a result.
  double tolerance = 2e-5;
  Random random;
  graph::Graph graph;
  graph::Builder b;
  /// These change the description that the code is compiled for.
  std::function<void(Target&)> adjust_cpu;
  std::function<void(Gpu&)> adjust_gpu;
  /// A sample for CUDA or Metal has a configuration of each kind. Without this, a kind is the words without
  /// the numbers.
  std::function<std::string(const std::string& configuration)> kind_of;
};

}  // namespace strop::testing
