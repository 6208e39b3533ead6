// What can be said of a model without translating it.
#include "import/onnx/outline.hpp"

#include <algorithm>
#include <set>

#include "base/arithmetic.hpp"
#include "import/onnx/onnx.hpp"
#include "import/onnx/operators.hpp"

namespace strop::import::onnx {
namespace {

constexpr int64_t oldest_opset = 7;

std::map<std::string, int> count_operators(const ModelProto& model) {
  std::map<std::string, int> counts;
  for (const NodeProto& node : model.nodes) ++counts[node.op];
  return counts;
}

DeclaredPort port_of(const ModelProto& model, const ValueInfo& info, std::string_view side) {
  const std::string owner = strop::format("{} '{}'", side, info.name);
  // Missing operators explain more than the types that come with them.
  if (!info.is_tensor || !find_dtype(info.element_type)) check_supported(model);
  if (!info.is_tensor)
    refuse(Fault::unsupported, "{} is not a dense tensor, which is all that is supported", owner);
  return {std::string(info.name), dtype_of(info.element_type, owner), info.shape};
}

std::vector<const TensorProto*> stored_tensors(const ModelProto& model) {
  std::vector<const TensorProto*> tensors;
  for (const TensorProto& tensor : model.initializers) tensors.push_back(&tensor);
  for (const NodeProto& node : model.nodes) {
    for (const Attribute& attribute : node.attributes) {
      if (attribute.type == Attribute::Type::tensor) tensors.push_back(&attribute.tensor);
    }
  }
  return tensors;
}

}  // namespace

void check_supported(const ModelProto& model) {
  std::vector<std::string> missing;
  for (const auto& [name, count] : count_operators(model)) {
    if (find_operator(name) != nullptr) continue;
    missing.push_back(strop::format("{} ({} {})", name, count, count == 1 ? "node" : "nodes"));
  }
  if (!missing.empty()) {
    refuse(Fault::unsupported, "unsupported {}: {}. Strop's docs/operators.md lists those that it has",
           missing.size() == 1 ? "operator" : "operators", join(missing, ", "));
  }
  if (model.opset < oldest_opset) {
    refuse(Fault::unsupported,
           "it has opset {}, but {} is the oldest that is supported. Raise it with "
           "onnx.version_converter",
           model.opset, oldest_opset);
  }
  if (model.has_sparse_initializers) {
    refuse(Fault::unsupported, "sparse initializers are not supported. Export the model with dense weights");
  }
}

std::vector<DeclaredPort> declared_inputs(const ModelProto& model) {
  std::vector<DeclaredPort> ports;
  for (const ValueInfo& input : model.inputs) ports.push_back(port_of(model, input, "input"));
  return ports;
}

Description describe(const Source& source) {
  const ModelProto model = parse_model(source.contents.text());
  Description description{.format = format("ONNX, opset {}", model.opset),
                          .producer = model.producer,
                          .inputs = declared_inputs(model),
                          .operator_counts = count_operators(model)};
  for (const ValueInfo& output : model.outputs) {
    const bool untyped = output.is_tensor && output.element_type == 0;
    description.outputs.push_back(untyped ? DeclaredPort{std::string(output.name)}
                                          : port_of(model, output, "output"));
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
