#include "graph/interpreter.hpp"

#include "base/overloaded.hpp"
#include "graph/reference/operations.hpp"

namespace strop::graph {
namespace {

Extents extents_of(const Shape& shape, const Bindings& bindings) {
  Extents extents;
  for (const Index& extent : shape) extents.push_back(reference::value_of(extent, bindings));
  return extents;
}

Bindings bind_symbols(const Graph& graph, const std::vector<Tensor>& inputs) {
  if (inputs.size() != graph.inputs.size()) {
    refuse(Fault::input, "expected {} inputs, but found {}", graph.inputs.size(), inputs.size());
  }
  Bindings bindings;
  const auto refuse_input = [&](size_t i) {
    refuse(Fault::input, "input '{}' must be {}, but is {}", graph.inputs[i].name,
           graph[graph.inputs[i].value].type, TensorType{inputs[i].dtype, to_shape(inputs[i].extents)});
  };
  for (size_t i = 0; i < inputs.size(); ++i) {
    const TensorType& type = graph[graph.inputs[i].value].type;
    if (type.dtype != inputs[i].dtype || type.shape.size() != inputs[i].extents.size()) refuse_input(i);
    for (size_t axis = 0; axis < type.shape.size(); ++axis) {
      const Index::Atom* atom = type.shape[axis].as_atom();
      if (atom == nullptr || atom->kind != Index::Kind::symbol) continue;
      const int64_t size = inputs[i].extents[axis];
      if (size < atom->bounds.min || size > atom->bounds.max) {
        refuse(Fault::input, "input '{}' has {} = {}, which is outside {}..{}", graph.inputs[i].name,
               atom->name, size, atom->bounds.min, atom->bounds.max);
      }
      bindings.emplace(atom->name, size);
    }
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (extents_of(graph[graph.inputs[i].value].type.shape, bindings) != inputs[i].extents) refuse_input(i);
  }
  return bindings;
}

}  // namespace

int64_t reference::value_of(const Index& index, const Bindings& bindings) {
  return evaluate(index, [&](const Index::Atom& atom) {
    const auto found = bindings.find(atom.name);
    ensure(found != bindings.end(), "no input binds a symbol");
    return found->second;
  });
}

Tensor interpret_node(const Node& node, const std::vector<Tensor>& inputs, const Bindings& bindings) {
  const reference::Call call{node, inputs, bindings, extents_of(node.type.shape, bindings)};
  if (std::ranges::any_of(call.extents, [](int64_t extent) { return extent < 0; })) {
    refuse(Fault::input, "the inputs are too small: {} would have the shape {}", join(node.sources, ", "),
           to_shape(call.extents));
  }
  if (element_count(call.extents) == 0) return Tensor::zeros(node.type.dtype, call.extents);
  return std::visit(Overloaded{
                        [](const Input&) -> Tensor { bug("an input is given, not computed"); },
                        [](const Constant& constant) { return constant.tensor; },
                        [&](const auto& operation) { return reference::compute(operation, call); },
                    },
                    node.operation);
}

std::vector<Tensor> interpret(const Graph& graph, const std::vector<Tensor>& inputs) {
  const Bindings bindings = bind_symbols(graph, inputs);
  std::vector<Tensor> values(graph.nodes.size());
  for (size_t i = 0; i < inputs.size(); ++i) values[graph.inputs[i].value] = inputs[i];

  std::vector<ValueId> last_use(graph.nodes.size());
  for (ValueId value = 0; value < graph.nodes.size(); ++value) {
    for (ValueId input : graph[value].inputs) last_use[input] = value;
  }
  for (const NamedValue& output : graph.outputs) last_use[output.value] = graph.nodes.size();

  for (ValueId value = 0; value < graph.nodes.size(); ++value) {
    const Node& node = graph[value];
    if (node.as<Input>() != nullptr) continue;
    std::vector<Tensor> operands;
    for (ValueId input : node.inputs) operands.push_back(values[input]);
    values[value] = interpret_node(node, operands, bindings);
    for (ValueId input : node.inputs) {
      if (last_use[input] == value) values[input] = {};
    }
  }

  std::vector<Tensor> outputs;
  for (const NamedValue& output : graph.outputs) outputs.push_back(values[output.value].aligned());
  return outputs;
}

}  // namespace strop::graph
