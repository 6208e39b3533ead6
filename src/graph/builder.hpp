#pragma once

#include <functional>
#include <string>
#include <vector>

#include "graph/graph.hpp"

namespace strop::graph {

/// `count` elements along an axis, from `start` in steps of `step`.
struct SliceAxis {
  Index start;
  Index count;
  int64_t step = 1;
};

/// The shape that both broadcast to, as in NumPy.
Shape broadcast_together(const Shape& a, const Shape& b);

/// Appends checked, typed nodes to a graph. Operands that do not fit are refused with `Fault::model`.
class Builder {
 public:
  explicit Builder(Graph& graph) : graph_(graph) {}

  [[nodiscard]] const Graph& graph() const { return graph_; }
  [[nodiscard]] TensorType type(ValueId value) const { return graph_[value].type; }
  [[nodiscard]] Shape shape(ValueId value) const { return graph_[value].type.shape; }
  /// The source node that the nodes built from now on come from.
  void set_source(std::string name) { source_ = std::move(name); }

  /// Also records the symbols in its shape.
  ValueId input(std::string name, TensorType type);
  void output(std::string name, ValueId value);
  ValueId constant(Tensor tensor);

  /// Broadcasts as NumPy does. `body` gets one operand for each input.
  ValueId map(std::vector<ValueId> inputs, const std::function<Scalar(const std::vector<Scalar>&)>& body);

  ValueId reshape(ValueId input, Shape shape);
  /// Axis `i` of the result is axis `permutation[i]` of the input.
  ValueId transpose(ValueId input, const std::vector<size_t>& permutation);
  ValueId broadcast(ValueId input, Shape shape);
  ValueId slice(ValueId input, const std::vector<SliceAxis>& axes);
  ValueId pad(ValueId input, const Shape& before, const Shape& after, double fill);
  ValueId concat(std::vector<ValueId> inputs, size_t axis);

  ValueId reduce(ValueId input, Reduction reduction, std::vector<size_t> axes);
  /// `spatial` is the result's shape without batch and channels.
  ValueId window_reduce(ValueId input, Reduction reduction, Window window, const Shape& spatial);
  ValueId convolution(ValueId input, ValueId filters, Window window, int64_t groups, const Shape& spatial);
  /// Both operands have rank 2 or more; batch dimensions broadcast as NumPy's do.
  ValueId matmul(ValueId left, ValueId right);

 private:
  ValueId add(Operation operation, std::vector<ValueId> inputs, TensorType type);

  Graph& graph_;
  std::string source_;
};

}  // namespace strop::graph
