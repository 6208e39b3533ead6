#include "generate/gpu/tensor/patching.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <tuple>

#include "base/arithmetic.hpp"
#include "generate/gpu/teams.hpp"
#include "generate/window.hpp"

namespace strop::generate::gpu {
namespace {

constexpr int most_tile_pixels = 512;

// Patches as equal as they can be.
std::vector<Patching::Side> sides_along(const NestedWindow::Axis& axis, bool is_only_axis) {
  const int64_t results = usual_size(axis.result);
  std::vector<Patching::Side> sides;
  for (const int most : {1, 2, 4, 6, 7, 8, 12, 14, 16, 28, 32, 64, 128}) {
    if (most > 16 && !is_only_axis) break;
    int64_t patch = most;
    if (axis.result.is_constant()) {
      patch = evened(results, most);
    } else if (most > std::max<int64_t>(results, 4) || !std::has_single_bit(static_cast<unsigned>(most))) {
      continue;
    }
    const int64_t reach = span_of(axis.window, patch);
    if (reach > most_tile_pixels || (!sides.empty() && sides.back().patch == patch)) continue;
    int64_t computed = std::min(reach, planned(axis.input));
    if (planned(axis.result) <= 2 * patch && axis.window.padding.is_constant()) {
      const auto inside = [&](int64_t which) {
        const int64_t origin = which * patch * axis.window.stride - axis.window.padding.value();
        return std::min(origin + reach, planned(axis.input)) - std::max<int64_t>(origin, 0);
      };
      computed = std::max({inside(0), planned(axis.result) > patch ? inside(1) : 0, int64_t{1}});
    }
    sides.push_back({static_cast<int>(patch), 1, static_cast<int>(reach), static_cast<int>(computed)});
  }
  return sides;
}

class PatchSearch {
 public:
  PatchSearch(const Problem& problem, const NestedWindow& window)
      : gpu_(problem.gpu()),
        window_(window),
        factors_(*problem.inner),
        depth_(static_cast<int>(factors_.depth_words().value())),
        images_(usual_size(problem.type.shape[0])),
        results_{usual_size(window.axes[0].result), usual_size(window.axes[1].result)},
        tile_bytes_(static_cast<int>(size_of(problem.inner->stored_as))),
        result_bytes_(static_cast<int>(size_of(problem.stored_as))),
        is_copied_(factors_.is_copied(Side::left)),
        is_padded_(factors_.product().is_padded()),
        overlap_(factors_.product().overlap()),
        memory_bytes_(static_cast<double>(usual_size(element_count(problem.inner->operands[0].type.shape))) *
                          4 / (is_copied_ ? factors_.per_word() : 1) +
                      static_cast<double>(usual_size(element_count(problem.type.shape))) * result_bytes_) {}

  std::vector<Patching> all() && {
    const std::vector<Patching::Side> widths = sides_along(window_.axes[1], window_.rank == 1);
    for (const Patching::Side& down : sides_along(window_.axes[0], false)) {
      for (const Patching::Side& across : widths) {
        const Patching p{{down, across}};
        const bool is_tall = down.patch > across.patch && across.patch < widths.back().patch;
        if (!is_tall && p.computed_pixels() <= most_tile_pixels) try_slabs(p);
      }
    }
    return std::move(found_);
  }

 private:
  // What an item does, apart from the window.
  struct Filling {
    double instructions = 0;
    double loaded_bytes = 0;
    int registers = 0;
  };

  void try_slabs(Patching p) {
    TensorTiling& t = p.product;
    for (const int slab : {16, 32, 48, 64, 96}) {
      if (slab > 16 && round_up(window_.channels, slab) * 4 > round_up(window_.channels, 16) * 5) continue;
      // Pixels that began in the same bank would make the items of a warp wait for each other.
      const bool fills_banks = slab * tile_bytes_ % 128 == 0;
      p.pitch = slab + (fills_banks ? 16 : 0);
      for (const bool by_warpgroups : {false, true}) {
        if (by_warpgroups && gpu_.limits.capability != hopper) continue;
        t.by_warpgroups = by_warpgroups;
        for (const auto& [down, across] : {std::pair{1, 1}, {2, 1}, {4, 1}, {8, 1}, {1, 2}, {2, 2}, {4, 2}}) {
          t.down = down;
          t.across = across;
          t.worker_columns = slab / across;
          const int band = t.worker_size() / 2;
          t.worker_rows = static_cast<int>(round_up(ceil_divide(p.computed_pixels(), down), band));
          t.lanes =
              tile_bytes_ == 2 && !fills_banks && t.worker_columns % 32 == 0 && window_.channels % 8 == 0 ? 8
                                                                                                          : 4;
          if (t.worker_columns % 16 == 0 && t.group_size() >= 64 && t.group_size() <= 256 && t.sums() <= 96 &&
              stage(t)) {
            try_blocks(p);
          }
        }
      }
    }
  }

