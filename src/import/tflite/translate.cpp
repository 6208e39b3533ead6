// A model to a graph, one operator's function at a time.
#include <algorithm>
#include <set>

#include "base/interruption.hpp"
#include "graph/passes/simplify.hpp"
#include "import/file_limits.hpp"
#include "import/input_shapes.hpp"
#include "import/tflite/codes.hpp"
#include "import/tflite/operators.hpp"
#include "import/tflite/outline.hpp"
#include "import/tflite/tflite.hpp"

namespace strop::import::tflite {
namespace {

// The values of one subgraph's tensors while its operators are translated.
class Scope {
 public:
  Scope(Translator& translator, const schema::SubGraph& graph, Translation& translation,
        std::map<int64_t, ValueId> given)
      : translator_(translator), graph_(graph), translation_(translation), values_(std::move(given)) {}

  ValueId find(int64_t index) {
    if (const auto found = values_.find(index); found != values_.end()) return found->second;
    const schema::Tensor& tensor = tensor_of(graph_, index);
    graph::Builder& builder = translation_.builder;
    if (tensor.is_variable()) {
      return values_[index] = builder.broadcast(builder.scalar(zero_of(tensor), dtype_of(tensor)),
                                                to_shape(extents_of(tensor)));
    }
    std::optional<graph::Tensor> constant = read_constant(translator_.file(), tensor);
    if (!constant)
      refuse(Fault::model, "no earlier operator, input or buffer gives the tensor '{}'",
             text_of(tensor.name()));
    return values_[index] = builder.constant(std::move(*constant));
  }

  void run(uint32_t position) {
    const schema::Operator& op = *graph_.operators()->Get(position);
    const std::string kind = translator_.file().name_of(op);
    const Integers outputs = integers_of(op.outputs());
    // A variable that the caller gives has its first value.
    if (op.builtin_options_as_VarHandleOptions() != nullptr && outputs.size() == 1 &&
        values_.contains(outputs[0]))
      return;
    // Operators have no names. A result's lists the layers that were fused into it, with the last one first.
    std::string name = outputs.empty() || outputs[0] < 0 ? "" : text_of(tensor_of(graph_, outputs[0]).name());
    name = name.substr(0, name.find(';'));
    if (name.empty()) name = format("{}_{}", kind, position);
    translation_.builder.set_source(name);
    try {
      apply_operator(op);
    } catch (const Error& error) {
      refuse(error.fault(), "node '{}' ({}): {}", name, kind, error.what());
    }
  }

 private:
  [[nodiscard]] bool is_complex(std::optional<ValueId> value) const {
    return value && translation_.containers.contains(*value);
  }

  void apply_operator(const schema::Operator& op) {
    const Operator* entry = find_operator(translator_.file(), op);
    if (entry == nullptr) refuse(Fault::unsupported, "the operator is not supported");
    const Integers indices = integers_of(op.inputs());
    Operands inputs;
    for (const int64_t index : indices)
      inputs.push_back(index == -1 ? std::nullopt : std::optional(find(index)));
    const bool has_complex =
        std::ranges::any_of(inputs, [&](const auto& input) { return is_complex(input); });
    if (has_complex && entry->complex == Complex::refuses)
      refuse(Fault::unsupported, "it does not support complex numbers");

    Node node(translator_, translation_, graph_, op, inputs);
    const Values results = has_complex && entry->complex == Complex::moves ? move_parts(*entry, op, inputs)
                                                                           : entry->translate(node);
    const Integers outputs = integers_of(op.outputs());
    if (outputs.size() > results.size())
      refuse(Fault::model, "it gives {} results, but has {} outputs", results.size(), outputs.size());
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (outputs[i] != -1) define(node, outputs[i], results[i]);
    }
    for (const auto& [position, value] : node.updates()) {
      if (is_variable(node.declared_input(position))) define(node, indices[position], value);
    }
  }

  Values move_parts(const Operator& entry, const schema::Operator& op, const Operands& inputs) {
    const auto of_part = [&](size_t part) {
      Operands parts = inputs;
      for (std::optional<ValueId>& input : parts) {
        if (is_complex(input)) input = translation_.containers.at(*input).elements.at(part);
      }
      Node node(translator_, translation_, graph_, op, parts);
      return entry.translate(node);
    };
    Values results = of_part(0);
    const Values imaginary = of_part(1);
    for (size_t i = 0; i < results.size(); ++i)
      results[i] = complex_of(translation_, translation_.settled(results[i]), imaginary[i]);
    return results;
  }

