#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "generate/planning.hpp"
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

/// `unflatten`, with bounds that the simplifier can see through a symbolic shape.
Coordinates point_at(const Index& position, const Shape& shape);

/// Makes one task for each point of `grid`, the last axis fastest, and gives this task's point.
Coordinates spread_over_tasks(Builder& b, const Shape& grid);

Shape extents_along(const Shape& shape, std::span<const size_t> axes);
/// Gives those axes of `at` the coordinates of `point`, in turn.
void set_along(Coordinates& at, std::span<const size_t> axes, const Coordinates& point);

void loop_nest(Builder& b, const Shape& shape, const std::function<void(const Coordinates&)>& body);

/// Elements at `offset + Σ coordinate × stride` of one buffer.
struct StridedView {
  Index offset;
  Shape strides;

  [[nodiscard]] Index at(const Coordinates& coordinates) const {
    return offset + graph::offset_of(coordinates, strides);
  }
};

/// Where an operand's elements lie, if loading only moves them or widens f16.
struct StoredElements {
  DType dtype = DType::f32;
  Index offset;  ///< over `graph::axis_variables` of the operand's shape
};

struct Operand;

/// What is known of an operand of a product or a convolution that is centred codes, or an i32 constant.
struct SmallIntegers {
  Interval range;
  /// Adding `Source::shift` brings every element into 0..255.
  bool fits_bytes = false;
  std::optional<int64_t> known_shift;
  /// Where they are constant and have views, the elements are `numbers`, less `zeros` or else `known_zero`.
  std::shared_ptr<const Operand> numbers;
  std::shared_ptr<const Operand> zeros;
  int64_t known_zero = 0;
};

/// What is known of an operand before any kernel is built.
struct Operand {
  TensorType type;
  graph::AxisOrder order;
  /// Present where a load has no arithmetic and no padding in it.
  std::optional<StridedView> view;
  /// Present where the view is of a constant, which can then be packed at compile time.
  std::optional<graph::Tensor> constant;
  /// Each element along the innermost axis has an index of its own, so a vector is no faster than its lanes.
  bool is_gathered = false;
  /// Present wherever the view is, and for halved values and reindexing that no strides describe.
  std::optional<StoredElements> stored;
  /// Of a concat: it already lies where it belongs in the result.
  bool is_in_place = false;
  /// The axis along which most of what a load reads is contiguous, if that is not the innermost of `order`.
  std::optional<size_t> crossing_axis;
  std::optional<SmallIntegers> integers;

  /// Whether it can be packed at compile time.
  [[nodiscard]] bool is_constant() const { return constant || (integers && integers->numbers); }
  /// Of `stored` elements.
  [[nodiscard]] Index offset_at(const Coordinates& at) const;
};

using Loader = std::function<Value(const Coordinates& at, int lanes)>;

/// The load callback.
struct Source : Operand {
  Loader load;
  /// The buffer of the `stored` elements.
  std::function<Buffer()> buffer;
  /// `load_padded` branches around a load, rather than loading the nearest element and dropping it.
  bool skips_padding = false;
  /// An i32 scalar. See `SmallIntegers::fits_bytes`.
  std::function<Value()> shift;
};

/// The store callback. A product or a convolution gives each element once, since it may replace its residual.
using Sink = std::function<void(const Coordinates& at, Value value)>;

/// Writes constants in the order that a kernel reads them, into zeroed memory. It runs later, on any thread.
using Packer = std::function<void(std::span<float> packed)>;

/// Ends the run after this launch, in the name of the source node.
using Failing = std::function<void(const Failure& failure, std::vector<Value> numbers)>;
Failing failing_as(Builder& b, const std::vector<std::string>& sources);

/// A stored value of fixed size, all of whose elements lie together.
struct DenseMemory {
  Buffer buffer;
  Index offset;
  int64_t elements = 0;
  bool is_operand = false;  ///< the first operand is loaded from it. Otherwise the store callback touches it
};

