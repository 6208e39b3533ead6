#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "import/onnx/translation.hpp"

namespace strop::import::onnx {

class Scope;

/// One ONNX node, as its operator's function sees it. It notes which inputs and attributes are read, so that
/// one which the function does not know is refused instead of being ignored.
class Node {
 public:
  /// Without a scope, it is a node outside any ONNX model, which has no subgraphs. See borrowed.hpp.
  Node(Translation& translation, const NodeProto& proto, Operands inputs, const Scope* scope = nullptr);

  [[nodiscard]] int64_t opset() const;
  [[nodiscard]] Translation& translation() const { return translation_; }
  [[nodiscard]] const Scope& scope() const { return *scope_; }
  /// This node without its inputs, for building in one of its bodies.
  [[nodiscard]] Node within(Translation& body) const;
  /// Another node that builds where this one does, and has its opset.
  [[nodiscard]] Node beside(const NodeProto& proto, Operands inputs) const;
  /// In a body, a value of the node `outer` around it.
  ValueId capture(const Node& outer, ValueId value) {
    return translation_.capture(outer.translation_, value);
  }

  [[nodiscard]] graph::Builder& builder() const { return translation_.builder; }
  [[nodiscard]] Shape shape(ValueId value) const { return builder().shape(value); }
  [[nodiscard]] DType dtype(ValueId value) const { return translation_.graph[value].type.dtype; }
  [[nodiscard]] size_t output_count() const { return proto_.outputs.size(); }

  ValueId input(size_t position);
  std::optional<ValueId> optional_input(size_t position);
  /// A tensor, or a value that stands for a `Container`.
  std::optional<ValueId> input_of_any_kind(size_t position);
  [[nodiscard]] size_t input_count() const { return inputs_.size(); }
  /// All of them, for an operator that takes one or more.
  Values inputs();

  /// An input of integers that may depend on shapes, or on data: see `SizeValues::bind`. `role` names it in a
  /// refusal and in a new symbol.
  std::vector<Index> sizes(size_t position, std::string_view role, const SizeLimit& limit = {},
                           int64_t scale = 1);
  /// The same for an input that must be one number.
  Index single_size(size_t position, std::string_view role, const SizeLimit& limit = {});
  /// The same for any value of one element.
  Index as_size(ValueId value, std::string_view role, int64_t scale = 1);
  [[nodiscard]] SizeValues& size_values() const { return translation_.sizes; }
  /// A size as an i64 scalar.
  ValueId size_value(const Index& size);
  /// An input that must be constant; nothing where it is absent.
  std::optional<Integers> constant_integers(size_t position, std::string_view role);
  std::optional<double> constant_number(size_t position, std::string_view role);
  /// An input that must be one constant integer.
  int64_t constant_integer(size_t position, std::string_view role);
  /// Of a constant with one element that a double holds exactly.
  std::optional<double> single_number(ValueId value);
  [[nodiscard]] bool is_constant(ValueId value) const { return translation_.known.is_known(value); }

  std::optional<int64_t> integer(std::string_view name);
  /// An integer attribute that is true unless it is 0.
  bool flag(std::string_view name, bool otherwise = false);
  std::optional<double> real(std::string_view name);
  std::optional<std::string_view> text(std::string_view name);
  std::optional<Integers> integers(std::string_view name);
  std::optional<std::vector<double>> reals(std::string_view name);
  std::optional<std::vector<std::string_view>> texts(std::string_view name);
  std::optional<graph::Tensor> tensor(std::string_view name);
  const GraphProto& subgraph(std::string_view name);
  /// Null where it is absent.
  const Attribute* attribute_of_any_type(std::string_view name);
  /// For an attribute that has no effect on what Strop computes.
  void ignore(std::string_view name) { attribute_of_any_type(name); }
  /// A list that was an attribute until `opset`, and is a constant input since.
  std::optional<Integers> integers_moved(std::string_view name, int64_t opset, size_t position);

  /// `Builder::map`, with constants of one element as literals in the body.
  ValueId map(const Values& inputs, const std::function<Scalar(const Scalars&)>& body);
  ValueId cast(ValueId value, DType dtype);

  /// Refuses an input or attribute that nothing has read.
  void check_all_read() const;

 private:
  const Attribute* attribute(std::string_view name, Attribute::Type type);

  Translation& translation_;
  const Scope* scope_;
  const NodeProto& proto_;
  Operands inputs_;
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
