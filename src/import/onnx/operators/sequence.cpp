// Sequences and optionals, which are lists of values while the model is translated and cost nothing in a run.
#include <algorithm>

#include "import/onnx/bodies.hpp"
#include "import/onnx/operators.hpp"
#include "import/onnx/scope.hpp"

namespace strop::import::onnx {
namespace {

const Container* container_of(const Node& node, ValueId value) {
  const auto found = node.translation().containers.find(value);
  return found == node.translation().containers.end() ? nullptr : &found->second;
}

const Container& any_sequence(Node& node, size_t position) {
  const Container* container =
      container_of(node, required(node.input_of_any_kind(position), "input_sequence"));
  if (container == nullptr || !container->is_sequence)
    refuse(Fault::model, "input {} must be a sequence", position);
  return *container;
}

Values sequence_input(Node& node, size_t position) {
  const Container& sequence = any_sequence(node, position);
  if (!sequence.is_listed())
    refuse(Fault::unsupported, "its sequence's length must be constant, but follows from a loop's rounds");
  return sequence.elements;
}

ValueId make_sequence(Node& node, Values elements) {
  for (const ValueId element : elements) {
    if (container_of(node, element) == nullptr && node.dtype(element) == node.dtype(elements[0])) continue;
    refuse(Fault::model, "a sequence must hold tensors of one element type");
  }
  return node.translation().add({true, std::move(elements)});
}

// From 0 to `last`, which is the place that an absent input stands for.
int64_t place_in(Node& node, size_t position, const Values& sequence, int64_t last) {
  const Integers given = node.constant_integers(position, "position").value_or(Integers{last});
  const int64_t place = given.size() != 1 ? -1 : given[0] < 0 ? given[0] + std::ssize(sequence) : given[0];
  if (place < 0 || place > last)
    refuse(Fault::model, "a sequence of {} has no position {}", sequence.size(), join(given, ", "));
  return place;
}

Values sequence_construct(Node& node) { return {make_sequence(node, node.inputs())}; }

Values sequence_empty(Node& node) {
  node.ignore("dtype");
  return {make_sequence(node, {})};
}

Values sequence_length(Node& node) {
  if (const auto rows = any_sequence(node, 0).rows) return {node.size_value(node.shape(*rows)[0])};
  return {node.builder().scalar(static_cast<double>(sequence_input(node, 0).size()), DType::i64)};
}

Values sequence_at(Node& node) {
  graph::Builder& builder = node.builder();
  const ValueId position = node.input(1);
  const auto take_from = [&](ValueId rows) { return builder.take(rows, builder.reshape(position, {}), 0); };
  if (const auto rows = any_sequence(node, 0).rows) return {take_from(*rows)};
  const Values elements = sequence_input(node, 0);
  const auto is_like_first = [&](ValueId element) { return node.shape(element) == node.shape(elements[0]); };
  if (node.is_constant(position) || elements.empty() || !std::ranges::all_of(elements, is_like_first))
    return {elements[static_cast<size_t>(place_in(node, 1, elements, std::ssize(elements) - 1))]};
  return {take_from(stack(builder, elements, 0))};
}

Values sequence_insert(Node& node) {
  if (Container tail = any_sequence(node, 0); tail.continues != nullptr && !node.optional_input(2)) {
    tail.elements.push_back(node.input(1));
    return {node.translation().add(std::move(tail))};
  }
  Values elements = sequence_input(node, 0);
  elements.insert(elements.begin() + place_in(node, 2, elements, std::ssize(elements)), node.input(1));
  return {make_sequence(node, elements)};
}

Values sequence_erase(Node& node) {
  Values elements = sequence_input(node, 0);
  elements.erase(elements.begin() + place_in(node, 1, elements, std::ssize(elements) - 1));
  return {make_sequence(node, elements)};
}

// Parts of one size, of which the last may be shorter.
std::vector<Index> even_parts(const Index& length, const Index& size) {
  constexpr int64_t most_parts = int64_t{1} << 16U;
  if (size.bounds().max < 1) refuse(Fault::model, "its 'split' must be positive, but is {}", size);
  const Index count = ceil_divide(length, max(size, 1));
  if (!count.is_constant() || count.value() > most_parts) {
    refuse(Fault::unsupported, "it makes {} parts, but their number must be a constant of at most {}", count,
           most_parts);
  }
  std::vector<Index> parts;
  for (int64_t part = 0; part < count.value(); ++part) parts.push_back(min(size, length - size * part));
  return parts;
}

Values split_to_sequence(Node& node) {
  graph::Builder& builder = node.builder();
  const ValueId input = node.input(0);
  Shape shape = node.shape(input);
  const size_t axis = axis_in(node.integer("axis").value_or(0), shape.size());
  const Index length = shape[axis];
  const std::optional<ValueId> split = node.optional_input(1);
  const bool keeps_axis = node.flag("keepdims", true) || split;
  std::vector<Index> parts = split ? node.sizes(1, "split") : std::vector<Index>{1};
  if (!split || node.shape(*split).empty()) parts = even_parts(length, parts[0]);

  Index total = 0;
  for (const Index& part : parts) {
    builder.require(part, {{"a part cannot have the size ", ""}}, {part});
    total += part;
  }
  builder.require_equal(total, length, "the sum of the parts and the size of the axis");
  shape.erase(shape.begin() + static_cast<ptrdiff_t>(axis));
  Values elements;
  Index start = 0;
  for (const Index& part : parts) {
    const ValueId element = builder.slice(input, axis, {start, max(part, 0)});
    elements.push_back(keeps_axis ? element : builder.reshape(element, shape));
    start += part;
  }
  return {make_sequence(node, elements)};
}

ValueId concat_rows(graph::Builder& builder, ValueId rows, int64_t along, bool is_new_axis) {
  const size_t axis = axis_in(along, builder.shape(rows).size() - (is_new_axis ? 0 : 1));
  const ValueId moved = builder.move_axis(rows, 0, axis);
  if (is_new_axis) return moved;
  Shape shape = builder.shape(moved);
  shape[axis + 1] *= shape[axis];
  shape.erase(shape.begin() + static_cast<ptrdiff_t>(axis));
  return builder.reshape(moved, shape);
}

Values concat_from_sequence(Node& node) {
  graph::Builder& builder = node.builder();
  const int64_t axis = required(node.integer("axis"), "axis");
  const bool is_new_axis = node.flag("new_axis");
  if (const auto rows = any_sequence(node, 0).rows) return {concat_rows(builder, *rows, axis, is_new_axis)};
  const Values elements = sequence_input(node, 0);
  if (elements.empty()) refuse(Fault::model, "its sequence is empty");
  const size_t rank = node.shape(elements[0]).size();
  return {is_new_axis ? stack(builder, elements, axis_in(axis, rank + 1))
                      : builder.concat(elements, axis_in(axis, rank))};
}

Values sequence_map(Node& node) {
  const GraphProto& graph = node.subgraph("body");
  const size_t length = sequence_input(node, 0).size();
  std::vector<Values> operands;
  for (size_t i = 0; i < node.input_count(); ++i) {
    const ValueId input = required(node.input_of_any_kind(i), "additional_inputs");
    operands.push_back(container_of(node, input) != nullptr ? sequence_input(node, i)
                                                            : Values(length, input));
    if (operands[i].size() != length)
      refuse(Fault::model, "its sequences have the lengths {} and {}", length, operands[i].size());
  }
  std::vector<Values> columns(graph.outputs.size());
  for (size_t place = 0; place < length; ++place) {
    Values inputs;
    for (const Values& operand : operands) inputs.push_back(operand[place]);
    const Values outputs = node.scope().run(graph, node.translation(), inputs);
    for (size_t i = 0; i < outputs.size(); ++i) columns[i].push_back(outputs[i]);
  }
  Values results;
  for (const Values& column : columns) results.push_back(make_sequence(node, column));
  return results;
}

std::optional<ValueId> optional_element(Node& node) {
  const std::optional<ValueId> input = node.input_of_any_kind(0);
  const Container* container = input ? container_of(node, *input) : nullptr;
  return container != nullptr && !container->is_sequence ? std::nullopt : input;
}

Values make_optional_value(Node& node) {
  node.ignore("type");
  const std::optional<ValueId> element = node.input_of_any_kind(0);
  return {element ? *element : node.translation().add({.is_sequence = false})};
}

Values optional_has_element(Node& node) {
  return {node.builder().scalar(optional_element(node) ? 1 : 0, DType::boolean)};
}

Values optional_get_element(Node& node) {
  const std::optional<ValueId> element = optional_element(node);
  if (!element) refuse(Fault::model, "its optional is empty");
  return {*element};
}

}  // namespace

std::vector<Operator> sequence_operators() {
  constexpr std::string_view constant_position = "The position is constant.";
  return {
      {"ConcatFromSequence", concat_from_sequence},
      {"Optional", make_optional_value},
      {"OptionalGetElement", optional_get_element},
      {"OptionalHasElement", optional_has_element},
      {"SequenceAt", sequence_at, "The position is constant, unless the elements have one shape."},
      {"SequenceConstruct", sequence_construct},
      {"SequenceEmpty", sequence_empty},
      {"SequenceErase", sequence_erase, constant_position},
      {"SequenceInsert", sequence_insert, constant_position},
      {"SequenceLength", sequence_length},
      {"SequenceMap", sequence_map},
      {"SplitToSequence", split_to_sequence, "The number of parts is constant."},
  };
}

}  // namespace strop::import::onnx
