#pragma once

#include <functional>
#include <string>
#include <vector>

#include "generate/cpu/lookahead.hpp"
#include "generate/cpu/loops.hpp"
#include "generate/cpu/tile_steps.hpp"

// The core of the contraction: one block of a matrix product, from a strided view and packed panels, into a
// callback. Convolution, matrix multiplication and Winograd all nest it.
namespace strop::generate::cpu {

inline constexpr int64_t floats_per_page = 1024;

enum class LoopOrder : uint8_t {
  panels_outermost,  ///< one panel of the right operand serves every row of the block
  rows_outermost,    ///< one tile's rows of the left operand meet every panel of the block
};

/// How a product is cut up. A panel is the columns of one tile, and a task is one block.
struct Blocking {
  TileShape tile;
  int64_t row_blocks = 1;
  int64_t column_blocks = 1;
  LoopOrder order = LoopOrder::panels_outermost;
  /// With fewer rows than planned, there are fewer blocks rather than smaller ones, since each block makes a
  /// pass over the weights.
  bool fills_blocks = false;
  /// If not 0, the depth is cut into slabs of so many steps, and a block takes one slab after another with
  /// its sums in the scratch. It divides the innermost of the `merged` depth loops.
  int64_t slab_depth = 0;
};

std::string to_string(const Blocking& blocking);

/// The rows of a product as tiles, and the tiles as blocks. Where the rows do not divide, the last few tiles
/// are one row short, so that none is too small to keep the multipliers busy.
class RowTiling {
 public:
  RowTiling(const Index& rows, const Blocking& blocking);

  [[nodiscard]] const Index& blocks() const { return blocks_; }
  [[nodiscard]] Range tiles_of(const Index& block) const { return share(tiles_, blocks_, block); }
  [[nodiscard]] Range rows_of(const Range& tiles) const {
    return {first_row(tiles.begin), first_row(tiles.end)};
  }
  [[nodiscard]] int64_t most_rows_in_block() const { return std::min(most_tiles_ * height_, planned(rows_)); }
  [[nodiscard]] int64_t usual_tiles_in_block() const { return planned(tiles_) / planned(blocks_); }

  void for_tiles(Builder& b, const Range& tiles,
                 const std::function<void(const Index& tile, const Index& row, int rows)>& body) const;

 private:
  [[nodiscard]] Index first_row(const Index& tile) const;

  Index rows_;
  int height_;
  Index tiles_;
  Index full_tiles_;
  int64_t most_tiles_;
  Index blocks_;
};

struct DepthLoop {
  Index extent;
  Index stride;
};

/// Loops that continue one another in memory become one, as the taps and channels of a row of a window do.
std::vector<DepthLoop> merged(const std::vector<DepthLoop>& loops);

/// Its elements are read one at a time and broadcast, so any strides will do.
struct LeftMatrix {
  Buffer buffer;
  std::function<Index(const Index& row)> offset;
  /// The sum runs over these, the last fastest.
  std::vector<DepthLoop> depth;
  int elements_in_step = 1;  ///< see paired_steps.hpp; or with `dot`, those of a word
  StepDot dot;

  [[nodiscard]] DType sum_type() const { return dot ? DType::i32 : DType::f32; }
};

/// As `pack_panels` lays it out, with the vector as granule. With slabs, each block of columns has the panels
/// of one slab after those of another.
struct RightPanels {
  Buffer buffer;
  Index offset;  ///< where panel 0 is, or would be
  Index columns;
  /// Weights lie in the order of their use, so those that follow are fetched during the multiplications.
  bool is_streamed = false;
  /// Where several calls in turn use the same panels, they share that fetching. This one is `round`.
  int64_t rounds = 1;
  Index round = 0;
  int64_t packed_floats = 0;  ///< all of `buffer`, where it holds a product's weights

  // For words of bytes. See integer_weights.cpp.
  /// What the sums of a whole vector of columns start from.
  std::function<Value(const Index& column)> first_sums;
  /// They also start from this many times their row's product with the one-column panel at `ones`.
  int64_t row_sum_factor = 0;
  Index ones;
};

/// Calls `body` with the first column and the number of columns of each of `panels`. Only that of the last
/// can be other than `width`, or unknown.
void for_panels(Builder& b, const Index& columns, int width, const Range& panels,
                const std::function<void(const Index& first, const Index& count)>& body);

using ProductSink = std::function<void(const Index& row, const Index& column, Value value)>;

/// What a vector of sums starts from. The columns must then be known. Integers start alike in every row.
using ProductStart = std::function<Value(const Index& row, const Index& column, int lanes)>;

void multiply_block(Builder& b, const Target& target, const Blocking& blocking, const RowTiling& tiling,
                    const Range& tiles, const Range& panels, const LeftMatrix& left, const RightPanels& right,
                    const ProductSink& sink, const ProductStart& start = {}, const Lookahead& ahead = {});

}  // namespace strop::generate::cpu
