#pragma once

#include <array>
#include <bit>
#include <cstddef>

#include "base/hash.hpp"

namespace strop::artifact {

/// The first 64 bytes of a `.strop` file. The magic, the versions and the header's own hash keep their places
/// in every version, so that any reader can tell a newer file from a damaged one.
struct Header {
  std::array<char, 8> magic{};
  uint32_t format_version = 0;
  uint32_t calling_convention = 0;
  uint64_t file_bytes = 0;
  uint64_t plan_bytes = 0;
  Hash plan_hash;
  Hash header_hash;
};
static_assert(sizeof(Header) == 64 && std::endian::native == std::endian::little);

/// What `header_hash` should hold.
inline Hash hash_of_fields(const Header& header) {
  return hash_of(std::as_bytes(std::span(&header, 1)).first(offsetof(Header, header_hash)));
}

}  // namespace strop::artifact
