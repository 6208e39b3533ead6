#include "generate/cpu/block_product.hpp"

#include <algorithm>
#include <bit>
#include <ranges>

#include "base/arithmetic.hpp"
#include "generate/cpu/register_tile.hpp"
#include "generate/cpu/shuffles.hpp"

namespace strop::generate::cpu {
namespace {

// Added to the distance that weights are fetched ahead, to cover the latency of memory.
constexpr int64_t prefetch_slack = 2048;

class BlockProduct {
 public:
  BlockProduct(Builder& b, const Target& target, const Blocking& blocking, const RowTiling& tiling,
               const Range& tiles, const Range& panels, const RightPanels& right, const ProductSink& sink,
               const ProductStart& start, const Lookahead& ahead)
      : b_(b),
        target_(target),
        blocking_(blocking),
        tiling_(tiling),
        tiles_(tiles),
        panels_(panels),
        right_(right),
        sink_(sink),
        start_(start),
        ahead_(ahead),
        lanes_(target.vector_bytes / 4),
        width_(blocking.tile.vectors * lanes_) {}

  void multiply(const LeftMatrix& left) {
    for (const DepthLoop& loop : left.depth) depth_ *= loop.extent;
    origin_ = right_.offset;
    if (right_.row_sum_factor != 0) add_up_rows(left);
    if (blocking_.slab_depth == 0) {
      for_tiles(left);
      return;
    }

    std::vector<DepthLoop> loops = merged(left.depth);
    const DepthLoop within{blocking_.slab_depth, loops.back().stride};
    ensure(loops.back().extent % within.extent == 0, "slabs do not divide a product's depth");
    loops.back() = {loops.back().extent / within.extent, within.extent * within.stride};
    const Index first = panels_.begin * width_;
    const Index start = right_.offset + first * depth_;
    const Index columns = min(panels_.end * width_, ceil_divide(right_.columns, lanes_) * lanes_) - first;
    slabs_ = depth_ / within.extent;
    depth_ = within.extent;
    const int64_t most_panels =
        ceil_divide(planned(ceil_divide(right_.columns, width_)), blocking_.column_blocks);
    waiting_ = b_.scratch(left.sum_type(), most_panels * tiling_.most_rows_in_block() * width_);
    b_.loop(slabs_, [&](const Index& slab) {
      slab_ = slab;
      origin_ = start + (slab * columns - first) * depth_;
      Index shift = 0;
      for (Index rest = slab; const DepthLoop& loop : loops | std::views::reverse) {
        shift += rest % loop.extent * loop.stride;
        rest = rest / loop.extent;
      }
      for_tiles({left.buffer,
                 [&](const Index& row) { return left.offset(row) + shift; },
                 {within},
                 left.elements_in_step,
                 left.dot});
    });
  }

 private:
  struct Place {
    Index tile;
    Index row;
    int rows;
    Index column;
    Index columns;
  };

  [[nodiscard]] Index within_block(const Index& row) const { return row - tiling_.rows_of(tiles_).begin; }

  void add_up_rows(const LeftMatrix& left) {
    const Buffer sums = row_sums_.emplace(b_.scratch(DType::i32, tiling_.most_rows_in_block()));
    multiply_block(
        b_, target_, {{blocking_.tile.rows, 1}}, tiling_, tiles_, {0, 1}, left,
        {right_.buffer, right_.ones, 1}, [&](const Index& row, const Index& /*column*/, Value sum) {
          b_.store(sums, within_block(row), b_.multiply(sum, static_cast<double>(right_.row_sum_factor)));
        });
  }

  Value whole_start(const Index& row, const Index& column, int used) {
    return stretched_to(b_, start_(row, column + lane(used), used), lanes_);
  }

  void start_integers(const RegisterTile& totals, const Place& at, const std::vector<int>& widths) {
    for (int v = 0; const int used : widths) {
      const Index column = at.column + v * lanes_;
      Value first = start_ ? whole_start(at.row, column, used) : b_.literal({DType::i32, lanes_}, 0);
      if (right_.first_sums) first = b_.add(first, right_.first_sums(column));
      for (int r = 0; r < at.rows; ++r) {
        b_.assign(totals.total(r, v),
                  row_sums_
                      ? b_.add(first, b_.splat(b_.load(*row_sums_, within_block(at.row + r), 1), lanes_))
                      : first);
      }
      ++v;
    }
  }

  void for_tiles(const LeftMatrix& left) {
    if (blocking_.order == LoopOrder::panels_outermost) {
      for_panels(b_, right_.columns, width_, panels_, [&](const Index& column, const Index& columns) {
        tiling_.for_tiles(b_, tiles_, [&](const Index& tile, const Index& row, int rows) {
          compute(left, {tile, row, rows, column, columns});
        });
      });
    } else {
      tiling_.for_tiles(b_, tiles_, [&](const Index& tile, const Index& row, int rows) {
        for_panels(b_, right_.columns, width_, panels_, [&](const Index& column, const Index& columns) {
          compute(left, {tile, row, rows, column, columns});
        });
      });
    }
  }

