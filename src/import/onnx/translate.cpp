// A model's nodes to a graph, one operator's function at a time.
#include <queue>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "graph/passes/simplify.hpp"
#include "import/input_shapes.hpp"
#include "import/onnx/onnx.hpp"
#include "import/onnx/operators.hpp"
#include "import/onnx/outline.hpp"

namespace strop::import::onnx {
namespace {

// The file's order, except that a node waits for those that it reads.
std::vector<const NodeProto*> in_dependency_order(const std::vector<NodeProto>& nodes) {
  std::unordered_map<std::string_view, size_t> producers;
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const std::string_view output : nodes[i].outputs) producers.emplace(output, i);
  }
  producers.erase("");

  std::vector<size_t> awaited(nodes.size());
  std::vector<std::vector<size_t>> readers(nodes.size());
  std::priority_queue<size_t, std::vector<size_t>, std::greater<>> ready;
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const std::string_view input : nodes[i].inputs) {
      const auto producer = producers.find(input);
      if (producer == producers.end()) continue;
      readers[producer->second].push_back(i);
      ++awaited[i];
    }
    if (awaited[i] == 0) ready.push(i);
  }

  std::vector<const NodeProto*> order;
  while (!ready.empty()) {
    const size_t next = ready.top();
    ready.pop();
    order.push_back(&nodes[next]);
    for (const size_t reader : readers[next]) {
      if (--awaited[reader] == 0) ready.push(reader);
    }
  }
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (awaited[i] != 0) refuse(Fault::model, "node '{}' depends on a cycle of nodes", nodes[i].name);
  }
  return order;
}

// The values that have names.
class Scope {
 public:
  void define(std::string_view name, ValueId value) {
    if (!values_.emplace(name, value).second) refuse(Fault::model, "the tensor '{}' is defined twice", name);
  }

  [[nodiscard]] ValueId find(std::string_view name) const {
    const auto found = values_.find(name);
    if (found == values_.end())
      refuse(Fault::model, "no node, input or initializer gives the tensor '{}'", name);
    return found->second;
  }

 private:
  std::unordered_map<std::string_view, ValueId> values_;
};

// Generated code trusts its shapes: a part with a negative size would let another read beyond its input.
void check_sizes(const Shape& shape, std::set<Index, IndexOrder>& checked) {
  for (const Index& size : shape) {
    if (!checked.insert(size).second || is_never_negative(size)) continue;
    refuse(Fault::input, "its result has the size {}, which can be negative. Narrow the range of {}", size,
           join(leaves(size), " or "));
  }
}

void translate_node(const NodeProto& proto, Translation& translation, Scope& scope) {
  std::vector<std::optional<ValueId>> inputs;
  for (const std::string_view name : proto.inputs) {
    inputs.push_back(name.empty() ? std::nullopt : std::optional(scope.find(name)));
  }
  translation.builder.set_source(proto.name);
  Node node(translation, proto, std::move(inputs));
  const Values results = find_operator(proto.op)->translate(node);
  node.check_all_read();
  for (size_t i = 0; i < proto.outputs.size(); ++i) {
    if (proto.outputs[i].empty()) continue;
    if (i >= results.size())
      refuse(Fault::unsupported, "output {} ('{}') is not supported", i, proto.outputs[i]);
    check_sizes(node.shape(results[i]), translation.checked_sizes);
    scope.define(proto.outputs[i], results[i]);
  }
}

void add_outputs(const ModelProto& model, const Scope& scope, graph::Builder& builder) {
  std::unordered_set<std::string_view> names;
  for (const ValueInfo& output : model.outputs) {
    if (!names.insert(output.name).second) continue;
    const ValueId value = scope.find(output.name);
    const DType dtype = builder.type(value).dtype;
    if (const DType declared = find_dtype(output.element_type).value_or(dtype); declared != dtype) {
      refuse(Fault::model, "output '{}' is declared as {}, but the nodes give {}", output.name, declared,
             dtype);
    }
    builder.output(std::string(output.name), value);
  }
}

}  // namespace

graph::Graph import_model(const Source& source, const ShapeRequest& request) {
  const ModelProto model = parse_model(source.contents.text());
  check_supported(model);
  const std::vector<DeclaredPort> inputs = declared_inputs(model);
  const std::vector<Shape> shapes = input_shapes(inputs, request);

  Translation translation(source, model.opset);
  graph::Builder& builder = translation.builder;
  Scope scope;
  for (size_t i = 0; i < inputs.size(); ++i) {
    scope.define(inputs[i].name, builder.input(inputs[i].name, {inputs[i].dtype, shapes[i]}));
  }
  for (const TensorProto& initializer : model.initializers) {
    scope.define(initializer.name, builder.constant(translation.tensors.read(initializer)));
  }
  for (const NodeProto* node : in_dependency_order(model.nodes)) {
    try {
      translate_node(*node, translation, scope);
    } catch (const Error& error) {
      refuse(error.fault(), "node '{}' ({}): {}", node->name, node->op, error.what());
    }
  }
  add_outputs(model, scope, builder);
  return remove_dead_values(translation.graph);
}

}  // namespace strop::import::onnx
