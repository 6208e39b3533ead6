#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include "base/error.hpp"

namespace strop::io {

static_assert(std::endian::native == std::endian::little);

/// `length` bytes of a file from `offset`. Refuses a file that is too short, naming it.
inline std::string_view part_of(std::string_view contents, uint64_t offset, uint64_t length,
                                const std::string& file) {
  if (offset > contents.size() || length > contents.size() - offset) {
    refuse(Fault::input, "{} is truncated or damaged: it ends before its contents do. Write or copy it again",
           file);
  }
  return contents.substr(offset, length);
}

template <class T>
T read_number(std::string_view contents, uint64_t offset, const std::string& file) {
  T number;
  const std::string_view bytes = part_of(contents, offset, sizeof(T), file);
  std::memcpy(&number, bytes.data(), bytes.size());
  return number;
}

template <class T>
void append_number(std::string& text, uint64_t number) {
  const auto narrow = static_cast<T>(number);
  text.append(reinterpret_cast<const char*>(&narrow), sizeof(T));
}

}  // namespace strop::io
