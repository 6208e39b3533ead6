#include "import/onnx/translation.hpp"

#include <utility>

namespace strop::import::onnx {
namespace {

// Known values and sizes are made anew, so that the body can still pack weights and work out shapes.
ValueId bring_in(Translation& body, ValueId value) {
  Translation& outer = *body.outer;
  graph::Builder& builder = body.builder;
  if (outer.containers.contains(value)) {
    Container container = outer.containers.at(value);
    for (ValueId& element : container.elements) element = body.capture(outer, element);
    if (container.rows) container.rows = body.capture(outer, *container.rows);
    return body.add(std::move(container));
  }
  if (outer.known.is_known(value)) return builder.constant(outer.known.tensor(value));
  const TensorType type = outer.builder.type(value);
  const SizeValues::Elements sizes = is_float(type.dtype) ? std::nullopt : outer.sizes.elements(value);
  if (!sizes || sizes->empty()) return body.add_input(value, type);
  Values elements;
  for (const Index& size : *sizes) {
    const auto number = [&](const Scalars&) { return graph::size_value(size, DType::i64); };
    elements.push_back(builder.reshape(builder.map({}, number), {1}));
  }
  return builder.cast(builder.reshape(builder.concat(elements, 0), type.shape), type.dtype);
}

}  // namespace

ValueId Translation::capture(const Translation& owner, ValueId value) {
  if (&owner == this) return value;
  ensure(outer != nullptr, "a value is captured from a graph that is not around the body");
  value = outer->capture(owner, value);
  if (const auto found = captured.find(value); found != captured.end()) return found->second;
  const ValueId own = bring_in(*this, value);
  if (outer->bound_conditions.contains(value)) bound_conditions[own] = outer->bound_conditions.at(value);
  return captured[value] = own;
}

ValueId Translation::add_input(ValueId operand, TensorType type) {
  operands.push_back(operand);
  return builder.input("", std::move(type));
}

ValueId Translation::add(Container container) {
  const ValueId value = builder.constant(graph::Tensor::zeros(DType::boolean, {0}));
  containers[value] = std::move(container);
  return value;
}

Index Translation::condition(ValueId value) {
  const TensorType type = builder.type(value);
  if (type.dtype != DType::boolean || containers.contains(value))
    refuse(Fault::model, "a condition must be one boolean, but is {}", type);
  if (const SizeValues::Elements flags = sizes.elements(value); flags && flags->size() == 1)
    return clamp(flags->front(), 0, 1);
  if (!bound_conditions.contains(value))
    bound_conditions[value] = builder.bind_size(value, "condition", {0, 1});
  return bound_conditions.at(value);
}

// Generated code trusts its shapes: a part with a negative size would let another read beyond its input.
// The builder has seen to those that depend on data.
ValueId Translation::settled(ValueId result) {
  for (const Index& size : builder.shape(result)) {
    if (!checked_sizes.insert(size).second) continue;
    if (builder.depends_on_data(size) || is_never_negative(size)) continue;
    refuse(Fault::input, "its result has the size {}, which can be negative. Narrow the range of {}", size,
           join(leaves(size), " or "));
  }
  return sizes.simplified(builder, result);
}

}  // namespace strop::import::onnx
