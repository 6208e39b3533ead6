#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

namespace strop {

/// XXH3, 128 bits. It detects damage and names cache entries; it is no defence against forgery.
struct Hash {
  uint64_t low = 0;
  uint64_t high = 0;
  auto operator<=>(const Hash&) const = default;
};

Hash hash_of(std::span<const std::byte> bytes);
/// 32 hexadecimal digits.
std::string to_string(const Hash& hash);

}  // namespace strop
