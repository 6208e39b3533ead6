#include "io/onnx_tensor.hpp"

#include <protozero/pbf_reader.hpp>

#include "io/little_endian.hpp"

namespace strop::io {
namespace {

using Wire = protozero::pbf_wire_type;

enum class Field : uint8_t {
  dims = 1,
  data_type = 2,
  float_data = 4,
  int32_data = 5,
  string_data = 6,
  int64_data = 7,
  name = 8,
  raw_data = 9,
  double_data = 10,
  uint64_data = 11,
  doc_string = 12,
  external_data = 13,
  data_location = 14,
  metadata = 16,
};

struct Message {
  std::string name;
  Extents extents;
  int64_t data_type = 0;
  std::string bytes;              ///< raw or floating-point data
  std::vector<int64_t> integers;  ///< narrower types, f16 among them, are in the low bytes
  bool external = false;
};

std::optional<DType> to_dtype(int64_t data_type) {
  switch (data_type) {
    case 1: return DType::f32;
    case 2: return DType::u8;
    case 3: return DType::i8;
    case 4: return DType::u16;
    case 5: return DType::i16;
    case 6: return DType::i32;
    case 7: return DType::i64;
    case 9: return DType::boolean;
    case 10: return DType::f16;
    case 11: return DType::f64;
    case 12: return DType::u32;
    case 13: return DType::u64;
    case 16: return DType::bf16;
    default: return std::nullopt;
  }
}

bool read_integers(protozero::pbf_reader& reader, std::vector<int64_t>& integers) {
  if (reader.wire_type() == Wire::varint) {
    integers.push_back(reader.get_int64());
  } else if (reader.wire_type() == Wire::length_delimited) {
    for (const int64_t integer : reader.get_packed_int64()) integers.push_back(integer);
  } else {
    return false;
  }
  return true;
}

bool read_bytes(protozero::pbf_reader& reader, std::string& bytes) {
  switch (reader.wire_type()) {
    case Wire::fixed32: append_number<uint32_t>(bytes, reader.get_fixed32()); return true;
    case Wire::fixed64: append_number<uint64_t>(bytes, reader.get_fixed64()); return true;
    case Wire::length_delimited: bytes += reader.get_bytes(); return true;
    default: return false;
  }
}

// False for a field that a `TensorProto` cannot have.
bool read_field(protozero::pbf_reader& reader, Message& message) {
  if (reader.tag() > static_cast<uint32_t>(Field::metadata)) return false;
  switch (static_cast<Field>(reader.tag())) {
    case Field::dims: return read_integers(reader, message.extents);
    case Field::data_type:
      if (reader.wire_type() != Wire::varint) return false;
      message.data_type = reader.get_int64();
      return true;
    case Field::int32_data:
    case Field::int64_data:
    case Field::uint64_data: return read_integers(reader, message.integers);
    case Field::float_data:
    case Field::double_data:
    case Field::raw_data: return read_bytes(reader, message.bytes);
    case Field::name: return read_bytes(reader, message.name);
    case Field::external_data: message.external = true; [[fallthrough]];
    case Field::string_data:
    case Field::doc_string:
    case Field::data_location:
    case Field::metadata: reader.skip(); return true;
  }
  return false;
}

}  // namespace

std::optional<NamedArray> parse_onnx_tensor(const Bytes& contents, const std::string& file) {
  Message message;
  try {
    const std::string_view text = contents.text();
    protozero::pbf_reader reader(text.data(), text.size());
    while (reader.next()) {
      if (!read_field(reader, message)) return std::nullopt;
    }
  } catch (const protozero::exception&) {
    if (message.data_type == 0) return std::nullopt;
    refuse(Fault::input, "{} begins as an ONNX tensor, but is truncated or damaged. Write or copy it again",
           file);
  }
  if (message.data_type == 0) return std::nullopt;
  const std::optional<DType> dtype = to_dtype(message.data_type);
  if (!dtype) {
    refuse(Fault::input, "{} holds elements of ONNX's type {}. Expected real numbers, integers or booleans",
           file, message.data_type);
  }
  if (message.external)
    refuse(Fault::input, "{} keeps its values in another file. Save them inside it", file);
  if (!message.integers.empty() && (*dtype == DType::f32 || *dtype == DType::f64)) {
    refuse(Fault::input, "{} is damaged: it is declared as {}, but holds integers", file, *dtype);
  }
  for (const int64_t& integer : message.integers) {
    message.bytes.append(reinterpret_cast<const char*>(&integer), static_cast<size_t>(size_of(*dtype)));
  }
  if (const size_t expected = byte_count(*dtype, message.extents, file); message.bytes.size() != expected) {
    refuse(Fault::input, "{} is truncated or damaged: {}[{}] needs {} bytes, but it holds {}", file, *dtype,
           join(message.extents, ", "), expected, message.bytes.size());
  }
  return NamedArray{message.name, {*dtype, message.extents, Bytes::copy_of(message.bytes)}};
}

}  // namespace strop::io
