#include "import/onnx/initializers.hpp"

#include <algorithm>
#include <array>
#include <string_view>
#include <unordered_set>

#include "base/arithmetic.hpp"

namespace strop::import::onnx {
namespace {

using graph::Scalar;
using graph::ValueId;
using Names = std::unordered_set<std::string_view>;

struct PackedType {
  int64_t data_type;  // TensorProto's number
  int bits;
  DType unpacked;
};

constexpr std::array<PackedType, 4> packed_types{
    {{21, 4, DType::u8}, {22, 4, DType::i8}, {25, 2, DType::u8}, {26, 2, DType::i8}}};
constexpr int64_t uint8_data_type = 2;

void add_names_not_only_dequantised(const GraphProto& graph, Names& names) {
  for (const ValueInfo& output : graph.outputs) names.insert(output.name);
  for (const NodeProto& node : graph.nodes) {
    if (node.op != "DequantizeLinear") names.insert(node.inputs.begin(), node.inputs.end());
    for (const Attribute& attribute : node.attributes) {
      if (attribute.graph) add_names_not_only_dequantised(*attribute.graph, names);
    }
  }
}

// The first element of each byte is in its lowest bits.
ValueId unpack(TensorProto proto, const PackedType& type, TensorReader& reader, graph::Builder& builder) {
  const Shape shape = to_shape(proto.dims);
  const int64_t count = element_count(shape).value();
  const int64_t per_byte = 8 / type.bits;
  const int64_t size = ceil_divide(count, per_byte);
  proto.data_type = uint8_data_type;
  proto.dims = {size, 1};
  const ValueId bytes = builder.broadcast(builder.constant(reader.read(proto)), {size, per_byte});
  const ValueId to_top =
      builder.iota({per_byte}, [&](const Coordinates& at) { return 8 - (at[0] + 1) * type.bits; });
  const ValueId codes =
      builder.map({bytes, builder.cast(to_top, DType::u8)}, [&](const std::vector<Scalar>& x) {
        const Scalar at_top = cast(graph::apply(ScalarOp::shift_left, x), type.unpacked);
        return graph::apply(ScalarOp::shift_right, {at_top, graph::literal(8 - type.bits, type.unpacked)});
      });
  return builder.reshape(builder.slice(builder.reshape(codes, {size * per_byte}), 0, {0, count}), shape);
}

}  // namespace

std::vector<ValueId> add_initializers(const GraphProto& graph, TensorReader& reader,
                                      graph::Builder& builder) {
  std::vector<ValueId> values;
  Names read_otherwise;
  for (const TensorProto& proto : graph.initializers) {
    const auto* packed = std::ranges::find(packed_types, proto.data_type, &PackedType::data_type);
    const bool is_packed = packed != packed_types.end() && !proto.sparse;
    if (is_packed && read_otherwise.empty()) add_names_not_only_dequantised(graph, read_otherwise);
    values.push_back(is_packed && !read_otherwise.contains(proto.name)
                         ? unpack(proto, *packed, reader, builder)
                         : builder.constant(reader.read(proto)));
  }
  return values;
}

}  // namespace strop::import::onnx
