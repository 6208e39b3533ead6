#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string_view>

#include "import/onnx/proto.hpp"

namespace strop::import::onnx {

/// For one of TensorProto's type numbers; nothing where Strop has no such type.
std::optional<DType> find_dtype(int64_t data_type);
/// The same, but refuses. `owner` is what has the type: "input 'x'".
DType dtype_of(int64_t data_type, std::string_view owner);

/// Where a file of weights lies. Refuses a location that leads out of the model's folder.
std::filesystem::path external_path(const Source& source, std::string_view location);

/// Gives tensors that point into the model's bytes and its external files, each of which is mapped once.
class TensorReader {
 public:
  explicit TensorReader(const Source& source) : source_(source) {}

  graph::Tensor read(const TensorProto& proto);

 private:
  Bytes dense_bytes(const TensorProto& proto, size_t size);
  Bytes external_bytes(const ExternalData& external, std::string_view name, size_t size);
  const Bytes& external_file(std::string_view location);

  const Source& source_;
  std::map<std::string_view, Bytes> files_;
};

}  // namespace strop::import::onnx
