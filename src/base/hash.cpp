#include "base/hash.hpp"

#define XXH_INLINE_ALL
#include <sys/mman.h>
#include <xxhash.h>

#include <algorithm>

#include "base/format.hpp"
#include "base/hash_avx2.hpp"
#include "base/parallel.hpp"
#include "base/process.hpp"

namespace strop {
namespace {

using Range = std::span<const std::byte>;

// A thread costs as much to start as a megabyte to hash, and a few of them saturate the memory bus.
constexpr size_t least_bytes_per_thread = size_t{4} << 20U;
constexpr size_t most_threads = 4;

Hash xxh3(Range bytes) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) return detail::xxh3_avx2(bytes.data(), bytes.size());
#endif
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return {hash.low64, hash.high64};
}

// One call maps a piece of a file, in place of a fault every few pages. Where it fails, the faults do the
// work.
void populate([[maybe_unused]] Range bytes) {
#ifdef MADV_POPULATE_READ
  if (bytes.size() < hash_piece_bytes / 8) return;
  const size_t lead = reinterpret_cast<uintptr_t>(bytes.data()) % page_bytes();
  madvise(const_cast<std::byte*>(bytes.data()) - lead, bytes.size() + lead, MADV_POPULATE_READ);
#endif
}

size_t piece_count(Range range) { return range.empty() ? 1 : (range.size() - 1) / hash_piece_bytes + 1; }

std::vector<Hash> hash_pieces(const std::vector<Range>& pieces, size_t total_bytes) {
  std::vector<Hash> hashes(pieces.size());
  const auto hash_piece = [&](size_t i) {
    populate(pieces[i]);
    hashes[i] = xxh3(pieces[i]);
  };
  parallel_for(pieces.size(), hash_piece, std::min(total_bytes / least_bytes_per_thread, most_threads));
  return hashes;
}

}  // namespace

Hash hash_of(Range bytes) { return piece_count(bytes) == 1 ? xxh3(bytes) : hashes_of({bytes}).front(); }

std::vector<Hash> hashes_of(const std::vector<Range>& ranges) {
  std::vector<Range> pieces;
  size_t total_bytes = 0;
  for (const Range range : ranges) {
    for (size_t i = 0; i < piece_count(range); ++i) {
      const Range rest = range.subspan(i * hash_piece_bytes);
      pieces.push_back(rest.first(std::min(rest.size(), hash_piece_bytes)));
    }
    total_bytes += range.size();
  }
  const std::vector<Hash> piece_hashes = hash_pieces(pieces, total_bytes);

  std::vector<Hash> hashes;
  hashes.reserve(ranges.size());
  std::span<const Hash> rest = piece_hashes;
  for (const Range range : ranges) {
    const size_t count = piece_count(range);
    hashes.push_back(count == 1 ? rest.front() : xxh3(std::as_bytes(rest.first(count))));
    rest = rest.subspan(count);
  }
  return hashes;
}

std::string to_string(const Hash& hash) { return format("{:016x}{:016x}", hash.high, hash.low); }

}  // namespace strop
