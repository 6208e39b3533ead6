#include "support/tensor_file.hpp"

#include <cstring>

#include "base/files.hpp"

namespace strop::testing {

void write_tensors(const std::filesystem::path& path, const std::vector<graph::Tensor>& tensors) {
  std::vector<Extents> headers;
  headers.reserve(tensors.size());
  std::vector<std::span<const std::byte>> pieces;
  for (const graph::Tensor& tensor : tensors) {
    headers.push_back({static_cast<int64_t>(tensor.dtype), std::ssize(tensor.extents)});
    pieces.push_back(std::as_bytes(std::span(headers.back())));
    pieces.push_back(std::as_bytes(std::span(tensor.extents)));
    pieces.push_back(tensor.bytes.span());
  }
  write_file(path, pieces, Durability::unsynced);
}

std::vector<graph::Tensor> read_tensors(const std::filesystem::path& path) {
  const Bytes contents = read_file(path);
  size_t position = 0;
  const auto take = [&](size_t size) {
    position += size;
    return contents.slice(position - size, size);
  };
  const auto number = [&] {
    int64_t value = 0;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  };
  std::vector<graph::Tensor> tensors;
  while (position < contents.size()) {
    const auto dtype = static_cast<DType>(number());
    Extents extents(static_cast<size_t>(number()));
    for (int64_t& extent : extents) extent = number();
    const Bytes elements = take(static_cast<size_t>(element_count(extents) * size_of(dtype)));
    tensors.push_back({dtype, extents, Bytes::copy_of(elements.span())});
  }
  return tensors;
}

}  // namespace strop::testing
