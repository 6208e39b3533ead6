#include "graph/interpreter.hpp"

#include "base/interruption.hpp"
#include "base/overloaded.hpp"
#include "graph/decomposition.hpp"
#include "graph/failures.hpp"
#include "graph/reference/operations.hpp"

namespace strop::graph {
namespace {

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

using Tensors = std::vector<Tensor>;

void bind_size(const Node& node, const Index& symbol, int64_t size, Bindings& bindings) {
  if (size < symbol.bounds().min || size > symbol.bounds().max)
    refuse_run(node, size_out_of_range(symbol), {size});
  if (!symbol.is_constant()) bindings[name_of(symbol)] = size;
}

void assign(const Node& node, const std::vector<SizeAssignment>& assignments, Bindings& bindings) {
  const Bindings before = bindings;
  for (const auto& [symbol, value] : assignments)
    bind_size(node, symbol, reference::value_of(value, before), bindings);
}

Tensors run(const Graph& graph, const Tensors& inputs, Bindings& bindings);

Tensors run_body(const Node& node, const Graph& body, const Tensors& inputs, Bindings& bindings) {
  Tensors outputs = run(body, inputs, bindings);
  assign(node, body.assignments, bindings);
  return outputs;
}

// A stack is only its bytes until a `Result` gives it its shape.
Tensors run_loop(const Node& node, const Loop& loop, Tensors inputs, Bindings& bindings) {
  std::vector<std::string> stacks(loop.body->outputs.size());
  for (assign(node, loop.start, bindings); reference::value_of(loop.condition, bindings) >= 1;) {
    const Tensors outputs = run_body(node, *loop.body, inputs, bindings);
    std::copy_n(outputs.begin(), loop.carried, inputs.begin());
    for (size_t i = loop.carried; i < outputs.size(); ++i) stacks[i] += outputs[i].bytes.text();
  }
  inputs.resize(loop.carried);
  for (size_t i = loop.carried; i < stacks.size(); ++i) {
    inputs.push_back({.bytes = Bytes::copy_of(std::as_bytes(std::span(stacks[i])))});
  }
  return inputs;
}

Tensors run(const Graph& graph, const Tensors& inputs, Bindings& bindings) {
  Tensors values(graph.nodes.size());
  for (size_t i = 0; i < graph.inputs.size(); ++i) values[graph.inputs[i].value] = inputs.at(i);

  std::vector<ValueId> last_use(graph.nodes.size());
  for (ValueId value = 0; value < graph.nodes.size(); ++value) {
    for (ValueId input : graph[value].inputs) last_use[input] = value;
  }
  for (const NamedValue& output : graph.outputs) last_use[output.value] = graph.nodes.size();

  std::map<ValueId, Tensors> results;  // of control flow
  for (ValueId value = 0; value < graph.nodes.size(); ++value) {
    check_interruption();
    const Node& node = graph[value];
    Tensors operands;
    for (ValueId input : node.inputs) operands.push_back(values[input]);
    if (const auto* choice = node.as<If>()) {
      const bool holds = reference::value_of(choice->condition, bindings) >= 1;
      results[value] = run_body(node, holds ? *choice->then_body : *choice->else_body, operands, bindings);
    } else if (const auto* loop = node.as<Loop>()) {
      results[value] = run_loop(node, *loop, operands, bindings);
    } else if (const auto* result = node.as<Result>()) {
      values[value] = {node.type.dtype, extents_of(node.type.shape, bindings),
                       results.at(node.inputs[0]).at(result->position).bytes};
    } else if (!node.is<Input>()) {
      bind_sizes(node, operands, bindings);
      values[value] = interpret_node(node, operands, bindings);
    }
    for (ValueId input : node.inputs) {
      if (last_use[input] == value) values[input] = {};
    }
  }

  Tensors outputs;
  for (const NamedValue& output : graph.outputs) outputs.push_back(values[output.value].aligned());
  return outputs;
}

template <class Named>
Tensor by_decomposition(const Named& named, const reference::Call& call) {
  Graph graph;
  Builder builder(graph);
  std::vector<ValueId> inputs;
  for (const Tensor& input : call.inputs) inputs.push_back(builder.constant(input));
  builder.output("", decompose(builder, named, inputs));
  Bindings bindings = call.bindings;
  return run(graph, {}, bindings)[0];
}

void check(const Node& node, const Require& require, const Bindings& bindings) {
  if (reference::value_of(require.slack, bindings) >= 0) return;
  refuse_run(node, require.failure, extents_of(require.numbers, bindings));
}

}  // namespace

int64_t reference::value_of(const Index& index, const Bindings& bindings) {
  return evaluate(index, [&](const Index::Atom& atom) {
    const auto found = bindings.find(atom.name);
    ensure(found != bindings.end(), "no input binds a symbol");
    return found->second;
  });
}

Extents extents_of(const Shape& shape, const Bindings& bindings) {
  Extents extents;
  for (const Index& extent : shape) extents.push_back(reference::value_of(extent, bindings));
  return extents;
}

void bind_sizes(const Node& node, const std::vector<Tensor>& inputs, Bindings& bindings) {
  if (const auto* compact = node.as<Compact>()) {
    const std::vector<Word> flags = widen<Word>(inputs[0]);
    bind_size(node, compact->count, std::ssize(flags) - std::ranges::count(flags, 0), bindings);
  } else if (const auto* size = node.as<BindSize>()) {
    bind_size(node, size->symbol, static_cast<int64_t>(widen<Word>(inputs[0])[0]), bindings);
  }
}

Tensor interpret_node(const Node& node, const std::vector<Tensor>& inputs, const Bindings& bindings) {
  if (const auto* require = node.as<Require>()) check(node, *require, bindings);
  const reference::Call call{node, inputs, bindings, extents_of(node.type.shape, bindings)};
  if (std::ranges::any_of(call.extents, [](int64_t extent) { return extent < 0; })) {
    refuse(Fault::input, "the inputs are too small: {} would have the shape {}", join(node.sources, ", "),
           to_shape(call.extents));
  }
  // Even an empty scatter checks its indices.
  if (element_count(call.extents) == 0 && !node.is<Scatter>())
    return Tensor::zeros(node.type.dtype, call.extents);
  return std::visit(Overloaded{
                        [](const Constant& constant) { return constant.tensor; },
                        [&](const BindSize&) { return inputs[0]; },
                        [&](const Softmax& softmax) { return by_decomposition(softmax, call); },
                        [&](const Normalize& normalize) { return by_decomposition(normalize, call); },
                        [&](const Attention& attention) { return by_decomposition(attention, call); },
                        [&](const auto& operation) -> Tensor {
                          if constexpr (requires { reference::compute(operation, call); }) {
                            return reference::compute(operation, call);
                          }
                          bug("an input or control flow is interpreted on its own");
                        },
                    },
                    node.operation);
}

std::vector<Tensor> interpret(const Graph& graph, const std::vector<Tensor>& inputs) {
  Bindings bindings = bind_symbols(graph, inputs);
  return run(graph, inputs, bindings);
}

}  // namespace strop::graph