  // Of an operand that passes through registers.
  [[nodiscard]] int held_registers(const TensorTiling& t) const {
    const int weights = gpu_.limits.capability < ampere ? t.columns() : 0;
    return ((is_copied_ ? 0 : t.rows() * factors_.per_word()) + weights) * t.stage_words() / t.group_size();
  }

  // The whole depth at once, where there is room.
  bool stage(TensorTiling& t) const {
    constexpr int most_held = 64;
    const int64_t room = std::min<int64_t>(gpu_.limits.shared_bytes / 2, 96 << 10) / 4;
    t.row_words = 32;
    for (const int shorter : {16, 8}) {
      if (round_up(depth_, shorter) < round_up(depth_, t.row_words)) t.row_words = shorter;
    }
    const auto blocks = static_cast<int>(ceil_divide(depth_, t.row_words));
    t.blocks = blocks;
    t.slots = 1;
    if (blocks <= 8 && t.staging_words() <= room && held_registers(t) <= most_held) return true;
    t.blocks = 1;
    t.slots = held_registers(t) > 0
                  ? 2
                  : static_cast<int>(std::min<int64_t>({room / t.staging_words(), blocks, 12}));
    return t.slots >= 2 && t.slots <= blocks && held_registers(t) <= most_held;
  }

  [[nodiscard]] Filling filling(const Patching& p) const {
    const TensorTiling& t = p.product;
    const double size = t.group_size();
    const auto words = static_cast<double>(round_up(depth_, t.stage_words()));
    const double lines = std::ceil(t.rows() * t.row_words / (factors_.piece_words() * size));
    const int piece = factors_.piece_words() * factors_.per_word();
    const double fetching =
        lines * (14 + words / t.row_words * (is_copied_ ? 1 : piece) * (is_padded_ ? 8 : 4));
    const double fragments = t.by_warpgroups ? 0 : (t.worker_rows + t.worker_columns) / 16.0;
    const double rows = 4.0 * t.worker_rows / t.worker_size();
    const double tile_bytes = p.tile_elements() * tile_bytes_ / size;
    // An instruction of the tensor cores takes as long as several others.
    const double products = words * 2 * t.sums() * gpu_.multiplies_per_unit / gpu_.matrix_multiplies_per_unit;
    return {70 + tile_bytes / 8 + fetching + words / t.stage_words() * 15 + words / 8 * fragments +
                products / 2 + rows * 12 + t.sums() * 4.5,
            2 * tile_bytes +
                words * 4 * (t.rows() + (t.worker_rows + t.worker_columns) * t.down * t.across) / size,
            24 + std::max(t.sums() * 9 / 8 + static_cast<int>(4 * fragments), held_registers(t))};
  }

  // Blocks that go down the patch come first, since a warp then reads one stretch of the tile.
  void try_blocks(Patching p) {
    const Filling filled = filling(p);
    std::optional<Patching> best;
    for (const auto& [down, across] : {std::pair{1, 1},
                                       {2, 1},
                                       {3, 1},
                                       {4, 1},
                                       {5, 1},
                                       {7, 1},
                                       {8, 1},
                                       {14, 1},
                                       {1, 2},
                                       {1, 4},
                                       {1, 7},
                                       {1, 8}}) {
      if (p.sides[0].patch % down != 0 || p.sides[1].patch % across != 0) continue;
      p.sides[0].block = down;
      p.sides[1].block = across;
      for (const int lanes : {4, 2}) {
        p.lanes = lanes;
        if (p.teams() >= 1 && estimate_with(filled, p) && (!best || p.cycles < best->cycles)) best = p;
      }
    }
    if (best) found_.push_back(*best);
  }

