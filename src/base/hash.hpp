#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace strop {

/// XXH3, 128 bits. It detects damage and names cache entries; it is no defence against forgery.
struct Hash {
  uint64_t low = 0;
  uint64_t high = 0;
  auto operator<=>(const Hash&) const = default;
};

/// A longer range is hashed in pieces of this size, which threads share, and its hash is that of their
/// hashes.
inline constexpr size_t hash_piece_bytes = size_t{2} << 20U;

Hash hash_of(std::span<const std::byte> bytes);
/// `hash_of` each range, with the work of all of them shared between threads.
std::vector<Hash> hashes_of(const std::vector<std::span<const std::byte>>& ranges);
/// 32 hexadecimal digits.
std::string to_string(const Hash& hash);

}  // namespace strop
