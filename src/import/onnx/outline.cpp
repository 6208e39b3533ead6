// What can be said of a model without translating it.
#include "import/onnx/outline.hpp"

#include <algorithm>
#include <set>

#include "base/arithmetic.hpp"
#include "import/file_limits.hpp"
#include "import/onnx/onnx.hpp"
#include "import/onnx/operators.hpp"
#include "import/onnx/prune.hpp"

namespace strop::import::onnx {
namespace {

using Counts = std::map<std::string, int>;

// Counts a function's nodes once for each call, but visits them only once.
class OperatorCounter {
 public:
  OperatorCounter(const ModelProto& model, bool with_branches)
      : model_(model), with_branches_(with_branches) {}

  Counts count(const GraphProto& graph, int depth = 0) {
    check_depth(depth);
    Counts counts;
    const auto add = [&](const Counts& more) {
      constexpr int most = 1'000'000'000;
      for (const auto& [name, count] : more) counts[name] = std::min(counts[name] + count, most);
    };
    for (const NodeProto& node : graph.nodes) {
      const FunctionProto* function = model_.function_of(node);
      add(function != nullptr ? of_call(node, *function, depth) : Counts{{node.op, 1}});
      for (const Attribute& attribute : node.attributes) {
        if (attribute.graph && (with_branches_ || node.op != "If")) add(count(*attribute.graph, depth + 1));
      }
    }
    return counts;
  }

 private:
  Counts of_call(const NodeProto& node, const FunctionProto& function, int depth) {
    const auto [entry, is_new] = functions_.try_emplace(&function);
    if (is_new) entry->second = count(function.body, depth + 1);
    if (!entry->second) refuse(Fault::model, "the function '{}' calls itself, which ONNX forbids", node.op);
    return *entry->second;
  }

  const ModelProto& model_;
  bool with_branches_;
  std::map<const FunctionProto*, std::optional<Counts>> functions_;  // nothing while it is being counted
};

Counts count_operators(const ModelProto& model) { return OperatorCounter(model, true).count(model.graph); }

void check_is_tensor(const ValueInfo& info, std::string_view side) {
  if (info.other_kind.empty()) return;
  refuse(Fault::unsupported, "{} '{}' is {}, but a model's inputs and outputs must be dense tensors", side,
         info.name, info.other_kind);
}

DeclaredPort port_of(const ModelProto& model, const ValueInfo& info, std::string_view side) {
  // Missing operators explain more than the types that come with them.
  if (!find_dtype(info.element_type)) check_supported(model);
  check_is_tensor(info, side);
  return {info.name, dtype_of(info.element_type, strop::format("{} '{}'", side, info.name)), info.shape};
}

void collect_tensors(const GraphProto& graph, std::vector<const TensorProto*>& tensors);

void collect_tensors(const std::vector<Attribute>& attributes, std::vector<const TensorProto*>& tensors) {
  for (const Attribute& attribute : attributes) {
    if (attribute.type == Attribute::Type::tensor && attribute.reference.empty())
      tensors.push_back(&attribute.tensor);
    if (attribute.graph) collect_tensors(*attribute.graph, tensors);
  }
}

void collect_tensors(const GraphProto& graph, std::vector<const TensorProto*>& tensors) {
  for (const TensorProto& tensor : graph.initializers) tensors.push_back(&tensor);
  for (const NodeProto& node : graph.nodes) collect_tensors(node.attributes, tensors);
}

}  // namespace

Outline read_outline(const Source& source, const std::vector<std::string>& outputs) {
  Outline outline{parse_model(source.contents.text())};
  GraphProto& graph = outline.model.graph;
  if (!outputs.empty()) choose_outputs(graph, outputs);
  const std::vector<std::string> unread = prune(outline.model);
  if (outputs.empty()) return outline;
  const auto is_dropped = [&](const ValueInfo& input) { return std::ranges::count(unread, input.name) != 0; };
  for (const ValueInfo& input : graph.inputs) {
    if (is_dropped(input)) outline.dropped_inputs.push_back({.name = input.name, .shape = input.shape});
  }
  std::erase_if(graph.inputs, is_dropped);
  return outline;
}

void refuse_missing_operators(const ModelProto& model) {
  std::vector<std::string> missing;
  for (const auto& [name, count] : count_operators(model)) {
    if (find_operator(name) != nullptr) continue;
    missing.push_back(strop::format("{} ({} {})", name, count, count == 1 ? "node" : "nodes"));
  }
  refuse(Fault::unsupported, "unsupported {}: {}. Strop's docs/operators.md lists those that it has",
         missing.size() == 1 ? "operator" : "operators", join(missing, ", "));
}

void check_supported(const ModelProto& model) {
  for (const auto& [name, count] : OperatorCounter(model, false).count(model.graph)) {
    if (find_operator(name) == nullptr) refuse_missing_operators(model);
  }
}

void check_supported(const Source& source, const std::vector<std::string>& outputs) {
  check_supported(read_outline(source, outputs).model);
}

std::vector<DeclaredPort> declared_inputs(const ModelProto& model) {
  std::vector<DeclaredPort> ports;
  for (const ValueInfo& input : model.graph.inputs) ports.push_back(port_of(model, input, "input"));
  return ports;
}

std::vector<const TensorProto*> stored_tensors(const ModelProto& model) {
  std::vector<const TensorProto*> found;
  collect_tensors(model.graph, found);
  for (const auto& [key, function] : model.functions) {
    collect_tensors(function.body, found);
    collect_tensors(function.defaults, found);
  }
  std::vector<const TensorProto*> tensors;
  for (const TensorProto* tensor : found) {
    if (tensor->sparse) {
      tensors.insert(tensors.end(), {&tensor->sparse->values, &tensor->sparse->indices});
    } else {
      tensors.push_back(tensor);
    }
  }
  return tensors;
}

Description describe(const Source& source, const std::vector<std::string>& outputs) {
  const ModelProto model = read_outline(source, outputs).model;
  Description description{.format = format("ONNX, opset {}", model.opset),
                          .producer = model.producer,
                          .inputs = declared_inputs(model),
                          .operator_counts = count_operators(model)};
  for (const ValueInfo& output : model.graph.outputs) {
    const bool untyped = output.other_kind.empty() && output.element_type == 0;
    description.outputs.push_back(untyped ? DeclaredPort{output.name} : port_of(model, output, "output"));
  }
  for (const auto& [name, count] : description.operator_counts) {
    if (find_operator(name) == nullptr) description.unsupported_operators.push_back(name);
  }
  std::set<std::string_view> locations;
  for (const TensorProto* tensor : stored_tensors(model)) {
    const TensorType type{find_dtype(tensor->data_type).value_or(DType::u8), to_shape(tensor->dims)};
    description.weight_bytes = checked_add(description.weight_bytes, largest_byte_count(type));
    if (tensor->external && source.folder && locations.insert(tensor->external->location).second) {
      description.external_files.push_back(external_path(source, tensor->external->location));
    }
  }
  return description;
}

}  // namespace strop::import::onnx
