#pragma once

#include <initializer_list>
#include <string_view>
#include <variant>
#include <vector>

#include "import/onnx/node.hpp"

// ONNX's operators as steps of others: of ONNX Runtime's fused ones, and of another format's.
namespace strop::import::onnx {

/// Outside an ONNX model, they have the meaning that they have at this opset.
inline constexpr int64_t borrowed_opset = 21;

/// An attribute.
struct Setting {
  std::string_view name;
  std::variant<int64_t, double, std::string_view, Integers, const Attribute*> value;
};
using Settings = std::vector<Setting>;

/// Those of these attributes that the node has. The borrowed operator checks their types.
Settings passed_on(Node& node, std::initializer_list<std::string_view> names);

/// For a `Node` with these attributes.
NodeProto proto_with(const Settings& settings, size_t output_count = 1);

/// Builds the operator where `node` builds, and gives its first output.
ValueId borrow(const Node& node, std::string_view op, Operands inputs, const Settings& settings = {});
Values borrow_all(const Node& node, std::string_view op, Operands inputs, const Settings& settings = {},
                  size_t output_count = 1);

}  // namespace strop::import::onnx
