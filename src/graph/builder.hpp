#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>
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

/// The names of a model's symbols, which the builders of its graph and of its bodies share.
struct SymbolNames {
  std::set<std::string> taken;
  /// Those that `new_symbol` made.
  std::set<std::string> made;
  /// The ranges that the user gave. They replace those that `new_symbol` is offered.
  std::map<std::string, Interval> requested;
};

/// Appends checked, typed nodes to a graph. Operands that do not fit are refused with `Fault::model`. Where
/// only the run can tell whether sizes fit, a `Require` node is added.
class Builder {
 public:
  using CoordinateMap = std::function<Coordinates(const Coordinates& at)>;

  explicit Builder(Graph& graph, std::shared_ptr<SymbolNames> names = std::make_shared<SymbolNames>())
      : graph_(graph), names_(std::move(names)) {}

  [[nodiscard]] const Graph& graph() const { return graph_; }
  [[nodiscard]] const std::shared_ptr<SymbolNames>& names() const { return names_; }
  [[nodiscard]] TensorType type(ValueId value) const { return graph_[value].type; }
  [[nodiscard]] Shape shape(ValueId value) const { return graph_[value].type.shape; }
  /// The source node that the nodes built from now on come from.
  void set_source(std::string name) { source_ = std::move(name); }
  [[nodiscard]] const std::string& source() const { return source_; }

  /// Also records the symbols in its shape.
  ValueId input(std::string name, TensorType type);
  void output(std::string name, ValueId value);
  ValueId constant(Tensor tensor);
  /// A constant of rank 0.
  ValueId scalar(double value, DType dtype);
  ValueId iota(Shape shape, const std::function<Index(const Coordinates& at)>& value);
  /// 0, 1, 2... along `axis`, with the rank of `shape` and extent 1 along its other axes.
  ValueId positions(const Shape& shape, size_t axis);

  /// Broadcasts as NumPy does. `body` gets one operand for each input.
  ValueId map(std::vector<ValueId> inputs, const std::function<Scalar(const std::vector<Scalar>&)>& body);
  ValueId cast(ValueId input, DType dtype);

  /// result[at] = input[source(at)]. Without `fill`, the caller answers for `source` staying inside the
  /// input.
  ValueId reindex(ValueId input, Shape shape, const CoordinateMap& source, std::optional<double> fill = {});
  ValueId reshape(ValueId input, Shape shape);
  /// Axis `i` of the result is axis `permutation[i]` of the input.
  ValueId transpose(ValueId input, const std::vector<size_t>& permutation);
  ValueId move_axis(ValueId input, size_t from, size_t to);
  ValueId broadcast(ValueId input, Shape shape);
  /// The caller answers for a slice that only the run could find outside the input.
  ValueId slice(ValueId input, const std::vector<SliceAxis>& axes);
  ValueId slice(ValueId input, size_t axis, const SliceAxis& part);
  ValueId pad(ValueId input, const Shape& before, const Shape& after, double fill);
  ValueId concat(std::vector<ValueId> inputs, size_t axis);

  /// See `Lookup`. The indices have any integer type, and broadcast to `shape` as in NumPy. The caller
  /// answers for the coordinates that `fixed` gives along the other axes.
  ValueId gather(ValueId data, const std::vector<size_t>& axes, std::vector<ValueId> indices, Shape shape,
                 const CoordinateMap& fixed);
  /// NumPy's `take`: the indices' axes take the place of `axis`.
  ValueId take(ValueId data, ValueId indices, size_t axis);
  /// NumPy's `take_along_axis`: the result has the indices' shape.
  ValueId take_along(ValueId data, ValueId indices, size_t axis);
  /// As `gather`, with the updates' shape as the domain.
  ValueId scatter(ValueId data, ValueId updates, const std::vector<size_t>& axes,
                  std::vector<ValueId> indices, const CoordinateMap& fixed,
                  std::optional<Reduction> reduction);

  ValueId reduce(ValueId input, Reduction reduction, std::vector<size_t> axes);
  ValueId scan(ValueId input, Reduction reduction, size_t axis);
  /// `spatial` is the result's shape without batch and channels.
  ValueId window_reduce(ValueId input, Reduction reduction, Window window, const Shape& spatial);
  ValueId convolution(ValueId input, ValueId filters, Window window, int64_t groups, const Shape& spatial);
  /// Both operands have rank 2 or more; batch dimensions broadcast as NumPy's do.
  ValueId matmul(ValueId left, ValueId right);

  /// The positions of the first `count` elements of each row, in order.
  ValueId sort(ValueId input, bool descending, const Index& count);
  ValueId suppress(ValueId boxes, ValueId scores, ValueId overlap_limit, ValueId score_limit,
                   const Index& most);
  ValueId compact(ValueId mask);

  /// A symbol that is named after the source node and `role`. Some node has to bind it.
  Index new_symbol(std::string_view role, Interval bounds);
  /// A new symbol with the value of an integer tensor of one element.
  Index bind_size(ValueId value, std::string_view role, Interval bounds);
  /// `slack` must not be negative. It is refused now if it always is, and else checked in the run if need be.
  void require(const Index& slack, const Failure& failure, const std::vector<Index>& numbers = {});
  /// Whether a size has a symbol that a node binds, so that no choice of the inputs' ranges limits it.
  [[nodiscard]] bool depends_on_data(const Index& size) const;
  /// Requires a size that depends on data not to be negative. Every node's shape gets this check.
  void require_size(const Index& size);
  /// Requires two sizes to be equal. `what` names them: "the matrices' inner sizes".
  void require_equal(const Index& a, const Index& b, std::string_view what);
  /// The same tensor, with sizes that are required to equal its own.
  ValueId with_shape(ValueId input, Shape shape, std::string_view what);
  /// The shape that all broadcast to, as in NumPy.
  Shape broadcast_together(const std::vector<Shape>& shapes);

  /// Appends a node as it is, for operations whose types only the caller can work out.
  ValueId add(Operation operation, std::vector<ValueId> inputs, TensorType type);

 private:
  /// Gives the input the rank of `shape`, and along each axis either its extent or the constant 1.
  ValueId align(ValueId input, const Shape& shape);
  Lookup lookup(ValueId data, const std::vector<size_t>& axes, std::vector<ValueId>& indices,
                const Shape& domain, const CoordinateMap& fixed);

  Graph& graph_;
  std::shared_ptr<SymbolNames> names_;
  std::set<Index, IndexOrder> required_;
  std::string source_;
};

/// The type of a node that gives no tensor.
inline TensorType no_tensor() { return {DType::boolean, {0}}; }

}  // namespace strop::graph