  // The same weights are passed over once for each tile of rows. Meanwhile those that follow are fetched, a
  // share in each pass, so that memory is kept evenly busy.
  [[nodiscard]] Stream weight_stream(const Place& at) const {
    const bool by_panel = blocking_.order == LoopOrder::panels_outermost;
    const Index first = by_panel ? at.column / width_ : panels_.begin;
    const Index count = by_panel ? 1 : panels_.end - panels_.begin;
    const Index start = origin_ + (first + count) * width_ * depth_ + prefetch_slack;
    if (!blocking_.fills_blocks) {
      const int64_t tiles = tiling_.usual_tiles_in_block();
      const int64_t pace = ceil_divide(int64_t{width_}, tiles * right_.rounds);
      const Index passes = right_.round * tiles + at.tile - tiles_.begin;
      return {right_.buffer, start + ((passes - 1) * count + at.column / width_ - first) * pace * depth_,
              pace};
    }
    // Only the run knows the passes, and the last few are short. So each row has a share, in fixed point.
    constexpr int64_t unit = 4096;
    const Range own = tiling_.rows_of(tiles_);
    const Index all_rows = max(own.end - own.begin, 1);
    const Index row_share = width_ * unit / all_rows;
    const Index lag = min(all_rows, blocking_.tile.rows);
    const Index done = (at.row - own.begin - lag) * count + (at.column / width_ - first) * at.rows;
    return {right_.buffer, start + done * row_share * depth_ / unit,
            max(ceil_divide(at.rows * row_share, unit), 1)};
  }

  [[nodiscard]] std::vector<Stream> streams(const Place& at) const {
    std::vector<Stream> all;
    if (right_.is_streamed) all.push_back(weight_stream(at));
    if (ahead_.parts.empty()) return all;
    // Each tile has an equal share, in the order of their turns.
    const int64_t tiles = tiling_.usual_tiles_in_block();
    const int64_t panels =
        std::max<int64_t>(planned(ceil_divide(right_.columns, width_)) / blocking_.column_blocks, 1);
    const Index tile = at.tile - tiles_.begin;
    const Index panel = at.column / width_ - panels_.begin;
    const Index turn =
        (ahead_.round * slabs_ + slab_) * tiles * panels +
        (blocking_.order == LoopOrder::panels_outermost ? panel * tiles + tile : tile * panels + panel);
    for (const DenseMemory& part : ahead_.parts) {
      const int64_t share = ceil_divide(part.elements, ahead_.rounds * planned(slabs_) * tiles * panels);
      all.push_back({part.buffer, part.offset + turn * share, ceil_divide(share, planned(depth_))});
    }
    return all;
  }

  void compute(const LeftMatrix& left, const Place& at) {
    const Index panel = origin_ + at.column * depth_;
    const Index pitch = ceil_divide(at.columns, lanes_) * lanes_;
    if (!at.columns.is_constant()) {
      b_.loop(pitch / lanes_, [&](const Index& vector) {
        RegisterTile totals(b_, target_, left, right_, at.row, {at.rows, 1});
        totals.accumulate(panel + vector * lanes_, pitch, {});
        const Index used = at.columns == pitch ? lanes_ : clamp(at.columns - vector * lanes_, 0, lanes_);
        totals.give_first_lanes(used, [&](const Index& r, const Index& within, Value value) {
          sink_(at.row + r, at.column + vector * lanes_ + within, value);
        });
      });
      return;
    }

    const std::vector<int> widths = vector_widths(static_cast<int>(at.columns.value()), lanes_);
    RegisterTile totals(b_, target_, left, right_, at.row, {at.rows, static_cast<int>(widths.size())});
    const Index slot =
        (at.column - panels_.begin * width_) * tiling_.most_rows_in_block() + within_block(at.row) * pitch;
    if (left.dot) start_integers(totals, at, widths);
    for (int r = 0; start_ && !left.dot && r < at.rows; ++r) {
      for (int v = 0; const int used : widths) {
        b_.assign(totals.total(r, v), whole_start(at.row + r, at.column + v * lanes_, used));
        ++v;
      }
    }
    b_.when(kernel::at_most(1, slab_), [&] { totals.resume(waiting_, slot); });
    totals.accumulate(panel, pitch, streams(at));
    b_.when(kernel::at_most(slab_ + 2, slabs_), [&] { totals.suspend(waiting_, slot); });
    b_.when(kernel::at_most(slabs_, slab_ + 1), [&] {
      for (int r = 0; r < at.rows; ++r) {
        for (int v = 0; const int used : widths) {
          sink_(at.row + r, at.column + v * lanes_ + lane(used),
                b_.part(b_.read(totals.total(r, v)), 0, used));
          ++v;
        }
      }
    });
  }

