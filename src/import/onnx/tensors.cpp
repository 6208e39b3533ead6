#include "import/onnx/tensors.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>

#include "base/file_kind.hpp"
#include "base/files.hpp"
#include "base/limits.hpp"
#include "import/file_limits.hpp"

namespace strop::import::onnx {
namespace {

namespace fs = std::filesystem;

struct DataType {
  std::string_view name;
  std::optional<DType> dtype;
};

// By TensorProto's numbers.
constexpr std::array<DataType, 29> data_types{{
    {"UNDEFINED", {}},
    {"FLOAT", DType::f32},
    {"UINT8", DType::u8},
    {"INT8", DType::i8},
    {"UINT16", DType::u16},
    {"INT16", DType::i16},
    {"INT32", DType::i32},
    {"INT64", DType::i64},
    {"STRING", {}},
    {"BOOL", DType::boolean},
    {"FLOAT16", DType::f16},
    {"DOUBLE", DType::f64},
    {"UINT32", DType::u32},
    {"UINT64", DType::u64},
    {"COMPLEX64", {}},
    {"COMPLEX128", {}},
    {"BFLOAT16", DType::bf16},
    {"FLOAT8E4M3FN", {}},
    {"FLOAT8E4M3FNUZ", {}},
    {"FLOAT8E5M2", {}},
    {"FLOAT8E5M2FNUZ", {}},
    {"UINT4", {}},
    {"INT4", {}},
    {"FLOAT4E2M1", {}},
    {"FLOAT8E8M0", {}},
    {"UINT2", {}},
    {"INT2", {}},
    {"FLOAT6E2M3", {}},
    {"FLOAT6E3M2", {}},
}};

bool is_listed(int64_t data_type) { return data_type >= 0 && data_type < std::ssize(data_types); }

bool lies_in(const fs::path& path, const fs::path& folder) {
  return !folder.empty() && std::ranges::mismatch(folder, path).in1 == folder.end();
}

// Empty where the path leads nowhere.
fs::path resolved(const fs::path& path) {
  std::error_code ignored;
  return fs::canonical(path, ignored);
}

size_t parse_size(std::string_view text, std::string_view tensor) {
  size_t size = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), size);
  if (error != std::errc{} || end != text.end()) {
    refuse(Fault::model, "tensor '{}' has '{}' as the offset or length of its external data", tensor, text);
  }
  return size;
}

// Each integer holds an element's bits in its low bytes, also for 16-bit floats.
Bytes pack(const std::vector<uint64_t>& integers, size_t element_size) {
  Bytes bytes = Bytes::allocate(integers.size() * element_size);
  for (size_t i = 0; i < integers.size(); ++i) {
    std::memcpy(bytes.writable() + i * element_size, &integers[i], element_size);
  }
  return bytes;
}

}  // namespace

std::optional<DType> find_dtype(int64_t data_type) {
  return is_listed(data_type) ? data_types.at(static_cast<size_t>(data_type)).dtype : std::nullopt;
}

DType dtype_of(int64_t data_type, std::string_view owner) {
  if (const std::optional<DType> dtype = find_dtype(data_type)) return *dtype;
  if (data_type <= 0) refuse(Fault::model, "{} has no element type", owner);
  refuse(Fault::unsupported, "{} has the element type {}, which is not supported", owner,
         is_listed(data_type) ? std::string(data_types.at(static_cast<size_t>(data_type)).name)
                              : std::to_string(data_type));
}

fs::path external_path(const Source& source, std::string_view location) {
  if (!source.folder) {
    refuse(Fault::model,
           "its weights are in the file '{}', which a model given as bytes cannot reach. Give the "
           "model's path instead",
           location);
  }
  const fs::path relative = fs::path(location).lexically_normal();
  const bool stays_inside = !relative.empty() && relative.is_relative() && *relative.begin() != "..";
  fs::path path = *source.folder / relative;
  // A download cache links both the model and its weights into one other folder.
  const auto links_inside = [&] {
    const fs::path target = resolved(path);
    // A path that is too long to resolve can still be opened. A missing file is reported when it is read.
    if (std::error_code ignored; target.empty()) return !fs::exists(path, ignored);
    const fs::path model = resolved(*source.folder / fs::path(source.name).filename());
    return lies_in(target, resolved(*source.folder)) || lies_in(target, model.parent_path());
  };
  if (!stays_inside || !links_inside()) {
    refuse(Fault::model,
           "its weights are said to be in '{}', which leads outside the model's folder. Save them "
           "beside the model",
           location);
  }
  return path;
}

