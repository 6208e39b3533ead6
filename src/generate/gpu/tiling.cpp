#include "generate/gpu/tiling.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>

#include "base/arithmetic.hpp"
#include "generate/gpu/work.hpp"

namespace strop::generate::gpu {
namespace {

// A product at one size of its symbols.
struct Extent {
  int64_t batches;
  int64_t rows;
  int64_t vectors;
  int64_t steps;
  bool operator==(const Extent&) const = default;
};

Extent extent_of(const Product& product, int64_t (*measure)(const Index&)) {
  return {measure(product.batches()), measure(product.rows()),
          ceil_divide(measure(product.columns()), product.column_lanes()), measure(product.steps())};
}

class Ranker {
 public:
  Ranker(const Product& product, const Gpu& gpu)
      : product_(product),
        gpu_(gpu),
        largest_(extent_of(product, planned)),
        typical_(extent_of(product, usual_size)),
        depth_(product.step_lanes()),
        width_(product.column_lanes()),
        word_(static_cast<int>(std::max<int64_t>(size_of(product.accumulator()), 4))),
        is_depth_known_(product.steps().is_constant()),
        can_stage_(gpu.has_fast_shared && product.steps().bounds().min > 0),
        steps_per_tap_(planned(product.steps_per_tap())) {}

  std::vector<RankedTiling> all() {
    for (const int rows : {1, 2, 4, 7, 8}) {
      for (const int vectors : {1, 2}) {
        for (const int down : {1, 2, 4, 7, 8, 16, 32, 64}) {
          for (const int across : {1, 2, 4, 8, 16, 32}) {
            const Tiling tile{.rows = rows, .vectors = vectors, .down = down, .across = across};
            // A tile that is half empty at the bound is never the best.
            if (tile.tile_rows() < 2 * largest_.rows && tile.tile_vectors() < 2 * largest_.vectors)
              divide_depth(tile);
          }
        }
      }
    }
    if (can_stage_ && product_.weight_type() == DType::f16 && depth_ > 1) offer_matrices();
    return std::move(ranked_);
  }

 private:
  static constexpr double to_store_a_vector = 24;

  void offer_matrices() {
    Tiling tile{.team = matrix_team, .matrix_steps = kernel::matrix_side / depth_};
    for (const auto& [rows, vectors] : {std::pair{1, 1}, {1, 2}, {2, 1}, {2, 2}, {4, 1}, {2, 4}, {4, 2}}) {
      tile.rows = rows;
      tile.vectors = vectors;
      for (tile.down = 1; tile.down <= 4; tile.down *= 2) {
        for (tile.across = 1; tile.across <= 4; tile.across *= 2) divide_depth(tile);
      }
    }
  }

  void divide_depth(Tiling tiling) {
    constexpr int largest_group = 512;
    constexpr int most_parts = 32;
    constexpr int most_ahead = 4;
    const int limit = std::min(gpu_.limits.group_size, largest_group);
    for (; tiling.group_size() <= limit && tiling.slices <= largest_.steps; tiling.slices *= 2) {
      for (tiling.parts = 1; tiling.parts <= most_parts; tiling.parts *= 2) {
        if (tiling.parts > 1 && !is_worth_parting(tiling)) break;
        for (tiling.ahead = 1; tiling.ahead <= most_ahead; ++tiling.ahead) {
          for (const bool is_staged : {false, true}) {
            tiling.is_staged = is_staged;
            if (is_staged || !tiling.has_matrices()) consider(tiling);
          }
        }
      }
    }
  }

  [[nodiscard]] int64_t tiles(const Tiling& tiling, const Extent& extent) const {
    return extent.batches * ceil_divide(extent.rows, tiling.tile_rows()) *
           ceil_divide(extent.vectors, tiling.tile_vectors());
  }

  [[nodiscard]] bool is_worth_parting(const Tiling& tiling) const {
    constexpr int64_t groups_enough = 4;
    constexpr int64_t fewest_steps = 4;
    return tiles(tiling, largest_) * tiling.parts <= groups_enough * gpu_.units &&
           largest_.steps >= fewest_steps * tiling.slices * tiling.parts;
  }

  [[nodiscard]] int loads_to_stage(const Tiling& tiling) const {
    const int64_t vectors =
        int64_t{tiling.tile_rows() + tiling.tile_vectors() * depth_ / (tiling.has_matrices() ? 2 : 1)} *
        tiling.stage_steps();
    return static_cast<int>(ceil_divide(vectors, tiling.group_size()));
  }

  // Short of registers, a compiler loads a step's right operand a lane at a time, and keeps fewer addresses.
  [[nodiscard]] int fewest_registers(const Tiling& tiling) const {
    constexpr int spare_addresses = 8;
    if (tiling.has_matrices()) return ample_registers(tiling);
    return ample_registers(tiling) - spare_addresses - tiling.vectors * width_ * (depth_ - 1) * word_ / 4;
  }