  Builder& b_;
  const Target& target_;
  const Blocking& blocking_;
  const RowTiling& tiling_;
  const Range& tiles_;
  const Range& panels_;
  const RightPanels& right_;
  const ProductSink& sink_;
  const ProductStart& start_;
  const Lookahead& ahead_;
  int lanes_;
  int width_;
  // Of the slab that is being multiplied.
  Index depth_ = 1;
  Index origin_;  // where its panel 0 is, or would be
  Index slab_ = 0;
  Index slabs_ = 1;
  Buffer waiting_;
  std::optional<Buffer> row_sums_;
};

}  // namespace

std::vector<DepthLoop> merged(const std::vector<DepthLoop>& loops) {
  std::vector<DepthLoop> result;
  for (const DepthLoop& loop : loops) {
    if (loop.extent == 1) continue;
    if (!result.empty() && result.back().stride == loop.extent * loop.stride) {
      result.back() = {result.back().extent * loop.extent, loop.stride};
    } else {
      result.push_back(loop);
    }
  }
  if (result.empty()) result.push_back({1, 0});
  return result;
}

std::string to_string(const Blocking& blocking) {
  return format("{}x{} tile, {}x{} blocks, {} outermost{}", blocking.tile.rows, blocking.tile.vectors,
                blocking.row_blocks, blocking.column_blocks,
                blocking.order == LoopOrder::rows_outermost ? "rows" : "panels",
                blocking.slab_depth > 0 ? format(", slabs of {}", blocking.slab_depth) : "");
}

RowTiling::RowTiling(const Index& rows, const Blocking& blocking)
    : rows_(max(rows, 0)),  // the bounds of a product such as (h - 2) × (w - 2) do not show its sign

      height_(blocking.tile.rows),
      tiles_(ceil_divide(rows_, height_)),
      full_tiles_(rows_.is_constant() ? rows_ - tiles_ * (height_ - 1) : rows_ / height_),
      most_tiles_(ceil_divide(planned(tiles_), blocking.row_blocks)),
      blocks_(blocking.fills_blocks ? ceil_divide(tiles_, most_tiles_) : min(tiles_, blocking.row_blocks)) {
  ensure(full_tiles_.bounds().min >= 0 && blocking.row_blocks <= planned(tiles_),
         "a blocking does not fit its rows");
}

Index RowTiling::first_row(const Index& tile) const {
  return rows_.is_constant() ? tile * (height_ - 1) + min(tile, full_tiles_) : min(tile * height_, rows_);
}

void RowTiling::for_tiles(Builder& b, const Range& tiles,
                          const std::function<void(const Index&, const Index&, int)>& body) const {
  b.loop(tiles.begin, min(tiles.end, full_tiles_),
         [&](const Index& tile) { body(tile, tile * height_, height_); });
  if (rows_.is_constant()) {
    b.loop(max(tiles.begin, full_tiles_), min(tiles.end, tiles_),
           [&](const Index& tile) { body(tile, tile * (height_ - 1) + full_tiles_, height_ - 1); });
    return;
  }
  // A remainder that is not known is done by its binary digits.
  const Index rest = rows_ % height_;
  b.when(kernel::at_most(full_tiles_ + 1, tiles.end), [&] {
    for (auto digit = static_cast<int>(std::bit_floor(static_cast<unsigned>(height_) - 1)); digit >= 1;
         digit /= 2) {
      const Index below = rest % (2 * digit);
      b.when(kernel::at_most(digit, below), [&] { body(full_tiles_, max(rows_ - below, 0), digit); });
    }
  });
}

void for_panels(Builder& b, const Index& columns, int width, const Range& panels,
                const std::function<void(const Index&, const Index&)>& body) {
  const Index whole = columns / width;
  const Index rest = columns % width;
  b.loop(panels.begin, min(panels.end, whole), [&](const Index& panel) { body(panel * width, width); });
  b.when(kernel::at_most(1, rest) && kernel::inside(whole - panels.begin, panels.end - panels.begin),
         [&] { body(whole * width, rest); });
}

void multiply_block(Builder& b, const Target& target, const Blocking& blocking, const RowTiling& tiling,
                    const Range& tiles, const Range& panels, const LeftMatrix& left, const RightPanels& right,
                    const ProductSink& sink, const ProductStart& start, const Lookahead& ahead) {
  BlockProduct(b, target, blocking, tiling, tiles, panels, right, sink, start, ahead).multiply(left);
}

}  // namespace strop::generate::cpu