const Bytes& TensorReader::external_file(std::string_view location) {
  if (const auto found = files_.find(location); found != files_.end()) return found->second;
  const fs::path path = external_path(source_, location);
  if (std::error_code ignored; !fs::is_regular_file(path, ignored)) {
    refuse(Fault::model, "the file of weights {} is missing. Copy it along with the model", path.string());
  }
  return files_.emplace(location, read_file(path)).first->second;
}

Bytes TensorReader::external_bytes(const ExternalData& external, std::string_view name, size_t size) {
  const Bytes& file = external_file(external.location);
  const size_t offset = external.offset ? parse_size(*external.offset, name) : 0;
  const size_t length = external.length ? parse_size(*external.length, name) : size;
  if (offset > file.size() || length > file.size() - offset) {
    if (file.text().starts_with("version https://git-lfs")) {
      refuse(Fault::model, "the file of weights '{}' is {}", external.location, describe_file(file));
    }
    refuse(Fault::model,
           "the file of weights '{}' is truncated: it has {} bytes, but tensor '{}' needs {} from "
           "offset {}. Download or export it again",
           external.location, file.size(), name, length, offset);
  }
  return file.slice(offset, length);
}

Bytes TensorReader::dense_bytes(const TensorProto& proto, size_t size) {
  check_densified(static_cast<int64_t>(size));
  const graph::Tensor values = read(proto.sparse->values);
  const int64_t count = element_count(values.extents);
  Bytes dense = Bytes::allocate(size);
  if (count == 0) return dense;
  const graph::Tensor indices = read(proto.sparse->indices).aligned();
  const Extents sizes = indices.extents.size() == 1 ? Extents{element_count(proto.dims)} : proto.dims;
  if (indices.dtype != DType::i64 || element_count(indices.extents) != count * std::ssize(sizes)) {
    refuse(Fault::model, "the sparse tensor '{}' has {} values, but its indices are {}", proto.name, count,
           TensorType{indices.dtype, to_shape(indices.extents)});
  }
  const int64_t width = size_of(values.dtype);
  auto coordinate = indices.elements<int64_t>().begin();
  for (int64_t i = 0; i < count; ++i) {
    int64_t position = 0;
    for (const int64_t limit : sizes) {
      if (*coordinate < 0 || *coordinate >= limit) {
        refuse(Fault::model, "the sparse tensor '{}' has the index {}, which is outside its shape {}",
               proto.name, *coordinate, to_shape(proto.dims));
      }
      position = position * limit + *coordinate++;
    }
    std::copy_n(values.bytes.data() + i * width, width, dense.writable() + position * width);
  }
  return dense;
}

graph::Tensor TensorReader::read(const TensorProto& proto) {
  limits::check_rank(proto.dims.size());
  const TensorType type{dtype_of(proto.data_type, strop::format("tensor '{}'", proto.name)),
                        to_shape(proto.dims)};
  if (std::ranges::any_of(proto.dims, [](int64_t extent) { return extent < 0; })) {
    refuse(Fault::model, "tensor '{}' has a negative size: {}", proto.name, type);
  }
  const auto size = static_cast<size_t>(largest_byte_count(type));
  Bytes bytes;
  if (proto.sparse) {
    bytes = dense_bytes(proto, size);
  } else if (proto.external) {
    bytes = external_bytes(*proto.external, proto.name, size);
  } else if (!proto.in_place.empty()) {
    const auto offset = static_cast<size_t>(proto.in_place.data() - source_.contents.text().data());
    bytes = source_.contents.slice(offset, proto.in_place.size());
  } else if (!proto.gathered.empty()) {
    bytes = Bytes::copy_of(proto.gathered);
  } else {
    bytes = pack(proto.integers, static_cast<size_t>(size_of(type.dtype)));
  }
  if (bytes.size() != size) {
    refuse(Fault::model,
           "tensor '{}' is {}, which takes {} bytes, but the file has {}. Export the model again", proto.name,
           type, size, bytes.size());
  }
  return {type.dtype, proto.dims, std::move(bytes)};
}

}  // namespace strop::import::onnx
