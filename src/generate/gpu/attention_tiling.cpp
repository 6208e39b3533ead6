#include "generate/gpu/attention_tiling.hpp"

#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>

#include "base/arithmetic.hpp"

namespace strop::generate::gpu {
namespace {

class TilingSearch {
 public:
  TilingSearch(const Problem& problem, const AttentionSizes& sizes, bool needs_weights)
      : gpu_(problem.gpu()),
        heads_(planned(element_count(sizes.heads))),
        queries_(usual_length(sizes.queries)),
        keys_(usual_length(sizes.keys)),
        depth_(planned(sizes.depth)),
        columns_(planned(sizes.columns)),
        depth_lanes_(lanes_dividing(sizes.depth)),
        widest_(lanes_dividing(sizes.columns)),
        passes_(needs_weights ? 2 : 1),
        largest_result_(largest_byte_count(problem.type)) {}

  std::vector<AttentionTiling> run() {
    const int largest = std::min(largest_group(gpu_), 256);
    for (int members = std::min(4, largest); members <= std::min(largest, 64); members *= 2) {
      for (const int queries : {1, 2, 4}) {
        // Sizes between the powers of two let the groups fill the units evenly.
        for (const int teams : {1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 32}) {
          const int size = members * teams;
          if (size > largest || int64_t{teams} * queries >= 2 * queries_) break;
          if (size % gpu_.subgroup == 0 || gpu_.subgroup % size == 0)
            try_tiles({.shape = {members, teams, true, exchange_width(gpu_, size)},
                       .queries = queries,
                       .depth_lanes = depth_lanes_});
        }
      }
    }
    ensure(!found_.empty(), "no tile of attention fits the GPU");
    return best_of_each_kind(std::move(found_), [](const AttentionTiling& one) {
      const bool is_usual = one.is_staged && one.parts == 1;
      return std::tuple(one.is_staged, one.parts > 1, is_usual ? one.queries : 0,
                        is_usual ? one.shape.members : 0);
    });
  }

 private:
  void try_tiles(AttentionTiling tiling) {
    constexpr int64_t most_totals = 32;
    const int members = tiling.shape.members;
    for (tiling.lanes = widest_; tiling.lanes > 1 && int64_t{members} * tiling.lanes >= 2 * columns_;)
      tiling.lanes /= 2;
    const int64_t wanted = ceil_divide(columns_, int64_t{members} * tiling.lanes);
    const int64_t totals = std::min<int64_t>(most_totals, gpu_.registers_per_item / 4);
    const int64_t fitting = std::clamp<int64_t>(totals / tiling.queries / tiling.lanes, 1, 4);
    tiling.vectors = static_cast<int>(evened(wanted, fitting));

    for (tiling.keys = 1; tiling.keys <= 4; ++tiling.keys) {
      constexpr int64_t most_temporary_bytes = 32 << 20;
      for (const int64_t parts : {1, 2, 4, 8, 16, 32}) {
        if (parts > 1 && (passes_ > 1 || parts * tiling.tile_keys() >= 2 * keys_ ||
                          parts * largest_result_ > most_temporary_bytes)) {
          break;
        }
        tiling.parts = parts;
        for (const bool is_staged : {true, false}) {
          tiling.is_staged = is_staged;
          if (!is_staged || gpu_.has_fast_shared) consider(tiling);
        }
      }
    }
  }

  [[nodiscard]] int64_t shared_bytes(const AttentionTiling& t) const {
    constexpr int64_t padding = 64;
    int64_t words = int64_t{t.block_queries()} * odd_pitch(t.tile_keys());
    if (t.is_staged) {
      words += (t.block_queries() + t.tile_keys()) * odd_pitch(depth_ / depth_lanes_) * depth_lanes_ +
               t.tile_keys() * odd_pitch(t.block_vectors()) * t.lanes;
    }
    return 4 * words + 2 * combining(t.shape, {DType::f32, t.queries}).shared_bytes + padding;
  }

  // The vectors that each item copies of a staged tile.
  static int copies(const AttentionTiling& t, int64_t rows, int64_t vectors) {
    constexpr int64_t too_many = 1 << 16;
    return t.is_staged ? static_cast<int>(std::min(ceil_divide(rows * vectors, t.shape.size()), too_many))
                       : 0;
  }

