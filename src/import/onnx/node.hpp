#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string_view>
#include <vector>

#include "graph/builder.hpp"
#include "import/onnx/tensors.hpp"
#include "import/size_values.hpp"

namespace strop::import::onnx {

using graph::Scalar;
using graph::ValueId;
using Values = std::vector<ValueId>;
using Scalars = std::vector<Scalar>;
using Integers = std::vector<int64_t>;

/// What the nodes of one model share while they are translated.
struct Translation {
  Translation(const Source& source, int64_t model_opset) : opset(model_opset), tensors(source) {}
  Translation(const Translation&) = delete;
  Translation& operator=(const Translation&) = delete;

  int64_t opset;
  TensorReader tensors;
  graph::Graph graph;
  graph::Builder builder{graph};
  graph::KnownValues known{graph};
  SizeValues sizes{graph, known};
  std::set<Index, IndexOrder> checked_sizes;  ///< known not to be negative
};

/// One ONNX node, as its operator's function sees it. It notes which inputs and attributes are read, so that
/// one which the function does not know is refused instead of being ignored.
class Node {
 public:
  Node(Translation& translation, const NodeProto& proto, std::vector<std::optional<ValueId>> inputs);

  [[nodiscard]] int64_t opset() const { return translation_.opset; }
  [[nodiscard]] graph::Builder& builder() const { return translation_.builder; }
  [[nodiscard]] Shape shape(ValueId value) const { return builder().shape(value); }
  [[nodiscard]] DType dtype(ValueId value) const { return translation_.graph[value].type.dtype; }
  [[nodiscard]] size_t output_count() const { return proto_.outputs.size(); }

  ValueId input(size_t position);
  std::optional<ValueId> optional_input(size_t position);
  /// All of them, for an operator that takes one or more.
  Values inputs();

  /// An input of integers that may depend on shapes. `role` names it in a refusal.
  std::vector<Index> sizes(size_t position, std::string_view role);
  /// An input that must be constant; nothing where it is absent.
  std::optional<Integers> constant_integers(size_t position, std::string_view role);
  std::optional<double> constant_number(size_t position, std::string_view role);
  [[nodiscard]] bool is_constant(ValueId value) const { return translation_.known.is_known(value); }

  std::optional<int64_t> integer(std::string_view name);
  std::optional<double> real(std::string_view name);
  std::optional<std::string_view> text(std::string_view name);
  std::optional<Integers> integers(std::string_view name);
  std::optional<std::vector<double>> reals(std::string_view name);
  std::optional<graph::Tensor> tensor(std::string_view name);
  /// For an attribute that has no effect on what Strop computes.
  void ignore(std::string_view name);
  /// A list that was an attribute until `opset`, and is a constant input since.
  std::optional<Integers> integers_moved(std::string_view name, int64_t opset, size_t position);

  /// `Builder::map`, with constants of one element as literals in the body.
  ValueId map(const Values& inputs, const std::function<Scalar(const Scalars&)>& body);
  ValueId cast(ValueId value, DType dtype);

  /// Refuses an input or attribute that nothing has read.
  void check_all_read() const;

 private:
  const Attribute* attribute(std::string_view name, Attribute::Type type);
  std::optional<double> single_number(ValueId value);

  Translation& translation_;
  const NodeProto& proto_;
  std::vector<std::optional<ValueId>> inputs_;
  std::vector<bool> inputs_read_;
  std::vector<bool> attributes_read_;
};

template <class T>
T required(std::optional<T> value, std::string_view name) {
  if (!value) refuse(Fault::model, "'{}' is required, but missing", name);
  return std::move(*value);
}

/// An axis that counts from the end where it is negative.
size_t axis_in(int64_t axis, size_t rank);
/// Refuses an axis that is named twice.
std::vector<size_t> axes_in(const Integers& axes, size_t rank);
/// `first`, `first + 1` and so on, without `end`.
std::vector<size_t> axes_between(size_t first, size_t end);
/// For an operand that may be broadcast to `shape`, but may not enlarge it.
void check_broadcasts_to(const Shape& operand, const Shape& shape);

}  // namespace strop::import::onnx
