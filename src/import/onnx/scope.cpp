// A graph's nodes, one operator's function at a time.
#include "import/onnx/scope.hpp"

#include <algorithm>

#include "base/interruption.hpp"
#include "import/file_limits.hpp"
#include "import/onnx/bodies.hpp"
#include "import/onnx/initializers.hpp"
#include "import/onnx/operators.hpp"
#include "import/onnx/outline.hpp"

namespace strop::import::onnx {
namespace {

bool follows_from_inputs(const Index& index, const Translation& translation) {
  if (translation.outer != nullptr) return follows_from_inputs(index, *translation.outer);
  return std::ranges::all_of(leaves(index), [&](const Index& symbol) {
    return std::ranges::count(translation.graph.symbols, symbol) != 0;
  });
}

[[noreturn]] void refuse_unlike(const UnlikeBranches& unlike) {
  refuse(Fault::unsupported,
         "the branches of node '{}' lead to {}, and only the run can tell which is taken. Fix the sizes or "
         "inputs that its condition follows from",
         unlike.node, unlike.what());
}

}  // namespace

Scope::Scope(Shared& shared, const Call& call, Translation& translation, const Scope* parent, int depth)
    : shared_(shared), call_(call), translation_(translation), parent_(parent), depth_(depth) {
  check_depth(depth);
  spend_work();
}

Values Scope::run_model(const ModelProto& model, Translation& translation, const Values& inputs) {
  Shared shared{model};
  const Call call{model.opset};
  try {
    return Scope(shared, call, translation, nullptr, 0)
        .run_graph(model.graph, {inputs.begin(), inputs.end()});
  } catch (const UnlikeBranches& unlike) {
    refuse_unlike(unlike);
  }
}

Values Scope::run(const GraphProto& graph, Translation& translation, const Values& inputs) const {
  if (graph.inputs.size() != inputs.size()) {
    refuse(Fault::model, "its subgraph must have {} inputs, but has {}", inputs.size(), graph.inputs.size());
  }
  const std::string source = translation.builder.source();
  Values outputs =
      Scope(shared_, call_, translation, this, depth_ + 1).run_graph(graph, {inputs.begin(), inputs.end()});
  translation.builder.set_source(source);
  return outputs;
}

void Scope::spend_work() const {
  check_interruption();
  check_expansion(++shared_.work - std::ssize(shared_.model.graph.nodes));
}

void Scope::define(std::string_view name, std::optional<ValueId> value) {
  if (!values_.emplace(name, value).second) refuse(Fault::model, "the tensor '{}' is defined twice", name);
}

std::optional<ValueId> Scope::find(std::string_view name) const {
  if (name.empty()) return std::nullopt;
  for (const Scope* scope = this; scope != nullptr; scope = scope->parent_) {
    const auto found = scope->values_.find(name);
    if (found == scope->values_.end()) continue;
    const std::optional<ValueId> value = found->second;
    return value ? translation_.capture(scope->translation_, *value) : value;
  }
  refuse(Fault::model, "no node, input or initializer gives the tensor '{}'", name);
}

Values Scope::run_graph(const GraphProto& graph, const Operands& inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) define(graph.inputs[i].name, inputs[i]);
  const Values constants = add_initializers(graph, translation_.tensors, translation_.builder);
  for (size_t i = 0; i < constants.size(); ++i) define(graph.initializers[i].name, constants[i]);
  return run_from(graph, 0);
}

Values Scope::run_from(const GraphProto& graph, size_t first) {
  for (size_t i = first; i < graph.nodes.size(); ++i) {
    const NodeProto& proto = graph.nodes[i];
    try {
      run_node(proto);
    } catch (const Error& error) {
      refuse(error.fault(), "node '{}' ({}): {}", proto.name, proto.op, error.what());
    } catch (const UnlikeBranches& unlike) {
      translation_.builder.set_source(unlike.node);
      return run_both_ways(graph, i, unlike.condition);
    }
  }
  Values outputs;
  for (const ValueInfo& output : graph.outputs) outputs.push_back(required(find(output.name), output.name));
  return outputs;
}