  [[nodiscard]] int registers(const Tiling& tiling) const {
    return std::min(ample_registers(tiling), gpu_.registers_per_item);
  }

  [[nodiscard]] int ample_registers(const Tiling& tiling) const {
    constexpr int for_addresses = 20;
    if (tiling.has_matrices()) {
      const int words =
          (2 * tiling.rows * tiling.vectors + tiling.rows + tiling.vectors) * kernel::matrix_lanes / 2;
      return words / tiling.team + loads_to_stage(tiling) * (most_lanes + 2) + for_addresses;
    }
    const int one_step = (tiling.rows + tiling.vectors * width_) * depth_;
    const int loaded = tiling.is_staged ? one_step + loads_to_stage(tiling) * (most_lanes + 2)
                                        : one_step * tiling.ahead + 2 * tiling.rows;
    return (tiling.rows * tiling.vectors * width_ + loaded) * word_ / 4 + for_addresses;
  }

  void consider(const Tiling& tiling) {
    constexpr int most_staged_loads = 8;
    const bool is_least = tiling.rows * tiling.vectors * tiling.ahead == 1 && !tiling.is_staged;
    if (!is_least && fewest_registers(tiling) > gpu_.registers_per_item) return;
    if (registers(tiling) * tiling.group_size() > gpu_.registers_per_unit && tiling.group_size() > 1) return;
    if (tiling.is_staged && (!can_stage_ || loads_to_stage(tiling) > most_staged_loads)) return;
    if (tiling.ahead > 1 && int64_t{tiling.stage_steps()} * tiling.parts > largest_.steps) return;
    const int64_t shared_bytes = tiling.shared_elements(product_) * word_;
    if (shared_bytes > gpu_.limits.shared_bytes) return;
    const double at_bound = cycles(tiling, largest_, shared_bytes);
    ranked_.push_back({tiling, typical_ == largest_
                                   ? at_bound
                                   : std::sqrt(at_bound * cycles(tiling, typical_, shared_bytes))});
  }

  [[nodiscard]] double matrix_slowness() const {
    if (gpu_.matrix_multiplies_per_unit == 0) return 1.0 / 8;
    return static_cast<double>(gpu_.multiplies_per_unit) / gpu_.matrix_multiplies_per_unit;
  }

  [[nodiscard]] static double stages_of(const Tiling& tiling, const Extent& extent) {
    return static_cast<double>(ceil_divide(extent.steps, int64_t{tiling.stage_steps()} * tiling.parts));
  }

  [[nodiscard]] Work multiplying(const Tiling& tiling, const Extent& extent, int64_t shared_bytes) const {
    const double stages = stages_of(tiling, extent);
    const double steps = stages * tiling.ahead;
    const double sums = tiling.rows * tiling.vectors;
    const double loads = tiling.rows + tiling.vectors * depth_;
    const double step_bytes = (tiling.rows + tiling.vectors * width_) * depth_ * word_;
    Work work{.groups = tiles(tiling, extent) * tiling.parts,
              .group_size = tiling.group_size(),
              .registers = registers(tiling),
              .instructions = steps * (sums * width_ * depth_ + loads),
              .loaded_bytes = steps * step_bytes,
              .waits = stages + 1,
              .shared_bytes = shared_bytes};
    if (tiling.has_matrices()) {
      // An item's share of a product of two matrices, against that many of its own multiplications.
      const double slowness = gpu_.limits.has_matrices ? matrix_slowness() : 2;
      const double per_item = static_cast<double>(kernel::matrix_lanes) / tiling.team;
      work.instructions = steps * sums * per_item * kernel::matrix_side * slowness +
                          sums * per_item * to_store_a_vector / most_lanes / tiling.slices;
      work.loaded_bytes = steps * (tiling.rows + tiling.vectors) * per_item * 4 + sums * per_item * 16;
    }
    return work;
  }

  void add_fetching(Work& work, const Tiling& tiling, const Extent& extent) const {
    constexpr double to_place_a_row = 16;
    const double stages = stages_of(tiling, extent);
    const double steps = stages * tiling.ahead;
    // Padding costs a choice for each element, and a new tap costs each row its address and its test.
    const bool is_ragged =
        !is_depth_known_ || extent.steps % (int64_t{tiling.stage_steps()} * tiling.parts) != 0;
    const double choices = (product_.is_padded() ? depth_ : 0) + (is_ragged ? depth_ : 0);
    const bool has_taps = steps_per_tap_ < largest_.steps;
    const double taps = steps_per_tap_ % tiling.stage_steps() == 0
                            ? stages * tiling.stage_steps() / static_cast<double>(steps_per_tap_)
                            : steps;
    if (tiling.is_staged) {
      const double staged = stages * loads_to_stage(tiling);
      work.instructions += staged * (4 + (choices + (has_taps ? to_place_a_row : 0)) / 2);
      work.loaded_bytes = work.loaded_bytes / 2 + staged * 2 * most_lanes * word_;
      work.barriers = 2 * stages;
    } else {
      work.instructions += tiling.rows * (steps * choices + (has_taps ? taps : 1) * to_place_a_row) +
                           stages * (tiling.rows + 4);
      // The lanes of a subgroup reach one cache line in a cycle, so rows that lie apart cost the more.
      const double lines = std::max(1.0, static_cast<double>(gpu_.subgroup) / tiling.across / tiling.slices);
      work.loaded_bytes += steps * tiling.rows * std::max(0.0, lines * 4 - depth_ * word_);
    }
  }

