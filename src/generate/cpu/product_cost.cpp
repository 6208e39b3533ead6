#include "generate/cpu/product_cost.hpp"

#include <algorithm>
#include <map>
#include <numeric>

#include "base/arithmetic.hpp"

namespace strop::generate::cpu {
namespace {

constexpr int most_tile_rows = 14;
constexpr int most_tile_vectors = 8;
constexpr size_t tiles_worth_pricing = 16;
// Rows that are not evenly spaced each need an address register.
constexpr int tallest_uneven_tile = 8;
// How much of a transfer's time is not hidden behind arithmetic.
constexpr double exposed = 0.25;

double real(int64_t number) { return static_cast<double>(number); }

// The part of a working set that is not found in a cache. Misses begin at half its size, as sets fill
// unevenly.
double missed(double working_set, int64_t cache_bytes) {
  return std::clamp(working_set / real(cache_bytes) - 0.5, 0.0, 1.0);
}

bool is_evenly_spaced(const ProductSize& size, int rows) {
  return size.run >= size.rows || size.run % rows == 0;
}

bool fits(const Target& target, const ProductSize& size, TileShape tile) {
  const bool is_least_height = evened(size.rows, tile.rows) == tile.rows;
  return fits_registers(target, tile, size.is_depth_contiguous, size.dot) &&
         int64_t{tile.vectors - 1} * target.vector_bytes < 4 * size.columns &&
         (size.rows_are_known ? is_least_height : tile.rows <= size.rows) &&
         (tile.rows <= tallest_uneven_tile || is_evenly_spaced(size, tile.rows));
}

// Powers of two, and one block for each item.
std::vector<int64_t> block_counts(int64_t items) {
  constexpr int64_t most_single_items = 32;
  std::vector<int64_t> counts;
  for (int64_t count = 1; count <= items; count *= 2) counts.push_back(count);
  if (items <= most_single_items && counts.back() != items) counts.push_back(items);
  return counts;
}

double tile_cycles(const Target& target, const ProductSize& size, int64_t rows, int64_t vectors) {
  if (rows == 0 || vectors == 0) return 0;
  double step = step_cycles(target, {static_cast<int>(rows), static_cast<int>(vectors)},
                            size.is_depth_contiguous, size.dot);

  // Rows a multiple of the page apart compete for the ways of one set of the first cache.
  if (rows * std::gcd(size.row_stride, floats_per_page) > free_ways * floats_per_page) step *= 1.2;

  const double addresses = is_evenly_spaced(size, static_cast<int>(rows)) ? 0 : 2 * real(rows);
  constexpr double cycles_to_start = 10;
  return real(size.depth) * step + real(rows * vectors) + addresses + cycles_to_start;
}

double arithmetic_cycles(const Target& target, const ProductSize& size, TileShape tile) {
  const int64_t height = tile.rows;
  const int64_t tiles = ceil_divide(size.rows, height);
  const int64_t short_tiles = size.rows_are_known ? tiles * height - size.rows : 0;
  const int64_t all_vectors = ceil_divide(4 * size.columns, int64_t{target.vector_bytes});
  const int64_t whole_panels = all_vectors / tile.vectors;
  const auto row_of_tiles = [&](int64_t rows) {
    return real(whole_panels) * tile_cycles(target, size, rows, tile.vectors) +
           tile_cycles(target, size, rows, all_vectors % tile.vectors);
  };
  double cycles = real(tiles - short_tiles) * row_of_tiles(height);
  if (short_tiles > 0) cycles += real(short_tiles) * row_of_tiles(height - 1);
  if (const int64_t rest = size.rows % height; !size.rows_are_known && rest > 0) {
    // What remains is done by its binary digits.
    cycles -= row_of_tiles(height);
    for (int64_t digit = 1; digit <= rest; digit *= 2) cycles += row_of_tiles(rest & digit);
  }
  return cycles;
}

// 0 for the whole depth, and the deepest slab under each of a few limits.
std::vector<int64_t> slab_depths(const ProductSize& size) {
  std::vector<int64_t> depths{0};
  for (const int64_t limit : {400, 1200}) {
    int64_t depth = std::min(limit, size.divisible_depth);
    while (depth > 0 && size.divisible_depth % depth != 0) --depth;
    if (3 * depth > limit && depth < size.depth && depth != depths.back()) depths.push_back(depth);
  }
  return depths;
}

// Of reading again what lies in a working set for each cache.
double rereading_cycles(const Target& target, double bytes, double l1_set, double l2_set) {
  const double beyond_l2 = missed(l2_set, target.l2_bytes);
  const double beyond_l1 = std::max(missed(l1_set, target.l1_bytes), beyond_l2);
  return exposed * bytes *
         ((beyond_l1 - beyond_l2) / target.l2_bytes_per_cycle + beyond_l2 / target.l3_bytes_per_cycle);
}

}  // namespace

std::vector<TileShape> best_tiles(const Target& target, const ProductSize& size) {
  std::vector<std::pair<double, TileShape>> priced;
  for (int rows = 1; rows <= most_tile_rows; ++rows) {
    for (int vectors = 1; vectors <= most_tile_vectors; ++vectors) {
      const TileShape tile{rows, vectors};
      if (fits(target, size, tile)) priced.emplace_back(arithmetic_cycles(target, size, tile), tile);
    }
  }
  std::ranges::stable_sort(priced, {}, &std::pair<double, TileShape>::first);
  std::vector<TileShape> tiles;
  for (size_t i = 0; i < std::min(priced.size(), tiles_worth_pricing); ++i) tiles.push_back(priced[i].second);
  return tiles;
}

std::vector<Blocking> blockings(const Target& target, const ProductSize& size) {
  std::vector<Blocking> all;
  const std::vector<int64_t> depths = slab_depths(size);
  for (const TileShape tile : best_tiles(target, size)) {
    const int64_t panels = ceil_divide(size.columns, int64_t{tile.vectors} * target.vector_bytes / 4);
    for (int64_t row_blocks : block_counts(ceil_divide(size.rows, int64_t{tile.rows}))) {
      for (int64_t column_blocks : block_counts(panels)) {
        for (LoopOrder order : {LoopOrder::panels_outermost, LoopOrder::rows_outermost}) {
          for (const int64_t depth : depths)
            all.push_back({tile, row_blocks, column_blocks, order, false, depth});
        }
      }
    }
  }
  return all;
}

double multiplying_cycles(const Target& target, const ProductSize& size, const Blocking& blocking) {
  const auto [height, vectors] = blocking.tile;
  ProductSize slab = size;
  if (blocking.slab_depth > 0) slab.depth = blocking.slab_depth;
  const double slabs = real(size.depth) / real(slab.depth);
  const double tiles = real(ceil_divide(size.rows, int64_t{height}));
  const double panels = real(ceil_divide(4 * size.columns, int64_t{vectors} * target.vector_bytes));
  const double panel = real(slab.depth * vectors * target.vector_bytes);
  const double left_tile = 4 * real(slab.depth * height);
  const double tiles_in_block = tiles / real(blocking.row_blocks);
  const double panels_in_block = panels / real(blocking.column_blocks);
  const double left_block = tiles_in_block * left_tile * std::min(slabs / size.overlap, 1.0);

  // The second cache also holds the weights that are being fetched.
  const bool by_panel = blocking.order == LoopOrder::panels_outermost;
  const double weights = by_panel ? panel : panels_in_block * panel;
  const double left = by_panel ? left_block : left_tile;
  const double left_again = tiles * left_tile * (panels - real(blocking.column_blocks));
  const double right_again = panels * panel * (tiles - real(blocking.row_blocks));
  const double cycles = arithmetic_cycles(target, slab, blocking.tile) +
                        rereading_cycles(target, left_again, left + panel, left + 2 * panel) +
                        rereading_cycles(target, right_again, left_tile + weights, left_tile + 2 * weights);

  const double sums = 4 * real(size.rows * size.columns);
  const double slab_set =
      sums / real(blocking.row_blocks * blocking.column_blocks) + left_block + 2 * panels_in_block * panel;
  const double row_sums =
      size.adds_up_rows ? real(blocking.column_blocks) * tiles * tile_cycles(target, size, height, 1) : 0;
  return slabs * cycles + row_sums +
         (slabs - 1) * (sums / target.vector_bytes + traffic_cycles(target, 2 * sums, slab_set));
}

double traffic_cycles(const Target& target, double bytes, double working_set) {
  return rereading_cycles(target, bytes, working_set, working_set);
}

double handing_over_cycles(const Target& target, double bytes) {
  // The neighbours' other operands and their weights share the cache. Lines are read before they are written.
  const double beyond_l2 = missed(2 * bytes, target.l2_bytes);
  return bytes * (2 / target.l2_bytes_per_cycle + 1.5 * beyond_l2 / target.l3_bytes_per_cycle);
}

double with_weights_streamed(const Target& target, double cycles, double bytes) {
  const double streaming = bytes / target.memory_bytes_per_cycle;
  return std::max(cycles, streaming) + exposed * std::min(cycles, streaming);
}

std::vector<Priced> cheapest_of_each_kind(const std::vector<Blocking>& blockings,
                                          const std::function<double(const Blocking&)>& price, size_t count) {
  std::map<std::tuple<int, int, LoopOrder, bool, bool, bool>, Priced> cheapest;
  for (const Blocking& blocking : blockings) {
    const Priced priced{blocking, price(blocking)};
    auto [kind, is_new] =
        cheapest.try_emplace({blocking.tile.rows, blocking.tile.vectors, blocking.order,
                              blocking.row_blocks > 1, blocking.column_blocks > 1, blocking.slab_depth > 0},
                             priced);
    if (priced.cycles < kind->second.cycles) kind->second = priced;
  }
  std::vector<Priced> ranked;
  ranked.reserve(cheapest.size());
  for (const auto& [kind, priced] : cheapest) ranked.push_back(priced);
  keep_cheapest(ranked, count);
  return ranked;
}

}  // namespace strop::generate::cpu