  void consider(AttentionTiling t) {
    constexpr int most_copies = 8;
    constexpr double per_score = 30;
    constexpr double per_copy = 10;
    const int size = t.shape.size();
    const int64_t depth_vectors = ceil_divide(depth_, depth_lanes_);
    const int key_copies = copies(t, t.tile_keys(), depth_vectors);
    const int value_copies = copies(t, t.tile_keys(), t.block_vectors());
    if (std::max({copies(t, t.block_queries(), depth_vectors), key_copies, value_copies}) > most_copies)
      return;
    const int copied = key_copies * depth_lanes_ + value_copies * t.lanes;
    const int registers = 24 + t.queries * (t.keys * (depth_lanes_ + 1) + t.vectors * t.lanes + 3) +
                          (t.queries + t.keys) * depth_lanes_ + copied;
    const int64_t bytes = shared_bytes(t);
    const bool is_least = t.queries == 1 && t.keys == 1 && t.shape.teams == 1 && !t.is_staged;
    if (bytes > gpu_.limits.shared_bytes) return;
    if (!is_least && (registers > gpu_.registers_per_item || registers * size > gpu_.registers_per_unit))
      return;

    // One tile.
    const auto steps = static_cast<double>(depth_vectors);
    const double keys = t.tile_keys();
    const Combining greatest = combining(t.shape, {DType::f32, t.queries});
    const double per_load = t.is_staged ? 1 : 3;
    const double scoring = key_copies * per_copy +
                           steps * (t.queries * t.keys * depth_lanes_ + (t.queries + t.keys) * per_load) +
                           t.queries * ((t.keys + 1) * per_score + 3 * greatest.loads);
    const double mixing = value_copies * per_copy + keys * (1 + t.vectors * (per_load + t.queries * t.lanes));
    // A load that a team shares costs the least. Unstaged, each member's key lies in a cache line of its own.
    constexpr double least_bytes = least_load_bytes;
    const double key_bytes = t.is_staged
                                 ? std::max(least_bytes, 4.0 * depth_lanes_)
                                 : gpu_.l1_bytes_per_cycle / std::max(1, gpu_.subgroup / t.shape.members);
    const double loaded =
        passes_ * (steps * (t.keys * key_bytes + t.queries * least_bytes) + greatest.loads * least_bytes) +
        keys * (t.vectors * std::max(least_bytes, 4.0 * t.lanes) + least_bytes) + 8 * copied;
    // Staged tiles arrive while the last is in use, but each batch of loads from shared memory waits a
    // little.
    const double batches = passes_ * std::ceil(steps / 4) + keys / 4;
    const double waits = t.is_staged ? batches / 10 : batches;

    const auto tiles = static_cast<double>(ceil_divide(keys_, t.parts * t.tile_keys()));
    const int64_t block_columns = int64_t{t.block_vectors()} * t.lanes;
    const int64_t groups =
        heads_ * ceil_divide(queries_, t.block_queries()) * ceil_divide(columns_, block_columns) * t.parts;
    // A group also pays once for its queries and its results, and for fetching its code.
    const double ends = t.queries * (per_score + 2 * greatest.loads + t.vectors * (per_copy + t.lanes));
    const auto own_elements = static_cast<double>(t.block_queries() * (depth_ + block_columns));
    t.cycles = estimate(
        gpu_, {.groups = groups,
               .group_size = size,
               .registers = registers,
               .instructions = ends + tiles * (passes_ * scoring + mixing),
               .loaded_bytes = tiles * loaded,
               .waits = 1 + tiles * waits + fetching_waits(ends + t.queries * t.keys * 2 * per_score),
               .barriers = tiles * passes_ * (greatest.delay() + (t.is_staged ? 3 : 2)),
               .group_bytes =
                   4 * (own_elements + tiles * keys * static_cast<double>(passes_ * depth_ + block_columns)),
               .memory_bytes = 4 * static_cast<double>(heads_ * (queries_ + keys_) * (depth_ + columns_)),
               .shared_bytes = bytes});
    if (t.parts > 1) t.cycles += merging_cycles(t.parts);
    found_.push_back(t);
  }

  [[nodiscard]] double merging_cycles(int64_t count) const {
    const int64_t items = ceil_divide(heads_ * queries_ * columns_, widest_);
    const int size = plain_group_size(gpu_, items);
    const auto parts = static_cast<double>(count);
    return estimate(gpu_, {.groups = ceil_divide(items, size),
                           .group_size = size,
                           .instructions = 30 * parts,
                           .loaded_bytes = parts * (12 + 4 * widest_),
                           .waits = 2 * std::ceil(parts / 8),
                           .group_bytes = parts * size * 4 * widest_});
  }

  const Gpu& gpu_;
  int64_t heads_;
  int64_t queries_;
  int64_t keys_;
  int64_t depth_;
  int64_t columns_;
  int depth_lanes_;
  int widest_;  // of the vectors that divide the columns
  int passes_;
  int64_t largest_result_;
  std::vector<AttentionTiling> found_;
};

}  // namespace

int64_t usual_length(const Index& length) {
  constexpr int64_t short_sequence = 64;
  return std::max(usual_size(length), std::min(planned(length), short_sequence));
}

AttentionSizes attention_sizes(const Problem& problem) {
  const Shape& shape = problem.type.shape;
  return {{shape.begin(), shape.end() - 2},
          max(shape.end()[-2], 0),
          max(problem.operands[1].type.shape.back(), 0),
          max(problem.operands[0].type.shape.back(), 0),
          max(shape.back(), 0)};
}

std::vector<AttentionTiling> attention_tilings(const Problem& problem, bool needs_weights) {
  return TilingSearch(problem, attention_sizes(problem), needs_weights).run();
}

std::string to_string(const AttentionTiling& tiling) {
  return format("{} teams of {}, {}x{} scores{}{}", tiling.shape.teams, tiling.shape.members, tiling.queries,
                tiling.keys, tiling.is_staged ? ", staged" : "",
                tiling.parts > 1 ? format(", {} parts", tiling.parts) : "");
}

}  // namespace strop::generate::gpu
