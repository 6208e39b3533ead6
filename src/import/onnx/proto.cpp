// Each function reads one message of onnx.proto, whose field numbers are those in the cases.
#include "import/onnx/proto.hpp"

#include <algorithm>
#include <bit>
#include <protozero/pbf_reader.hpp>
#include <unordered_set>
#include <utility>

#include "base/text.hpp"
#include "import/file_limits.hpp"

namespace strop::import::onnx {
namespace {

static_assert(std::endian::native == std::endian::little, "weights are read in place");

using Reader = protozero::pbf_reader;
using Wire = protozero::pbf_wire_type;

constexpr uint32_t varint(uint32_t field) { return protozero::tag_and_type(field, Wire::varint); }
constexpr uint32_t fixed32(uint32_t field) { return protozero::tag_and_type(field, Wire::fixed32); }
constexpr uint32_t fixed64(uint32_t field) { return protozero::tag_and_type(field, Wire::fixed64); }
constexpr uint32_t sized(uint32_t field) { return protozero::tag_and_type(field, Wire::length_delimited); }

[[noreturn]] void damaged(std::string_view sign) {
  refuse(Fault::model, "the file is truncated or damaged ({}). Download or export it again", sign);
}

// UTF-8 without NUL, since names go on into C strings, JSON and Python.
bool is_text(std::string_view bytes) {
  while (!bytes.empty()) {
    if (take_character(bytes).value_or(0) == 0) return false;
  }
  return true;
}

std::string_view get_bytes(Reader& reader) {
  const protozero::data_view view = reader.get_view();
  return {view.data(), view.size()};
}

std::string_view get_text(Reader& reader) {
  const std::string_view text = get_bytes(reader);
  if (!is_text(text)) damaged("a name is not text");
  return text;
}

std::string get_name(Reader& reader) {
  const std::string_view bytes = get_bytes(reader);
  if (is_text(bytes)) return std::string(bytes);
  std::string name;
  for (const char byte : bytes) {
    name += is_text({&byte, 1}) ? std::string{byte} : format("\\x{:02x}", static_cast<unsigned char>(byte));
  }
  return name;
}

std::string_view get_text_or_nothing(Reader& reader) {
  const std::string_view text = get_bytes(reader);
  return is_text(text) ? text : std::string_view{};
}

template <class Integer>
void append_integers(Reader& reader, std::vector<Integer>& values) {
  if (reader.wire_type() == Wire::varint) return values.push_back(static_cast<Integer>(reader.get_uint64()));
  for (const uint64_t value : reader.get_packed_uint64()) values.push_back(static_cast<Integer>(value));
}

void gather(TensorProto& tensor, std::string_view piece) {
  tensor.gathered.append(std::exchange(tensor.in_place, {})).append(piece);
}

template <class Bits>
void gather_number(TensorProto& tensor, Bits bits) {
  gather(tensor, {reinterpret_cast<const char*>(&bits), sizeof bits});
}

void parse_external_entry(Reader reader, ExternalData& external) {
  std::string_view key;
  std::string_view value;
  while (reader.next()) {
    switch (reader.tag_and_type()) {
      case sized(1): key = get_text(reader); break;
      case sized(2): value = get_text(reader); break;
      default: reader.skip();
    }
  }
  if (key == "location") external.location = value;
  if (key == "offset") external.offset = value;
  if (key == "length") external.length = value;
}

TensorProto parse_tensor(Reader reader) {
  TensorProto tensor;
  ExternalData external;
  bool is_external = false;
  while (reader.next()) {
    switch (reader.tag_and_type()) {
      case varint(1):
      case sized(1): append_integers(reader, tensor.dims); break;
      case varint(2): tensor.data_type = reader.get_int64(); break;
      case sized(8): tensor.name = get_name(reader); break;
      case sized(4):   // float_data
      case sized(9):   // raw_data
      case sized(10):  // double_data
        if (tensor.in_place.empty() && tensor.gathered.empty()) {
          tensor.in_place = get_bytes(reader);
        } else {
          gather(tensor, get_bytes(reader));
        }
        break;
      case fixed32(4): gather_number(tensor, reader.get_fixed32()); break;
      case fixed64(10): gather_number(tensor, reader.get_fixed64()); break;
      case varint(5):  // int32_data
      case sized(5):
      case varint(7):  // int64_data
      case sized(7):
      case varint(11):  // uint64_data
      case sized(11): append_integers(reader, tensor.integers); break;
      case sized(13): parse_external_entry(reader.get_message(), external); break;
      case varint(14): is_external = reader.get_uint64() == 1; break;
      default: reader.skip();
    }
  }
  if (is_external) tensor.external = external;
  return tensor;
}

TensorProto parse_sparse_tensor(Reader reader) {
  SparseElements elements;
  Extents dims;
  while (reader.next()) {
    switch (reader.tag_and_type()) {
      case sized(1): elements.values = parse_tensor(reader.get_message()); break;
      case sized(2): elements.indices = parse_tensor(reader.get_message()); break;
      case varint(3):
      case sized(3): append_integers(reader, dims); break;
      default: reader.skip();
    }
  }
  return {.name = elements.values.name,
          .dims = std::move(dims),
          .data_type = elements.values.data_type,
          .sparse = std::make_shared<SparseElements>(elements)};
}

GraphProto parse_graph(Reader reader, int depth);

Attribute parse_attribute(Reader reader, int depth) {
  constexpr auto sparse_tensor = static_cast<Attribute::Type>(11);
  Attribute attribute;
  while (reader.next()) {
    switch (reader.tag_and_type()) {
      case sized(1): attribute.name = get_text(reader); break;
      case varint(20):
        attribute.type = static_cast<Attribute::Type>(std::min<uint64_t>(reader.get_uint64(), 255));
        break;
      case fixed32(2): attribute.real = reader.get_float(); break;
      case varint(3): attribute.integer = reader.get_int64(); break;
      case sized(4): attribute.text = get_text_or_nothing(reader); break;
      case sized(5): attribute.tensor = parse_tensor(reader.get_message()); break;
      case sized(6):
        attribute.graph = std::make_shared<GraphProto>(parse_graph(reader.get_message(), depth + 1));
        break;
      case fixed32(7): attribute.reals.push_back(reader.get_float()); break;
      case sized(7):
        for (const float value : reader.get_packed_float()) attribute.reals.push_back(value);
        break;
      case varint(8):
      case sized(8): append_integers(reader, attribute.integers); break;
      case sized(9): attribute.texts.push_back(get_text_or_nothing(reader)); break;
      case sized(21): attribute.reference = get_text(reader); break;
      case sized(22): attribute.tensor = parse_sparse_tensor(reader.get_message()); break;
      default: reader.skip();
    }
  }
  if (attribute.type == sparse_tensor) attribute.type = Attribute::Type::tensor;
  return attribute;
}

bool is_default_domain(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

std::string qualified(std::string_view domain, std::string_view name) {
  return is_default_domain(domain) ? std::string(name) : strop::format("{}.{}", domain, name);
}

NodeProto parse_node(Reader reader, int depth) {
  NodeProto node;
  std::string_view domain;
  while (reader.next()) {
    switch (reader.tag_and_type()) {
      case sized(1): node.inputs.push_back(get_name(reader)); break;
      case sized(2): node.outputs.push_back(get_name(reader)); break;
      case sized(3): node.name = get_name(reader); break;
      case sized(4): node.op = get_text(reader); break;
      case sized(5): node.attributes.push_back(parse_attribute(reader.get_message(), depth)); break;
      case sized(7): domain = get_text(reader); break;
      case sized(8): node.overload = get_text(reader); break;
      default: reader.skip();
    }
  }
  if (node.op.empty()) damaged("a node has no operator");
  node.op = qualified(domain, node.op);
  return node;
}

// Some exporters mark a free dimension with -1.
DeclaredDimension parse_dimension(Reader reader) {
  DeclaredDimension dimension;
  while (reader.next()) {
    switch (reader.tag_and_type()) {
      case varint(1):
        if (const int64_t size = reader.get_int64(); size >= 0) dimension.size = size;
        break;
      case sized(2): dimension.name = get_name(reader); break;
      default: reader.skip();
    }
  }
  return dimension;
}

void parse_tensor_type(Reader reader, ValueInfo& info) {
  while (reader.next()) {
    switch (reader.tag_and_type()) {
      case varint(1): info.element_type = reader.get_int64(); break;
      case sized(2): {
        std::vector<DeclaredDimension>& dimensions = info.shape.emplace();
        for (Reader shape = reader.get_message(); shape.next(1, Wire::length_delimited);) {
          dimensions.push_back(parse_dimension(shape.get_message()));
        }
        break;
      }
      default: reader.skip();
    }
  }
}

void parse_type(Reader reader, ValueInfo& info) {
  const auto other = [&](std::string_view kind) {
    info.other_kind = kind;
    reader.skip();
  };
  while (reader.next()) {
    switch (reader.tag_and_type()) {
      case sized(1): parse_tensor_type(reader.get_message(), info); break;
      case sized(4): other("a sequence"); break;
      case sized(5): other("a map"); break;
      case sized(8): other("a sparse tensor"); break;
      case sized(9): other("an optional"); break;
      default: reader.skip();
    }
  }
}

ValueInfo parse_value_info(Reader reader) {
  ValueInfo info;
  while (reader.next()) {
    switch (reader.tag_and_type()) {
      case sized(1): info.name = get_name(reader); break;
      case sized(2): parse_type(reader.get_message(), info); break;
      default: reader.skip();
    }
  }
  return info;
}

ValueInfo parse_port(Reader reader) {
  ValueInfo info = parse_value_info(reader);
  if (info.name.empty()) damaged("an input or output has no name");
  return info;
}

GraphProto parse_graph(Reader reader, int depth) {
  check_depth(depth);
  GraphProto graph;
  while (reader.next()) {
    switch (reader.tag_and_type()) {
      case sized(1): graph.nodes.push_back(parse_node(reader.get_message(), depth)); break;
      case sized(5): graph.initializers.push_back(parse_tensor(reader.get_message())); break;
      case sized(11): graph.inputs.push_back(parse_port(reader.get_message())); break;
      case sized(12): graph.outputs.push_back(parse_port(reader.get_message())); break;
      case sized(13): graph.annotations.push_back(parse_value_info(reader.get_message())); break;
      case sized(15): graph.initializers.push_back(parse_sparse_tensor(reader.get_message())); break;
      default: reader.skip();
    }
    check_node_count(graph.nodes.size() + graph.initializers.size());
  }
  std::unordered_set<std::string_view> initialized;
  for (const TensorProto& tensor : graph.initializers) initialized.insert(tensor.name);
  std::erase_if(graph.inputs, [&](const ValueInfo& input) { return initialized.contains(input.name); });
  return graph;
}

void parse_opset(Reader reader, int64_t& opset) {
  std::string_view domain;
  int64_t version = 0;
  while (reader.next()) {
    switch (reader.tag_and_type()) {
      case sized(1): domain = get_text(reader); break;
      case varint(2): version = reader.get_int64(); break;
      default: reader.skip();
    }
  }
  if (is_default_domain(domain)) opset = version;
}

void parse_function(Reader reader, ModelProto& model) {
  FunctionProto function;
  std::string_view name;
  std::string_view domain;
  std::string_view overload;
  while (reader.next()) {
    switch (reader.tag_and_type()) {
      case sized(1): name = get_text(reader); break;
      case sized(4): function.body.inputs.push_back({get_name(reader)}); break;
      case sized(5): function.body.outputs.push_back({get_name(reader)}); break;
      case sized(7): function.body.nodes.push_back(parse_node(reader.get_message(), 0)); break;
      case sized(9): parse_opset(reader.get_message(), function.opset); break;
      case sized(10): domain = get_text(reader); break;
      case sized(11): function.defaults.push_back(parse_attribute(reader.get_message(), 0)); break;
      case sized(13): overload = get_text(reader); break;
      default: reader.skip();
    }
    check_node_count(function.body.nodes.size());
  }
  model.functions.try_emplace({qualified(domain, name), overload}, std::move(function));
}

ModelProto parse_fields(Reader reader) {
  ModelProto model;
  std::string_view version;
  bool has_opsets = false;
  while (reader.next()) {
    switch (reader.tag_and_type()) {
      case sized(2): model.producer = get_name(reader); break;
      case sized(3): version = get_text_or_nothing(reader); break;
      case sized(7): model.graph = parse_graph(reader.get_message(), 0); break;
      case sized(8):
        parse_opset(reader.get_message(), model.opset);
        has_opsets = true;
        break;
      case sized(25): parse_function(reader.get_message(), model); break;
      default: reader.skip();
    }
  }
  if (model.graph.outputs.empty()) damaged("it has no graph with outputs");
  if (!has_opsets) damaged("it names no opset");
  if (!version.empty()) model.producer.append(" ").append(version);
  return model;
}

}  // namespace

ModelProto parse_model(std::string_view file) {
  try {
    return parse_fields(Reader(file.data(), file.size()));
  } catch (const protozero::end_of_buffer_exception&) {
    damaged(format("its {} bytes end in the middle of a field", file.size()));
  } catch (const protozero::exception&) {
    damaged("it is not a valid protocol buffer");
  }
}

}  // namespace strop::import::onnx
