#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "graph/scalar.hpp"
#include "graph/tensor.hpp"

namespace strop::graph {

/// The position in `Graph::nodes` of the node that computes a value.
using ValueId = size_t;

struct Input {};

struct Constant {
  Tensor tensor;
};

/// Elementwise. Every input has the result's rank, and each of its dimensions is the result's or the
/// constant 1.
struct Map {
  Scalar body;
  bool operator==(const Map&) const = default;
};

/// result[axes] = input[source]: reshape, transpose, slice, broadcast and pad.
struct Reindex {
  /// One for each axis of the input, over `axis_variables(the result's shape)`.
  Coordinates source;
  /// The result where `source` falls outside the input. Without it, `source` never does.
  std::optional<double> fill;
  /// Where each element goes, over `axis_variables(the input's shape)`. Only a one-to-one map has it; it lets
  /// the input's kernel store through the map.
  std::optional<Coordinates> destination;
  bool operator==(const Reindex&) const = default;
};

struct Concat {
  size_t axis = 0;
  bool operator==(const Concat&) const = default;
};

/// `min` and `max` give NaN if any element is NaN.
enum class Reduction : uint8_t { sum, min, max };

/// The result keeps each reduced axis, with extent 1.
struct Reduce {
  Reduction reduction = Reduction::sum;
  std::vector<size_t> axes;  ///< ascending
  bool operator==(const Reduce&) const = default;
};

/// Along one spatial axis, result position `p` and tap `t` meet input position
/// `p × stride + t × dilation − padding`. The result's shape decides how far the window goes.
struct WindowAxis {
  int64_t size = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  Index padding;  ///< before the first element
  bool operator==(const WindowAxis&) const = default;
};
using Window = std::vector<WindowAxis>;

/// Pooling of [batch, channels, spatial...]. Taps outside the input are left out.
struct WindowReduce {
  Reduction reduction = Reduction::max;
  Window window;
  bool operator==(const WindowReduce&) const = default;
};

/// [batch..., M, K] by [batch..., K, N]. Both have the result's rank; batch dimensions broadcast as in `Map`.
struct MatMul {
  DType accumulator = DType::f32;
  bool operator==(const MatMul&) const = default;
};

/// [batch, channels, spatial...] by [filters, channels / groups, window...], padded with zeros.
/// The filters' shape is static. A bias is a `Map` that follows.
struct Convolution {
  Window window;
  int64_t groups = 1;
  DType accumulator = DType::f32;
  bool operator==(const Convolution&) const = default;
};

/// The closed set of operations.
using Operation =
    std::variant<Input, Constant, Map, Reindex, Concat, Reduce, WindowReduce, MatMul, Convolution>;

struct Node {
  Operation operation;
  std::vector<ValueId> inputs;
  TensorType type;
  /// The names of the source model's nodes that this came from.
  std::vector<std::string> sources;

  template <class T>
  [[nodiscard]] const T* as() const {
    return std::get_if<T>(&operation);
  }
};

struct NamedValue {
  std::string name;
  ValueId value = 0;
};

/// A node's inputs come before it. An output may be any value: an input, a constant, or another output's.
struct Graph {
  std::vector<Node> nodes;
  std::vector<NamedValue> inputs;
  std::vector<NamedValue> outputs;
  /// Each is a whole dimension of some input, which binds it.
  std::vector<Index> symbols;

  [[nodiscard]] const Node& operator[](ValueId value) const { return nodes.at(value); }
};

/// The variables in which a `Reindex` is written: one for each axis, bounded by its extent.
Coordinates axis_variables(const Shape& shape);

/// For each value, the nodes that read it, once each and in order.
std::vector<std::vector<ValueId>> users_of(const Graph& graph);

/// For each value, how many nodes and outputs read it.
std::vector<int> use_counts(const Graph& graph);

/// The value that leaves a reduction unchanged: 0, or an infinity (the type's extreme for integers).
double identity_of(Reduction reduction, DType dtype);
ScalarOp combiner_of(Reduction reduction);

/// One lower-case word: "convolution", "map".
std::string name_of(const Operation& operation);
/// The name and the attributes, without a constant's elements.
std::string to_string(const Operation& operation);
/// One line for each node.
std::string to_string(const Graph& graph);

}  // namespace strop::graph