  void define(Node& node, int64_t index, ValueId value) {
    const schema::Tensor& tensor = contents_of(graph_, index);
    if (is_complex(value) && tensor.type() == schema::TensorType::COMPLEX64) {
      values_[index] = value;
      return;
    }
    if (is_float(node.dtype(value))) value = quantised(node, value, tensor);
    if (is_complex(value) || node.dtype(value) != dtype_of(tensor)) {
      refuse(Fault::model, "it gives {}, but the tensor '{}' is {}",
             is_complex(value) ? "complex numbers" : to_string(node.dtype(value)), text_of(tensor.name()),
             dtype_of(tensor));
    }
    values_[index] = translation_.settled(value);
  }

  Translator& translator_;
  const schema::SubGraph& graph_;
  Translation& translation_;
  std::map<int64_t, ValueId> values_;
};

// The file does not say that its inputs have one batch, so the shapes that are asked for may say otherwise.
void part_unlike_batches(std::vector<DeclaredPort>& inputs, const ShapeRequest& request) {
  const auto has_batch = [](const DeclaredPort& input) {
    return !input.shape->empty() && input.shape->front().name == "batch";
  };
  std::set<Interval> asked;
  for (const DeclaredPort& input : inputs) {
    const auto shape = request.shapes.find(input.name);
    if (has_batch(input) && shape != request.shapes.end() && !shape->second.empty())
      asked.insert(shape->second[0]);
  }
  if (asked.size() < 2 || request.dims.contains("batch")) return;
  for (DeclaredPort& input : inputs) {
    if (has_batch(input)) input.shape->front().name = input.name + "[0]";
  }
}

}  // namespace

Values Translator::run(int64_t subgraph, Translation& translation, std::map<int64_t, ValueId> given,
                       const Integers& wanted) {
  const schema::SubGraph& graph = file_.subgraph(subgraph);
  const Needs needs = needs_of(graph, wanted);
  check_node_count(needs.operators.size());
  if (depth_ > 0) check_expansion(work_ += 1 + std::ssize(needs.operators));

  struct Nesting {
    int& depth;
    ~Nesting() { --depth; }
  };
  const Nesting nesting{++depth_};
  check_depth(depth_);
  Scope scope(*this, graph, translation, std::move(given));
  for (const uint32_t position : needs.operators) {
    check_interruption();
    scope.run(position);
  }
  Values results;
  for (const int64_t index : wanted) results.push_back(scope.find(index));
  return results;
}

Values Translator::call(int64_t subgraph, Translation& translation, const Values& inputs) {
  const schema::SubGraph& graph = file_.subgraph(subgraph);
  const Integers indices = integers_of(graph.inputs());
  if (indices.size() != inputs.size())
    refuse(Fault::model, "subgraph {} has {} inputs, but is given {}", subgraph, indices.size(),
           inputs.size());
  std::map<int64_t, ValueId> given;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const DType dtype = translation.builder.type(inputs[i]).dtype;
    if (const DType wanted = dtype_of(tensor_of(graph, indices[i])); wanted != dtype)
      refuse(Fault::model, "input {} of subgraph {} is {}, but is given {}", i, subgraph, wanted, dtype);
    given[indices[i]] = inputs[i];
  }

  const std::string source = translation.builder.source();
  Values results = run(subgraph, translation, std::move(given), integers_of(graph.outputs()));
  translation.builder.set_source(source);
  return results;
}

graph::Graph import_model(const Source& source, const ShapeRequest& request) {
  const Outline outline(source, request.outputs);
  outline.check_supported();
  std::vector<DeclaredPort> inputs = outline.ports_of(outline.inputs);
  const std::vector<DeclaredPort> outputs = outline.ports_of(outline.outputs);
  part_unlike_batches(inputs, request);

  onnx::TensorReader no_tensors(source);
  Translation translation(no_tensors);
  graph::Builder& builder = translation.builder;
  ShapeRequest of_inputs = request;
  builder.names()->requested = take_bound_sizes(of_inputs, inputs, outline.ports_of(outline.dropped_inputs));
  const std::vector<Shape> shapes = input_shapes(inputs, of_inputs);
  std::map<int64_t, ValueId> given;
  for (size_t i = 0; i < inputs.size(); ++i)
    given[outline.inputs[i].index] = builder.input(inputs[i].name, {inputs[i].dtype, shapes[i]});

  const Values results =
      Translator(outline.file)
          .run(outline.subgraph, translation, std::move(given), indices_of(outline.outputs));
  for (size_t i = 0; i < results.size(); ++i) builder.output(outputs[i].name, results[i]);
  check_all_bound(*builder.names());
  return remove_dead_values(std::move(translation.graph));
}

}  // namespace strop::import::tflite