  void add_storing(Work& work, const Tiling& tiling) const {
    const double sums = tiling.rows * tiling.vectors;
    work.instructions += sums * to_store_a_vector / tiling.slices;
    if (tiling.slices > 1) {
      work.instructions += sums * (2 + width_) + 2 * std::min(tiling.slices, 16);
      work.loaded_bytes += sums * 2 * width_ * word_;
      work.barriers += tiling.slices > 16 ? 3 : 1;
    }
  }

  [[nodiscard]] double cycles(const Tiling& tiling, const Extent& extent, int64_t shared_bytes) const {
    Work work = multiplying(tiling, extent, shared_bytes);
    add_fetching(work, tiling, extent);
    add_storing(work, tiling);
    const double depth_bytes = static_cast<double>(extent.steps) * depth_ * word_;
    const auto rows = static_cast<double>(std::min<int64_t>(tiling.tile_rows(), extent.rows));
    const double columns = tiling.tile_vectors() * width_;
    const double narrowing = product_.weight_type() == DType::f16 ? 0.5 : 1;
    const double result_bytes =
        static_cast<double>(extent.batches * extent.rows * extent.vectors) * width_ * word_;
    work.group_bytes = (rows / product_.overlap() + columns) * depth_bytes * narrowing / tiling.parts +
                       rows * columns * word_;
    work.memory_bytes =
        static_cast<double>(extent.batches * extent.vectors) * width_ * depth_bytes * narrowing;
    if (tiling.parts == 1) return estimate(gpu_, work);
    return estimate(gpu_, work) + gpu_.launch_cycles + 2 * gpu_.memory_latency +
           result_bytes * tiling.parts / gpu_.units / gpu_.l2_bytes_per_cycle;
  }

  const Product& product_;
  const Gpu& gpu_;
  Extent largest_;
  Extent typical_;
  int depth_;  // the lanes of a step
  int width_;  // the lanes of a vector of columns
  int word_;
  bool is_depth_known_;
  bool can_stage_;  // the first stage is fetched without asking whether there is one
  int64_t steps_per_tap_;
  std::vector<RankedTiling> ranked_;
};

}  // namespace

Index Tiling::part_steps(const Index& steps) const {
  return ceil_divide(steps, int64_t{stage_steps()} * parts) * stage_steps();
}

int64_t Tiling::shared_elements(const Product& product) const {
  const int64_t columns = int64_t{tile_vectors()} * product.column_lanes();
  if (has_matrices()) {
    return std::max<int64_t>(
        tile_rows() * left_words() + stage_steps() * product.step_lanes() * right_words(),
        tile_rows() * columns * slices);
  }
  const int64_t left = round_up(int64_t{tile_rows()} * stage_pitch() * product.step_lanes(), most_lanes);
  const int64_t stage = is_staged ? left + columns * stage_steps() * product.step_lanes() : 0;
  return std::max(stage, slices > 1 ? tile_rows() * columns * slices : 0);
}

std::string to_string(const Tiling& tiling) {
  return format("{}x{} {} for each of {}x{} {}, {} slices, {} parts, {} {}", tiling.rows, tiling.vectors,
                tiling.has_matrices() ? "matrices" : "vectors", tiling.down, tiling.across,
                tiling.has_matrices() ? "subgroups" : "items", tiling.slices, tiling.parts, tiling.ahead,
                tiling.is_staged ? "staged" : "ahead");
}

std::vector<RankedTiling> best_tilings(const Product& product, const Gpu& gpu) {
  constexpr int of_each_kind = 4;
  std::vector<RankedTiling> ranked = Ranker(product, gpu).all();
  std::ranges::stable_sort(ranked, {}, &RankedTiling::cycles);
  std::map<std::tuple<bool, bool, bool, bool>, int> taken;
  std::vector<RankedTiling> best;
  for (const RankedTiling& each : ranked) {
    const Tiling& tiling = each.tiling;
    if (taken[{tiling.has_matrices(), tiling.is_staged, tiling.slices > 1, tiling.parts > 1}]++ <
        of_each_kind)
      best.push_back(each);
  }
  return best;
}

}  // namespace strop::generate::gpu
