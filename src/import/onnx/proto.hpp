#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "import/import.hpp"

// The parts of onnx.proto that Strop reads. Views point into the file; all text is valid UTF-8.
namespace strop::import::onnx {

struct ExternalData {
  std::string_view location;
  std::optional<std::string_view> offset;
  std::optional<std::string_view> length;
};

struct TensorProto {
  std::string_view name;
  Extents dims;
  int64_t data_type = 0;
  /// At most one of these four holds the elements.
  std::string_view in_place;       ///< little-endian
  std::string gathered;            ///< little-endian, where the file has them in pieces
  std::vector<uint64_t> integers;  ///< one for each element
  std::optional<ExternalData> external;
};

struct Attribute {
  /// The numbers are AttributeProto's.
  enum class Type : uint8_t {
    other = 0,
    real = 1,
    integer = 2,
    text = 3,
    tensor = 4,
    reals = 6,
    integers = 7
  };

  std::string_view name;
  Type type = Type::other;
  float real = 0;
  int64_t integer = 0;
  std::string_view text;  ///< empty where it is not UTF-8
  TensorProto tensor;
  std::vector<float> reals;
  std::vector<int64_t> integers;
};

struct NodeProto {
  std::string name;                       ///< made up where the file has none
  std::string op;                         ///< with its domain in front, unless that is the default
  std::vector<std::string_view> inputs;   ///< an empty name is an absent operand
  std::vector<std::string_view> outputs;  ///< likewise
  std::vector<Attribute> attributes;
};

struct ValueInfo {
  std::string_view name;
  bool is_tensor = true;
  int64_t element_type = 0;
  std::optional<std::vector<DeclaredDimension>> shape;
};

struct ModelProto {
  int64_t opset = 0;  ///< of the default domain; 0 if the model uses only others
  std::string producer;
  std::vector<NodeProto> nodes;
  std::vector<TensorProto> initializers;
  std::vector<ValueInfo> inputs;  ///< without those that have an initializer
  std::vector<ValueInfo> outputs;
  bool has_sparse_initializers = false;
};

/// Refuses a truncated or damaged file.
ModelProto parse_model(std::string_view file);

}  // namespace strop::import::onnx
