#include "io/npy.hpp"

#include <algorithm>
#include <charconv>

#include "io/little_endian.hpp"

namespace strop::io {
namespace {

constexpr std::string_view magic = "\x93NUMPY";

// NumPy's code for a type, without the byte order: "f4".
std::string type_code(DType dtype) {
  if (dtype == DType::boolean) return "b1";
  if (dtype == DType::bf16) return "V2";  // two opaque bytes, as NumPy saves the bfloat16 of ml_dtypes
  if (is_float(dtype)) return format("f{}", size_of(dtype));
  return format("{}{}", is_signed_integer(dtype) ? 'i' : 'u', size_of(dtype));
}

// The header is a Python dict: {'descr': '<f4', 'fortran_order': False, 'shape': (1, 3), }
class Header {
 public:
  Header(std::string_view text, std::string file) : text_(text), file_(std::move(file)) {}

  [[nodiscard]] bool is_column_major() const { return value_of("fortran_order").starts_with("True"); }
  [[nodiscard]] bool is_big_endian() const { return description().starts_with('>'); }

  [[nodiscard]] DType dtype() const {
    std::string_view code = description();
    if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
    for (int number = 0; number < dtype_count; ++number) {
      const auto dtype = static_cast<DType>(number);
      if (type_code(dtype) == code) return dtype;
    }
    refuse(Fault::input,
           "{} holds elements of NumPy's type '{}'. Expected real numbers, integers or booleans", file_,
           description());
  }

  [[nodiscard]] Extents extents() const {
    std::string_view rest = value_of("shape");
    if (!rest.starts_with('(')) damaged("shape");
    rest.remove_prefix(1);
    Extents extents;
    while (true) {
      rest.remove_prefix(std::min(rest.find_first_not_of(" ,L"), rest.size()));
      if (rest.starts_with(')')) return extents;
      const auto [end, error] = std::from_chars(rest.begin(), rest.end(), extents.emplace_back());
      if (error != std::errc()) damaged("shape");
      rest = {end, rest.end()};
    }
  }

 private:
  [[noreturn]] void damaged(std::string_view key) const {
    refuse(Fault::input, "{} is damaged: its header has no valid '{}'. Write it again with numpy.save", file_,
           key);
  }

  // From the key's value to the end of the header.
  [[nodiscard]] std::string_view value_of(std::string_view key) const {
    const size_t start = text_.find_first_not_of(": ", text_.find(':', text_.find(key)));
    if (start == std::string_view::npos) damaged(key);
    return text_.substr(start);
  }

  [[nodiscard]] std::string_view description() const {
    const std::string_view value = value_of("descr");
    if (value.starts_with('[')) return "structured";
    const size_t end = value.find(value[0], 1);
    if (value.find_first_of("'\"") != 0 || end == std::string_view::npos) damaged("descr");
    return value.substr(1, end - 1);
  }

  std::string_view text_;
  std::string file_;
};

void copy_from_column_major(std::string_view stored, const Array& array) {
  const auto size = static_cast<size_t>(size_of(array.dtype));
  const Extents& extents = array.extents;
  Extents strides(extents.size(), 1);
  for (size_t axis = extents.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * extents[axis];
  for (size_t offset = 0; offset < stored.size(); offset += size) {
    auto rest = static_cast<int64_t>(offset / size);
    int64_t position = 0;
    for (size_t axis = 0; axis < extents.size(); ++axis) {
      position += rest % extents[axis] * strides[axis];
      rest /= extents[axis];
    }
    std::memcpy(array.bytes.writable() + static_cast<size_t>(position) * size, &stored[offset], size);
  }
}

void swap_byte_order(const Array& array) {
  const auto size = static_cast<size_t>(size_of(array.dtype));
  std::byte* bytes = array.bytes.writable();
  for (size_t offset = 0; offset < array.bytes.size(); offset += size)
    std::reverse(bytes + offset, bytes + offset + size);
}

}  // namespace

bool is_npy(const Bytes& contents) { return contents.text().starts_with(magic); }

Array parse_npy(const Bytes& contents, const std::string& file) {
  const std::string_view text = contents.text();
  if (!is_npy(contents)) refuse(Fault::input, "{} is not a NumPy array (.npy)", file);
  const auto version = read_number<uint8_t>(text, magic.size(), file);
  if (version < 1 || version > 3)
    refuse(Fault::input, "{} is in .npy format {}. Expected 1, 2 or 3", file, version);
  const size_t start = version == 1 ? 10 : 12;
  const size_t length =
      version == 1 ? read_number<uint16_t>(text, 8, file) : read_number<uint32_t>(text, 8, file);
  const Header header(part_of(text, start, length, file), file);

  Array array{.dtype = header.dtype(), .extents = header.extents()};
  const std::string_view stored =
      part_of(text, start + length, byte_count(array.dtype, array.extents, file), file);
  array.bytes = Bytes::copy_of(stored);
  if (header.is_column_major() && !stored.empty()) copy_from_column_major(stored, array);
  if (header.is_big_endian()) swap_byte_order(array);
  return array;
}

std::string npy_header(const Array& array) {
  std::string fields = format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                              size_of(array.dtype) == 1 ? '|' : '<', type_code(array.dtype),
                              join(array.extents, ", "), array.extents.size() == 1 ? "," : "");
  // The data begins at a multiple of 64.
  fields.append(63 - (magic.size() + 4 + fields.size()) % 64, ' ') += '\n';
  std::string header(magic);
  append_number<uint16_t>(header, 1);
  append_number<uint16_t>(header, fields.size());
  return header + fields;
}

}  // namespace strop::io
