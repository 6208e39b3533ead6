#include "generate/gpu/warp_tiling.hpp"

#include <algorithm>
#include <tuple>
#include <utility>

#include "base/arithmetic.hpp"
#include "generate/gpu/attention.hpp"

namespace strop::generate::gpu {
namespace {

// For each score of an item. A mask that all queries share is held once.
double masks_for_each_score(const Problem& problem, int own_rows) {
  double count = 0;
  for (size_t position = first_attention_mask; position < problem.operands.size(); ++position)
    count += problem.operands[position].type.shape.end()[-2] == 1 ? 1.0 / own_rows : 1;
  return count;
}

int registers_of(const Problem& problem, const WarpTiling& t) {
  constexpr int addressing = 32;
  constexpr int factors = 12;
  const double scores = t.row_tiles * t.warp_keys / 2.0;
  return addressing + t.row_tiles * factors + static_cast<int>(t.row_tiles * t.columns / 2) +
         static_cast<int>(scores * (1 + masks_for_each_score(problem, 2 * t.row_tiles)));
}

double estimate_warps(const Problem& problem, const WarpTiling& t, int passes) {
  constexpr double per_score = 9;
  constexpr double per_copy = 5;
  constexpr double per_tile = 60;
  constexpr double addressing = 80;

  const Gpu& gpu = problem.gpu();
  const AttentionSizes sizes = attention_sizes(problem);
  const int64_t heads = usual_size(element_count(sizes.heads));
  const int64_t queries = usual_length(sizes.queries);
  const int64_t keys = usual_length(sizes.keys);
  const auto tiles = static_cast<double>(passes * ceil_divide(keys, t.tile_keys()));
  const double element_bytes = 4.0 / t.per_word();
  const auto row_bytes = static_cast<double>(t.depth + t.columns) * element_bytes;

  // One item's share of one tile. A product of fragments keeps the tensor cores for several instructions.
  const double products = t.row_tiles * t.warp_keys * row_bytes / 256;
  const double per_product = 24.0 * gpu.multiplies_per_unit / gpu.matrix_multiplies_per_unit * 2;
  const double scores = t.row_tiles * t.warp_keys / 2.0;
  const double masks = scores * masks_for_each_score(problem, 2 * t.row_tiles);
  const double copied = t.tile_keys() * row_bytes / t.group_size();
  const double fragments =
      (t.warp_keys * row_bytes + t.row_tiles * 16 * static_cast<double>(t.depth) * element_bytes) /
      kernel::warp_size;
  const auto sums = static_cast<double>(t.row_tiles * t.columns) / 2;
  const double tile = per_tile + products * per_product + scores * per_score + masks +
                      copied / 16 * per_copy + fragments / 16 + (t.stages > 1 ? sums : 0);
  // The first items merge all warps' sums.
  const double merging = std::max(3 * sums, 18.0 * t.key_warps) + addressing;
  // Measured: dividing the keys among more than four warps takes longer than the instructions explain.
  const double crowding = t.key_warps > 4 ? 300.0 * t.key_warps : 0;
  return crowding +
         estimate(gpu, {.groups = heads * ceil_divide(queries, t.block_queries()) *
                                  ceil_divide(planned(sizes.columns), t.columns),
                        .group_size = t.group_size(),
                        .registers = registers_of(problem, t),
                        .instructions = addressing + tiles * tile + merging,
                        .loaded_bytes = tiles * (fragments + copied + 4 * masks) + 8 * sums,
                        .waits = 1 + (tiles - 1) / 2 + fetching_waits(tile + merging) / 4,
                        .barriers = 2 * tiles + 2,
                        .group_bytes = static_cast<double>(passes * keys + t.block_queries()) * row_bytes,
                        .memory_bytes = static_cast<double>(heads * (queries + keys)) * row_bytes / 2,
                        .shared_bytes = 4 * t.shared_words()});
}

}  // namespace

std::vector<WarpTiling> warp_tilings(const Problem& problem) {
  constexpr int64_t widest_block = 128;
  constexpr int most_warps = 16;
  const Gpu& gpu = problem.gpu();
  const AttentionSizes sizes = attention_sizes(problem);
  if (!gpu.uses_tensor_cores() || sizes.depth.bounds().min < 1 || sizes.keys.bounds().max < 1) return {};
  const bool is_weighed = needs_real_weights(std::get<graph::Attention>(problem.operation));
  const int64_t columns = planned(sizes.columns);
  const int64_t keys = planned(sizes.keys);
  WarpTiling t{gpu.precision == Precision::f16 ? kernel::Factor::f16 : kernel::Factor::tf32,
               round_up(planned(sizes.depth), 16), round_up(evened(columns, widest_block), 16)};

  std::vector<WarpTiling> all;
  const auto consider = [&] {
    t.stages = t.tile_keys() < keys ? 2 : 1;
    const int registers = registers_of(problem, t);
    if (t.tile_keys() - t.warp_keys >= keys ||
        t.block_queries() / 2 >= std::max<int64_t>(planned(sizes.queries), 16) ||
        4 * t.shared_words() > gpu.limits.shared_bytes || registers > gpu.registers_per_item ||
        t.group_size() > gpu.limits.group_size || registers * t.group_size() > gpu.registers_per_unit) {
      return;
    }
    t.cycles = estimate_warps(problem, t, is_weighed ? 2 : 1);
    all.push_back(t);
  };
  for (t.row_tiles = 1; t.row_tiles <= 2; ++t.row_tiles) {
    for (t.row_warps = 1; t.row_warps <= 8; t.row_warps *= 2) {
      const int most = is_weighed || t.row_tiles > 1 ? 1 : std::min(8, most_warps / t.row_warps);
      for (t.key_warps = 1; t.key_warps <= most; ++t.key_warps) {
        for (t.warp_keys = 16; t.warp_keys <= 64; t.warp_keys += 16) consider();
      }
    }
  }
  return best_of_each_kind(std::move(all), [](const WarpTiling& one) {
    return std::tuple(one.row_tiles, one.row_warps, std::min(one.key_warps, 3), one.key_warps > 4);
  });
}

std::string to_string(const WarpTiling& tiling) {
  return format("{}x{} warps of {}x{} scores, {} staged", tiling.row_warps, tiling.key_warps,
                16 * tiling.row_tiles, tiling.warp_keys, tiling.stages);
}

}  // namespace strop::generate::gpu