/// Floats of a later layer's weights, for a kernel to fetch beside its own work.
struct LaterWeights {
  int64_t distance = 0;  ///< from the end of this kernel's packed weights
  int64_t elements = 0;
};

struct Callbacks {
  std::vector<Source> operands;
  Sink result;
  /// `result` in two steps, for a GPU, on which a load cannot pass a store. It loads what the fused
  /// arithmetic needs beside the value, such as a bias and a residual, and gives the rest to be done later.
  std::function<std::function<void(Value)>(const Coordinates& at, int lanes)> prepare_result;
  /// The same without the store, for an inner group: the second step gives the element of the group's result.
  std::function<std::function<Value(Value)>(const Coordinates& at, int lanes)> prepare_epilogue;
  /// Those of `Problem::inner`. The generator keeps a tile of that group's result, and ties both ends to it:
  /// the inner `result` and `prepare_result`, and this first operand's `load`, come empty. Only where that
  /// result is stored as well, the inner `result` stores what its `prepare_epilogue` gave.
  std::shared_ptr<const Callbacks> inner;
  /// If the epilogue begins by adding a constant, this takes that out of it and gives the constant, for the
  /// sums to start from. Otherwise it gives an empty function. For integers, it is the same in every row.
  std::function<Loader()> take_bias;
  /// For prefetching: what lies densely in `order`, and is met element for element with the first operand or
  /// with the result.
  std::function<std::vector<DenseMemory>(const graph::AxisOrder& order)> dense_memory;
  LaterWeights later_weights;

  /// Reads back what this task has stored. Only a scatter may, since it has no epilogue.
  std::function<Value(const Coordinates& at, int lanes)> reread;
  Failing fail;
  /// Adds an argument of f32 constants.
  std::function<Buffer(int64_t elements, Packer packer)> pack;
  /// The same for any type. The packer's floats stand for bytes.
  std::function<Buffer(DType dtype, int64_t elements, Packer packer)> pack_as;
  /// Which of the candidate's launches is being built, from 0.
  int launch = 0;
  /// Adds an argument that the candidate's launches share: the same memory for the same `name`. It holds
  /// nothing before one of them writes it.
  std::function<Buffer(int name, kernel::Memory memory, DType dtype, int64_t elements)> temporary;
  /// Adds an i32 output that is all 0 when the launch begins, and must be so again when it ends. CUDA only.
  std::function<Buffer(int64_t elements)> counters;
};

/// `at`, with 0 along the axes that `shape` broadcasts.
Coordinates broadcast_to(const Shape& shape, Coordinates at);

/// An i64 vector of an index that may depend on the lane.
Value index_vector(Builder& b, const Index& index, int lanes);
/// A vector whose elements are made one at a time, each from `at` in its own lane.
Value lane_by_lane(Builder& b, const Coordinates& at, int lanes,
                   const std::function<Value(const Coordinates&)>& element);

/// One element of a map's result for each lane. `fail` is for an integer division by zero.
Value evaluate(Builder& b, const graph::Scalar& scalar, const std::vector<Value>& operands, int lanes,
               const Failing& fail);

Value load_vector(Builder& b, Buffer buffer, const Index& offset, int lanes);
void store_vector(Builder& b, Buffer buffer, const Index& offset, Value value);

/// Loads where `at` lies inside the operand along `axes`, and gives `fill` elsewhere: padding applies after
/// the fused arithmetic. Nothing outside the operand is read.
Value load_padded(Builder& b, const Source& source, const Coordinates& at, int lanes,
                  std::span<const size_t> axes, double fill);

/// Where an i64 scalar points along `axis`, as `graph::Lookup` has it. If that is outside, it fails and
/// gives 0, which the caller must not use where the axis is empty.
Index looked_up(Builder& b, Value index, const Shape& shape, size_t axis, const Failing& fail);

/// Gives a symbol the value of an i64 scalar, or fails where that is outside its bounds.
void set_size(Builder& b, const Index& symbol, Value size, const Failing& fail);

}  // namespace strop::generate