  // Whether it fits.
  bool estimate_with(const Filling& filled, Patching& p) const {
    constexpr int most_terms = 800;
    constexpr double cycles_to_fetch_an_instruction = 2;
    const TensorTiling& t = p.product;
    int64_t inputs = 1;
    int64_t groups = images_ * ceil_divide(window_.channels, t.columns());
    for (size_t axis = 0; axis < 2; ++axis) {
      const graph::WindowAxis& window = window_.axes[axis].window;
      inputs *= std::min(span_of(window, p.sides[axis].block), window.size * p.sides[axis].block);
      groups *= ceil_divide(results_[axis], p.sides[axis].patch);
    }
    const int weights = window_.reduction ? 0 : window_.taps() * p.lanes;
    const int totals = p.block_pixels() * p.lanes;
    p.prepares_early = filled.registers + weights <= 112;
    const int registers =
        std::max(filled.registers + (p.prepares_early ? weights : 0), 36 + weights + totals);
    const int64_t shared = t.staging_words() * 4 + int64_t{p.tile_elements()} * tile_bytes_ + 256;
    if (registers > gpu_.registers_per_item || shared > gpu_.limits.shared_bytes ||
        totals * window_.taps() > most_terms)
      return false;

    const auto block = static_cast<double>(12 + inputs * (tile_bytes_ == 2 ? 1 + p.lanes : 1) +
                                           totals * (window_.taps() + 3.5) + p.block_pixels() * 4);
    const double once = filled.instructions + static_cast<double>(weights) / p.lanes;
    const double busy_turns = static_cast<double>(p.blocks()) / p.teams();
    const auto stages = static_cast<double>(ceil_divide(depth_, t.stage_words()));
    const double ahead = t.stages_ahead(static_cast<int64_t>(stages));
    const double fetched =
        p.computed_pixels() * (is_copied_ ? 1 : factors_.per_word()) / overlap_ + t.columns();
    p.cycles =
        cycles_to_fetch_an_instruction * (once + block) +
        estimate(gpu_, {.groups = groups,
                        .group_size = t.group_size(),
                        .registers = registers,
                        .instructions = once + block * (busy_turns + p.turns()) / 2,
                        .loaded_bytes = filled.loaded_bytes + weights * 4 +
                                        busy_turns * static_cast<double>(inputs * p.lanes * tile_bytes_),
                        .waits = (p.prepares_early ? 1.5 : 2.5) + std::max(stages - ahead, 0.0) / ahead,
                        .barriers = stages + 1,
                        .group_bytes = fetched * depth_ * 4 +
                                       p.sides[0].patch * p.sides[1].patch * t.columns() * result_bytes_,
                        .memory_bytes = memory_bytes_,
                        .shared_bytes = shared});
    // Where groups follow each other on a unit, many small ones fill each other's waits better than a few
    // large.
    if (t.group_size() > 128 && groups > int64_t{3} * gpu_.units / 2)
      p.cycles += (p.cycles - gpu_.launch_cycles) / 10;
    return true;
  }

  const Gpu& gpu_;
  const NestedWindow& window_;
  Factors factors_;
  int depth_;  // in words
  int64_t images_;
  std::array<int64_t, 2> results_;
  int tile_bytes_;  // of one element, as is the next
  int result_bytes_;
  bool is_copied_;
  bool is_padded_;
  double overlap_;
  double memory_bytes_;
  std::vector<Patching> found_;
};

}  // namespace

std::string to_string(const Patching& p) {
  return format("{}x{} patches in {}x{} blocks of {} lanes; {}", p.sides[0].patch, p.sides[1].patch,
                p.sides[0].block, p.sides[1].block, p.lanes, to_string(p.product));
}

std::vector<Patching> patchings(const Problem& problem, const NestedWindow& window) {
  constexpr size_t most_offers = 24;
  std::vector<Patching> best = best_of_each_kind(PatchSearch(problem, window).all(), [](const Patching& p) {
    return std::tuple{p.product.by_warpgroups, p.product.columns(), p.product.group_size(),
                      std::bit_width(static_cast<unsigned>(p.product.rows() - 1))};
  });
  if (best.size() > most_offers) best.resize(most_offers);
  return best;
}

}  // namespace strop::generate::gpu
