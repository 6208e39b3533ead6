#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "import/import.hpp"

// The parts of onnx.proto that Strop reads. Views point into the file; all text is valid UTF-8.
// In a name that is not, bytes are written as \xNN.
namespace strop::import::onnx {

struct ExternalData {
  std::string_view location;
  std::optional<std::string_view> offset;
  std::optional<std::string_view> length;
};

struct SparseElements;
struct GraphProto;

struct TensorProto {
  std::string name;
  Extents dims;
  int64_t data_type = 0;
  /// At most one of these five holds the elements.
  std::string_view in_place;       ///< little-endian
  std::string gathered;            ///< little-endian, where the file has them in pieces
  std::vector<uint64_t> integers;  ///< one for each element
  std::optional<ExternalData> external;
  std::shared_ptr<const SparseElements> sparse;
};

/// The elements that are not 0.
struct SparseElements {
  TensorProto values;
  TensorProto indices;  ///< row-major positions, or a row of coordinates for each value
};

struct Attribute {
  /// The numbers are AttributeProto's.
  enum class Type : uint8_t {
    other = 0,
    real = 1,
    integer = 2,
    text = 3,
    tensor = 4,  ///< also a sparse one
    graph = 5,
    reals = 6,
    integers = 7,
    texts = 8
  };

  std::string_view name;
  Type type = Type::other;
  std::string_view reference;  ///< in a function, the caller's attribute that takes this one's place
  float real = 0;
  int64_t integer = 0;
  std::string_view text;  ///< empty where it is not UTF-8
  TensorProto tensor;
  std::shared_ptr<GraphProto> graph;
  std::vector<float> reals;
  std::vector<int64_t> integers;
  std::vector<std::string_view> texts;  ///< each like `text`
};

struct NodeProto {
  std::string name;  ///< `prune` makes one up where the file has none
  std::string op;    ///< with its domain in front, unless that is the default
  std::string_view overload;
  std::vector<std::string> inputs;   ///< an empty name is an absent operand
  std::vector<std::string> outputs;  ///< likewise
  std::vector<Attribute> attributes;
};

struct ValueInfo {
  std::string name;
  std::string_view other_kind;  ///< "a sequence" or the like, if it is no dense tensor
  int64_t element_type = 0;
  std::optional<std::vector<DeclaredDimension>> shape;
};

struct GraphProto {
  std::vector<NodeProto> nodes;
  std::vector<TensorProto> initializers;
  std::vector<ValueInfo> inputs;  ///< without those that have an initializer
  std::vector<ValueInfo> outputs;
  std::vector<ValueInfo> annotations;  ///< of other tensors; often stale
};

struct FunctionProto {
  GraphProto body;
  int64_t opset = 0;  ///< as a model's
  std::vector<Attribute> defaults;
};

struct ModelProto {
  int64_t opset = 0;  ///< of the default domain; 0 if the model uses only others
  std::string producer;
  GraphProto graph;
  std::map<std::pair<std::string, std::string_view>, FunctionProto> functions;  ///< by operator and overload

  /// Null where the node calls none.
  [[nodiscard]] const FunctionProto* function_of(const NodeProto& node) const {
    const auto found = functions.find({node.op, node.overload});
    return found == functions.end() ? nullptr : &found->second;
  }
};

/// Refuses a truncated or damaged file.
ModelProto parse_model(std::string_view file);

}  // namespace strop::import::onnx
