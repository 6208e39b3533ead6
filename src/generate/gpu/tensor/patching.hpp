#pragma once

#include <array>
#include <string>
#include <vector>

#include "generate/gpu/tensor/tensor_tiling.hpp"
#include "generate/gpu/window_over_product.hpp"

namespace strop::generate::gpu {

/// How a nested window is divided. A group has one *patch* of an image's results, in one *slab* of channels:
/// the columns of the product's tile. An item computes a *block* of the patch at a time, which is one pixel
/// wide or high.
struct Patching {
  struct Side {
    int patch = 1;
    int block = 1;     ///< divides the patch
    int reach = 1;     ///< the inputs under a patch, padding included
    int computed = 1;  ///< the most of those that lie inside the image
  };

  std::array<Side, 2> sides;
  TensorTiling product;
  int lanes = 4;  ///< the channels of a block
  int pitch = 0;  ///< the elements from one pixel of the tile to the next
  /// Whether the window's weights and both epilogues' operands are loaded before the products.
  bool prepares_early = false;
  double cycles = 0;

  [[nodiscard]] int computed_pixels() const { return sides[0].computed * sides[1].computed; }
  [[nodiscard]] int tile_elements() const { return sides[0].reach * sides[1].reach * pitch; }
  [[nodiscard]] int block_pixels() const { return sides[0].block * sides[1].block; }
  [[nodiscard]] int blocks() const { return sides[0].patch * sides[1].patch / block_pixels(); }
  /// The items of a *team* have the same block, and the whole slab between them.
  [[nodiscard]] int team_size() const { return product.columns() / lanes; }
  [[nodiscard]] int teams() const { return product.group_size() / team_size(); }
  [[nodiscard]] int turns() const { return (blocks() + teams() - 1) / teams(); }
};

std::string to_string(const Patching& patching);

/// The best of each kind that fits the target, fastest first.
std::vector<Patching> patchings(const Problem& problem, const NestedWindow& window);

}  // namespace strop::generate::gpu
