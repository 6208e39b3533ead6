#include "io/array_files.hpp"

#include <algorithm>

#include "base/file_kind.hpp"
#include "base/files.hpp"
#include "base/text.hpp"
#include "io/npy.hpp"
#include "io/onnx_tensor.hpp"
#include "io/zip.hpp"

namespace strop::io {
namespace {

constexpr std::string_view npy_suffix = ".npy";

bool has_npy_suffix(std::string_view name) { return lower_case(name).ends_with(npy_suffix); }

std::vector<NamedArray> parse_npz(const Bytes& contents, const std::string& file) {
  std::vector<NamedArray> arrays;
  for (const auto& [name, member] : parse_zip(contents, file)) {
    arrays.push_back({has_npy_suffix(name) ? name.substr(0, name.size() - npy_suffix.size()) : name,
                      parse_npy(member, format("'{}' in {}", name, file))});
  }
  if (arrays.empty()) refuse(Fault::input, "{} is an archive with no arrays in it", file);
  return arrays;
}

Bytes to_npy(const Array& array) {
  const std::string header = npy_header(array);
  Bytes contents = Bytes::allocate(header.size() + array.bytes.size());
  std::ranges::copy(std::as_bytes(std::span(header)), contents.writable());
  std::ranges::copy(array.bytes.span(), contents.writable() + header.size());
  return contents;
}

}  // namespace

std::vector<NamedArray> parse_arrays(const Bytes& contents, const std::string& file) {
  if (is_npy(contents)) return {{"", parse_npy(contents, file)}};
  if (is_zip(contents)) return parse_npz(contents, file);
  if (std::optional<NamedArray> tensor = parse_onnx_tensor(contents, file)) return {std::move(*tensor)};
  refuse(Fault::input, "{} is {}. Expected .npy, .npz, an ONNX tensor (.pb), or a PNG, JPEG or BMP image",
         file, describe_file(contents));
}

void write_arrays(const std::filesystem::path& path, const std::vector<NamedArray>& arrays) {
  if (has_npy_suffix(path.extension().native())) {
    if (arrays.size() != 1) {
      refuse(Fault::input, "{} can hold one array, but there are {}. Name a .npz file", path.string(),
             arrays.size());
    }
    write_file(path, {to_npy(arrays[0].array).span()});
    return;
  }
  std::vector<ZipMember> members(arrays.size());
  std::ranges::transform(arrays, members.begin(), [](const NamedArray& named) {
    return ZipMember{named.name + std::string(npy_suffix), to_npy(named.array)};
  });
  write_zip(path, members);
}

}  // namespace strop::io
