#include "base/hash.hpp"

#include <gtest/gtest.h>

#include <random>

#include "base/bytes.hpp"

namespace strop {
namespace {

Bytes random_bytes(size_t size) {
  Bytes bytes = Bytes::allocate(size);
  std::mt19937 random(1);
  for (size_t i = 0; i < size; i += 61) bytes.writable()[i] = static_cast<std::byte>(random());
  return bytes;
}

TEST(Hash, IsXxh3) { EXPECT_EQ(to_string(hash_of({})), "99aa06d3014798d86001c324468d497f"); }

TEST(Hash, OfALongRangeIsTheHashOfItsPieces) {
  const Bytes bytes = random_bytes(5 * hash_piece_bytes + 7);
  std::vector<Hash> pieces;
  for (size_t start = 0; start < bytes.size(); start += hash_piece_bytes) {
    pieces.push_back(hash_of(bytes.span().subspan(start, std::min(hash_piece_bytes, bytes.size() - start))));
  }
  EXPECT_EQ(hash_of(bytes.span()), hash_of(std::as_bytes(std::span(pieces))));
}

TEST(Hash, OfManyRangesIsThatOfEach) {
  const Bytes bytes = random_bytes(4 * hash_piece_bytes);
  std::vector<std::span<const std::byte>> ranges;
  for (const size_t size : {size_t{0}, hash_piece_bytes + 1, size_t{100}, hash_piece_bytes, bytes.size()}) {
    ranges.push_back(bytes.span().last(size));
  }
  const std::vector<Hash> hashes = hashes_of(ranges);
  ASSERT_EQ(hashes.size(), ranges.size());
  for (size_t i = 0; i < ranges.size(); ++i) EXPECT_EQ(hashes[i], hash_of(ranges[i])) << i;
}

}  // namespace
}  // namespace strop
