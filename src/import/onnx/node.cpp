#include "import/onnx/node.hpp"

#include <algorithm>
#include <cmath>

#include "graph/elements.hpp"
#include "import/onnx/borrowed.hpp"
#include "import/onnx/scope.hpp"

namespace strop::import::onnx {
namespace {

using Type = Attribute::Type;

[[noreturn]] void refuse_variable(std::string_view role) {
  refuse(Fault::unsupported, "its '{}' is known only when the model runs, but must be a constant", role);
}

template <class Number>
Number only_number(const std::vector<Number>& numbers, std::string_view role) {
  if (numbers.size() != 1)
    refuse(Fault::model, "its '{}' must be one number, but has {}", role, numbers.size());
  return numbers[0];
}

}  // namespace

Node::Node(Translation& translation, const NodeProto& proto, Operands inputs, const Scope* scope)
    : translation_(translation),
      scope_(scope),
      proto_(proto),
      inputs_(std::move(inputs)),
      inputs_read_(inputs_.size()),
      attributes_read_(proto.attributes.size()) {}

int64_t Node::opset() const { return scope_ != nullptr ? scope_->opset() : borrowed_opset; }

Node Node::within(Translation& body) const { return {body, proto_, {}, scope_}; }

Node Node::beside(const NodeProto& proto, Operands inputs) const {
  return {translation_, proto, std::move(inputs), scope_};
}

std::optional<ValueId> Node::input_of_any_kind(size_t position) {
  if (position >= inputs_.size()) return std::nullopt;
  inputs_read_[position] = true;
  return inputs_[position];
}

std::optional<ValueId> Node::optional_input(size_t position) {
  const std::optional<ValueId> value = input_of_any_kind(position);
  if (value && translation_.containers.contains(*value)) {
    refuse(Fault::model, "input {} ('{}') must be a tensor, but is a sequence or an empty optional", position,
           position < proto_.inputs.size() ? proto_.inputs[position] : "");
  }
  return value;
}

ValueId Node::input(size_t position) {
  const std::optional<ValueId> value = optional_input(position);
  if (!value) refuse(Fault::model, "input {} is required, but missing", position);
  return *value;
}

Values Node::inputs() {
  Values values{input(0)};
  while (values.size() < inputs_.size()) values.push_back(input(values.size()));
  return values;
}

std::vector<Index> Node::sizes(size_t position, std::string_view role, const SizeLimit& limit,
                               int64_t scale) {
  return size_values().bind(builder(), input(position), role, {limit}, scale);
}

Index Node::single_size(size_t position, std::string_view role, const SizeLimit& limit) {
  return only_number(sizes(position, role, limit), role);
}

Index Node::as_size(ValueId value, std::string_view role, int64_t scale) {
  return size_values().bind(builder(), builder().reshape(value, {}), role, {SizeLimit{}}, scale)[0];
}

ValueId Node::size_value(const Index& size) {
  return map({}, [&](const Scalars&) { return graph::size_value(size, DType::i64); });
}

std::optional<Integers> Node::constant_integers(size_t position, std::string_view role) {
  const std::optional<ValueId> value = optional_input(position);
  if (!value) return std::nullopt;
  check_integers(builder().type(*value), role);
  const SizeValues::Elements elements = size_values().elements(*value);
  if (!elements || !is_static(*elements)) refuse_variable(role);
  return to_extents(*elements);
}

int64_t Node::constant_integer(size_t position, std::string_view role) {
  return only_number(required(constant_integers(position, role), role), role);
}

std::optional<double> Node::single_number(ValueId value) {
  if (element_count(shape(value)) != 1 || !is_constant(value)) return std::nullopt;
  const double number = to_doubles(translation_.known.tensor(value)).front();
  constexpr double exact_below = 0x1p53;
  return is_float(dtype(value)) || std::abs(number) < exact_below ? std::optional(number) : std::nullopt;
}

std::optional<double> Node::constant_number(size_t position, std::string_view role) {
  const std::optional<ValueId> value = optional_input(position);
  if (!value) return std::nullopt;
  if (!is_constant(*value)) refuse_variable(role);
  const std::optional<double> number = single_number(*value);
  if (!number) {
    refuse(Fault::unsupported, "its '{}' must be one number that a double holds, but is {}", role,
           builder().type(*value));
  }
  return number;
}

const Attribute* Node::attribute_of_any_type(std::string_view name) {
  const auto found = std::ranges::find(proto_.attributes, name, &Attribute::name);
  if (found == proto_.attributes.end()) return nullptr;
  attributes_read_[static_cast<size_t>(found - proto_.attributes.begin())] = true;
  return &*found;
}

const Attribute* Node::attribute(std::string_view name, Type type) {
  const Attribute* found = attribute_of_any_type(name);
  if (found != nullptr && found->type != type)
    refuse(Fault::model, "the attribute '{}' has the wrong type", name);
  return found;
}

std::optional<int64_t> Node::integer(std::string_view name) {
  const Attribute* found = attribute(name, Type::integer);
  return found != nullptr ? std::optional(found->integer) : std::nullopt;
}

bool Node::flag(std::string_view name, bool otherwise) {
  const std::optional<int64_t> value = integer(name);
  return value ? *value != 0 : otherwise;
}

std::optional<double> Node::real(std::string_view name) {
  const Attribute* found = attribute(name, Type::real);
  return found != nullptr ? std::optional<double>(found->real) : std::nullopt;
}

std::optional<std::string_view> Node::text(std::string_view name) {
  const Attribute* found = attribute(name, Type::text);
  return found != nullptr ? std::optional(found->text) : std::nullopt;
}

std::optional<Integers> Node::integers(std::string_view name) {
  const Attribute* found = attribute(name, Type::integers);
  return found != nullptr ? std::optional(found->integers) : std::nullopt;
}

std::optional<std::vector<double>> Node::reals(std::string_view name) {
  const Attribute* found = attribute(name, Type::reals);
  if (found == nullptr) return std::nullopt;
  return std::vector<double>(found->reals.begin(), found->reals.end());
}

std::optional<std::vector<std::string_view>> Node::texts(std::string_view name) {
  const Attribute* found = attribute(name, Type::texts);
  return found != nullptr ? std::optional(found->texts) : std::nullopt;
}

const GraphProto& Node::subgraph(std::string_view name) {
  const Attribute* found = attribute(name, Type::graph);
  if (found == nullptr || !found->graph) refuse(Fault::model, "'{}' is required, but missing", name);
  return *found->graph;
}

std::optional<graph::Tensor> Node::tensor(std::string_view name) {
  const Attribute* found = attribute(name, Type::tensor);
  return found != nullptr ? std::optional(translation_.tensors.read(found->tensor)) : std::nullopt;
}

std::optional<Integers> Node::integers_moved(std::string_view name, int64_t opset, size_t position) {
  return this->opset() < opset ? integers(name) : constant_integers(position, name);
}

ValueId Node::map(const Values& inputs, const std::function<Scalar(const Scalars&)>& body) {
  Values tensors;
  Scalars operands;
  size_t rank = 0;
  for (const ValueId value : inputs) {
    rank = std::max(rank, shape(value).size());
    if (const std::optional<double> number = single_number(value)) {
      operands.push_back(graph::literal(*number, dtype(value)));
    } else {
      operands.push_back(graph::operand(static_cast<int>(tensors.size()), dtype(value)));
      tensors.push_back(value);
    }
  }
  const ValueId result = builder().map(tensors, [&](const Scalars&) { return body(operands); });
  // A constant that became a literal may have had the highest rank.
  Shape full = shape(result);
  full.insert(full.begin(), rank - full.size(), 1);
  return builder().reshape(result, full);
}

ValueId Node::cast(ValueId value, DType dtype) {
  if (this->dtype(value) == dtype) return value;
  return map({value}, [&](const Scalars& x) { return graph::cast(x[0], dtype); });
}

void Node::check_all_read() const {
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (inputs_[i] && !inputs_read_[i]) {
      refuse(Fault::unsupported, "input {} ('{}') is not supported at opset {}", i, proto_.inputs[i],
             opset());
    }
  }
  for (size_t i = 0; i < attributes_read_.size(); ++i) {
    if (attributes_read_[i]) continue;
    refuse(Fault::unsupported, "the attribute '{}' is not supported at opset {}", proto_.attributes[i].name,
           opset());
  }
}