// Exporters write `squeeze` as an If whose branches differ in rank. What follows it is then translated once
// for each branch. Usually one of the two turns out invalid, or the ranks come together again. If they do
// not, the graph around this one tries the same, provided that it knows the condition.
Values Scope::run_both_ways(const GraphProto& graph, size_t first, const Index& condition) const {
  try {
    return choose(translation_, condition, [&](Translation& body, bool) {
      return Scope(shared_, call_, body, this, depth_ + 1).run_from(graph, first);
    });
  } catch (const UnlikeBranches& unlike) {
    if (follows_from_inputs(unlike.condition, translation_)) throw;
    refuse_unlike(unlike);
  }
}

void Scope::run_node(const NodeProto& proto) {
  spend_work();
  translation_.builder.set_source(call_.place + proto.name);
  Operands inputs;
  for (const std::string& name : proto.inputs) inputs.push_back(find(name));

  std::optional<NodeProto> completed;
  if (!std::ranges::all_of(proto.attributes, &std::string_view::empty, &Attribute::reference))
    completed = with_callers_attributes(proto);
  const NodeProto& node = completed ? *completed : proto;
  const FunctionProto* function = shared_.model.function_of(proto);
  const Values results = function != nullptr ? call(*function, node, std::move(inputs))
                                             : apply_operator(node, std::move(inputs));

  for (size_t i = 0; i < proto.outputs.size(); ++i) {
    if (proto.outputs[i].empty()) continue;
    if (i >= results.size())
      refuse(Fault::unsupported, "output {} ('{}') is not supported", i, proto.outputs[i]);
    define(proto.outputs[i], translation_.settled(results[i]));
  }
}

Values Scope::call(const FunctionProto& function, const NodeProto& proto, Operands inputs) const {
  const GraphProto& body = function.body;
  if (inputs.size() > body.inputs.size()) {
    refuse(Fault::model, "the function has {} inputs, but is given {}", body.inputs.size(), inputs.size());
  }
  inputs.resize(body.inputs.size());
  const Call inner{function.opset != 0 ? function.opset : opset(), call_.place + proto.name + '/',
                   proto.attributes, function.defaults};
  return Scope(shared_, inner, translation_, nullptr, depth_ + 1).run_graph(body, inputs);
}

Values Scope::apply_operator(const NodeProto& proto, Operands inputs) const {
  constexpr int64_t oldest_opset = 7;
  const Operator* entry = find_operator(proto.op);
  if (entry == nullptr) refuse_missing_operators(shared_.model);
  if (opset() < oldest_opset && proto.op.find('.') == std::string::npos) {
    refuse(Fault::unsupported,
           "it has opset {}, but {} is the oldest that is supported. Raise it with onnx.version_converter",
           opset(), oldest_opset);
  }
  Node node(translation_, proto, std::move(inputs), this);
  Values results = entry->translate(node);
  node.check_all_read();
  return results;
}

// An attribute that neither the caller nor the function's defaults give is absent.
NodeProto Scope::with_callers_attributes(NodeProto proto) const {
  for (Attribute& attribute : proto.attributes) {
    if (attribute.reference.empty()) continue;
    const std::string_view name = attribute.name;
    for (const std::span<const Attribute> offered : {call_.given, call_.defaults}) {
      const auto found = std::ranges::find(offered, attribute.reference, &Attribute::name);
      if (found == offered.end()) continue;
      if (found->graph) refuse(Fault::unsupported, "a subgraph cannot be a function's attribute");
      attribute = *found;
      attribute.name = name;
      break;
    }
  }
  std::erase_if(proto.attributes, [](const Attribute& attribute) { return !attribute.reference.empty(); });
  return proto;
}

}  // namespace strop::import::onnx
