#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "generate/generate.hpp"
#include "kernel/instructions.hpp"

// How attention is divided among warps that have tensor cores.
namespace strop::generate::gpu {

/// A warp has `row_tiles` times 16 queries, and `warp_keys` of each tile of keys. A group is `row_warps` by
/// `key_warps` of those.
struct WarpTiling {
  kernel::Factor factor = kernel::Factor::f16;
  int64_t depth = 16;    ///< with padding
  int64_t columns = 16;  ///< of one group, with padding
  int row_tiles = 1;
  int row_warps = 1;
  int key_warps = 1;
  int warp_keys = 16;
  int stages = 1;  ///< tiles in shared memory: one if it holds all the keys
  double cycles = 0;

  [[nodiscard]] int per_word() const { return factor == kernel::Factor::f16 ? 2 : 1; }
  [[nodiscard]] int block_queries() const { return row_warps * row_tiles * 16; }
  [[nodiscard]] int tile_keys() const { return key_warps * warp_keys; }
  [[nodiscard]] int group_size() const { return row_warps * key_warps * kernel::warp_size; }
  /// In words, of rows in shared memory. The gap puts eight neighbouring rows in different banks.
  [[nodiscard]] int64_t pitch(int64_t elements) const { return elements / per_word() + 4; }
  /// The same for the warps' sums. The gap also holds the row's shift and total.
  [[nodiscard]] int64_t sums_pitch() const { return columns + 8; }
  [[nodiscard]] int64_t stage_words() const { return tile_keys() * (pitch(depth) + pitch(columns)); }
  /// The sums take the place of the operands.
  [[nodiscard]] int64_t shared_words() const {
    return std::max(block_queries() * pitch(depth) + stages * stage_words(),
                    key_warps * block_queries() * sums_pitch());
  }
};

/// Fastest first. None without tensor cores, or where a head is too deep for shared memory.
std::vector<WarpTiling> warp_tilings(const Problem& problem);
std::string to_string(const WarpTiling& tiling);

}  // namespace strop::generate::gpu