size_t axis_in(int64_t axis, size_t rank) {
  const auto count = static_cast<int64_t>(rank);
  if (axis < -count || axis >= count) refuse(Fault::model, "a tensor of rank {} has no axis {}", rank, axis);
  return static_cast<size_t>(axis < 0 ? axis + count : axis);
}

std::vector<size_t> axes_in(const Integers& axes, size_t rank) {
  std::vector<size_t> result;
  std::vector<bool> seen(rank);
  for (const int64_t axis : axes) {
    result.push_back(axis_in(axis, rank));
    if (seen[result.back()]) refuse(Fault::model, "axis {} is named twice", result.back());
    seen[result.back()] = true;
  }
  return result;
}

std::vector<size_t> axes_between(size_t first, size_t end) {
  std::vector<size_t> axes;
  for (size_t axis = first; axis < end; ++axis) axes.push_back(axis);
  return axes;
}

void check_broadcasts_to(const Shape& operand, const Shape& shape) {
  const auto fits = [](const Index& size, const Index& whole) {
    return size == 1 || size == whole || !(size - whole).is_constant();
  };
  if (operand.size() > shape.size() || !std::equal(operand.rbegin(), operand.rend(), shape.rbegin(), fits)) {
    refuse(Fault::model, "the shape {} does not broadcast to {}", operand, shape);
  }
}

}  // namespace strop::import::onnx
