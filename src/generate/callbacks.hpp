#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "graph/passes/layout.hpp"
#include "kernel/builder.hpp"

// How a generator reaches memory. Whatever was fused around its anchor happens inside these callbacks.
namespace strop::generate {

using kernel::Buffer;
using kernel::Builder;
using kernel::Value;

/// The lane of a vector of `lanes`. An access is a vector along whichever coordinate this is added to. It is
/// contiguous, a broadcast or a gather according to how its address then depends on the lane.
Index lane(int lanes);

/// Elements at `offset + Σ coordinate × stride` of one buffer.
struct StridedView {
  Index offset;
  Shape strides;

  [[nodiscard]] Index at(const Coordinates& coordinates) const {
    return offset + graph::offset_of(coordinates, strides);
  }
};

/// What is known of an operand before any kernel is built.
struct Operand {
  TensorType type;
  graph::AxisOrder order;
  /// Present where a load has no arithmetic and no padding in it.
  std::optional<StridedView> view;
  /// Present where the view is of a constant, which can then be packed at compile time.
  std::optional<graph::Tensor> constant;
};

/// The load callback.
struct Source : Operand {
  std::function<Value(const Coordinates& at, int lanes)> load;
  /// The buffer that the view is of.
  std::function<Buffer()> buffer;
};

/// The store callback.
using Sink = std::function<void(const Coordinates& at, Value value)>;

/// Writes constants in the order that a kernel reads them, into zeroed memory. It runs later, on any thread.
using Packer = std::function<void(std::span<float> packed)>;

struct Callbacks {
  std::vector<Source> operands;
  Sink result;
  /// Adds an argument of f32 constants.
  std::function<Buffer(int64_t elements, Packer packer)> pack;
};

/// `at`, with 0 along the axes that `shape` broadcasts.
Coordinates broadcast_to(const Shape& shape, Coordinates at);

Value load_vector(Builder& b, Buffer buffer, const Index& offset, int lanes);
void store_vector(Builder& b, Buffer buffer, const Index& offset, Value value);

/// Loads where `at` lies inside the operand along `axes`, and gives `fill` elsewhere: padding applies after
/// the fused arithmetic. Nothing outside the operand is read.
Value load_padded(Builder& b, const Source& source, const Coordinates& at, int lanes,
                  std::span<const size_t> axes, double fill);

}  // namespace strop::generate
