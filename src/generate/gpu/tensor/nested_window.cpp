// A convolution on the tensor cores and the channelwise window after it, in one kernel.
//
// A group multiplies the pixels under its patch, and leaves them in a tile of shared memory. Neighbouring
// patches both compute the pixels that they share. The tile begins as all padding, so the window reads it
// without a test.
#include <array>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "base/arithmetic.hpp"
#include "generate/channelwise.hpp"
#include "generate/gpu/depthwise.hpp"
#include "generate/gpu/generators.hpp"
#include "generate/gpu/tensor/patching.hpp"
#include "generate/gpu/tensor/tile_product.hpp"
#include "generate/window.hpp"

namespace strop::generate::gpu {
namespace {

// The outer problem as one group has it: a window with no padding, over an image that is the tile.
Problem over_tile(Problem problem, const NestedWindow& nested, const Patching& patching) {
  graph::Window window;
  for (size_t axis = 2 - nested.rank; axis < 2; ++axis) {
    problem.operands[0].type.shape[first_spatial_axis + window.size()] = patching.sides[axis].reach;
    window.emplace_back(nested.axes[axis].window).padding = 0;
  }
  if (nested.reduction) {
    problem.operation = graph::WindowReduce{*nested.reduction, window};
  } else {
    std::get<graph::Convolution>(problem.operation).window = window;
  }
  return problem;
}

PixelRun run_of(const Problem& problem, const Patching& patching) {
  const size_t last = channelwise_window(problem)->size() - 1;
  PixelRun run =
      pixel_run(problem, patching.block_pixels(), patching.lanes, patching.sides[0].block > 1 ? 0 : last);
  run.is_unrolled = true;
  return run;
}

class PatchKernel {
 public:
  PatchKernel(Builder& b, const Problem& problem, const Callbacks& io, const NestedWindow& window,
              const Patching& patching)
      : b_(b),
        io_(io),
        factors_(*problem.inner),
        window_(window),
        p_(patching),
        t_(patching.product),
        item_(b.items(t_.group_size())),
        over_tile_(over_tile(problem, window, patching)),
        core_(b, over_tile_, io, run_of(over_tile_, patching)) {
    // Neighbouring groups read the same pixels.
    const Shape grid{problem.type.shape[0], ceil_divide(window.axes[0].result, p_.sides[0].patch),
                     ceil_divide(window.axes[1].result, p_.sides[1].patch),
                     ceil_divide(window.channels, t_.columns())};
    const Index task = b.tasks(element_count(grid));
    const Coordinates at = point_at(task, grid);
    image_ = b.named(at[0]);
    for (size_t axis = 0; axis < 2; ++axis) {
      corner_[axis] = b.named(at[1 + axis]) * p_.sides[axis].patch;
      origin_[axis] = input_position(window.axes[axis].window, corner_[axis], 0);
    }
    place_ = {0, b.named(at[3]), 0, [this](const Index& row) { return pixel_of(row).line; },
              kernel::at_most(task + 1, grid[3])};
  }

  void build() {
    const Buffer staging = b_.shared(DType::u32, t_.staging_words(), 1024);
    tile_ = b_.shared(factors_.problem().stored_as, p_.tile_elements());
    // The product's first barrier lies between this and the pixels.
    if (has_padding()) pad_tile();
    std::vector<Store> pixels;
    std::vector<std::vector<Store>> results;  // by turn
    const std::vector<Value> sums = multiply_tile(b_, *io_.inner, factors_, t_, item_, place_, staging, [&] {
      if (!p_.prepares_early) return;
      pixels = prepare_pixels();
      core_.hold_weights(own_channels());
      constexpr int most_prepared = 8;
      if (p_.turns() > 1 && p_.turns() * p_.block_pixels() > most_prepared) return;
      for (int turn = 0; turn < p_.turns(); ++turn) results.push_back(prepare_results(turn));
    });
    if (!p_.prepares_early) pixels = prepare_pixels();
    for (size_t which = 0; which < sums.size(); ++which) pixels[which](sums[which]);
    if (!p_.prepares_early) core_.hold_weights(own_channels());
    b_.barrier();
    for (int64_t turn = 0; const std::vector<Store>& prepared : results) {
      b_.when(has_block(turn), [&] { compute_block(turn, prepared); });
      ++turn;
    }
    b_.loop(std::ssize(results), p_.turns(), [&](const Index& turn) {
      b_.when(has_block(turn), [&] { compute_block(turn, prepare_results(turn)); });
    });
  }

 private:
  using Store = std::function<void(Value)>;
  using Pair = NestedWindow::Position;

  struct Pixel {
    Line line;
    Index offset;  // in the tile
  };

  [[nodiscard]] Index in_tile(const Pair& position) const {
    return (position[0] * p_.sides[1].reach + position[1]) * p_.pitch;
  }

  /// The vector at `column` of the slab, or else the last.
  [[nodiscard]] Index channels_at(const Index& column, int lanes) const {
    return min((place_.panel * t_.columns() + column) / lanes, window_.channels / lanes - 1) * lanes +
           lane(lanes);
  }

  [[nodiscard]] bool has_padding() const {
    const auto is_inside = [&](size_t axis) {
      return always_at_most(0, origin_[axis]) &&
             always_at_most(origin_[axis] + p_.sides[axis].reach, window_.axes[axis].input);
    };
    return !is_inside(0) || !is_inside(1);
  }

  void pad_tile() {
    const auto lanes = static_cast<int>(16 / size_of(tile_.dtype));
    const double fill = window_.reduction ? graph::identity_of(*window_.reduction, DType::f32) : 0;
    const Value padding = b_.cast_quickly(b_.literal({DType::f32, lanes}, fill), tile_.dtype);
    const int vectors = p_.tile_elements() / lanes;
    for (int first = 0; first < vectors; first += t_.group_size())
      b_.store(tile_, min(item_ + first, vectors - 1) * lanes, padding);
  }

  // The product's rows are the patch's pixels that lie inside the image.
  [[nodiscard]] Pixel pixel_of(const Index& row) const {
    const Pair step{row / p_.sides[1].computed, row % p_.sides[1].computed};
    kernel::Condition exists = kernel::at_most(row + 1, p_.computed_pixels());
    Pair nearest;
    Pair own;
    for (size_t axis = 0; axis < 2; ++axis) {
      const Index& extent = window_.axes[axis].input;
      const Index last = p_.sides[axis].reach - 1;
      const Index from_origin = max(-origin_[axis], 0) + step[axis];
      const Index position = origin_[axis] + from_origin;
      exists = exists && kernel::at_most(position + 1, extent) && kernel::at_most(from_origin, last);
      nearest[axis] = min(max(origin_[axis], 0) + step[axis], extent - 1);
      own[axis] = from_origin;
    }
    return {{window_.coordinates(image_, 0, nearest), exists}, in_tile(own)};
  }

  std::vector<Store> prepare_pixels() {
    std::vector<Store> stores;
    for (int which = 0; which < t_.sums() / t_.lanes; ++which) {
      const HeldVector held = held_vector(t_, item_, which);
      const Pixel pixel = pixel_of(held.row);
      Coordinates at = pixel.line.result_at;
      at[1] = channels_at(held.column, t_.lanes);
      stores.emplace_back(
          [this, pixel, held, finish = io_.inner->prepare_epilogue(at, t_.lanes)](Value sums) {
            if (pixel.line.exists.never()) return;
            const Value elements = b_.cast_quickly(finish(sums), tile_.dtype);
            b_.when(pixel.line.exists, [&] { b_.store(tile_, pixel.offset + held.column, elements); });
          });
    }
    return stores;
  }

  [[nodiscard]] Index own_column() const { return item_ % p_.team_size() * p_.lanes; }
  [[nodiscard]] Index own_channels() const { return channels_at(own_column(), p_.lanes); }
  [[nodiscard]] Index own_block(const Index& turn) const {
    return turn * p_.teams() + item_ / p_.team_size();
  }

  [[nodiscard]] kernel::Condition has_block(const Index& turn) const {
    return kernel::at_most(item_ + 1, p_.teams() * p_.team_size()) &&
           kernel::at_most(own_block(turn) + 1, p_.blocks()) &&
           kernel::at_most(place_.panel * t_.columns() + own_column() + 1, window_.channels);
  }

  /// In the patch.
  [[nodiscard]] Pair corner_of_block(const Index& turn) const {
    const Index block = min(own_block(turn), p_.blocks() - 1);
    const int across = p_.sides[1].patch / p_.sides[1].block;
    return {block / across * p_.sides[0].block, block % across * p_.sides[1].block};
  }

  std::vector<Store> prepare_results(const Index& turn) {
    const Pair corner = corner_of_block(turn);
    std::vector<Store> stores;
    for (int pixel = 0; pixel < p_.block_pixels(); ++pixel) {
      Pair position{pixel / p_.sides[1].block, pixel % p_.sides[1].block};
      kernel::Condition exists;
      for (size_t axis = 0; axis < 2; ++axis) {
        const Index& extent = window_.axes[axis].result;
        position[axis] += corner_[axis] + corner[axis];
        exists = exists && kernel::at_most(position[axis] + 1, extent);
        position[axis] = max(min(position[axis], extent - 1), 0);
      }
      const Store store = io_.prepare_result(window_.coordinates(image_, own_channels(), position), p_.lanes);
      stores.emplace_back([this, exists, store](Value total) { b_.when(exists, [&] { store(total); }); });
    }
    return stores;
  }

  void compute_block(const Index& turn, const std::vector<Store>& results) {
    const Pair corner = corner_of_block(turn);
    const Source tile{over_tile_.operands[0], [this](const Coordinates& at, int lanes) {
                        const Index offset =
                            in_tile({window_.rank == 1 ? 0 : at[first_spatial_axis], at.back()});
                        return b_.cast_quickly(b_.load(tile_, offset + own_column(), lanes), DType::f32);
                      }};
    const Coordinates first =
        window_.coordinates(image_, own_channels(), {b_.named(corner[0]), b_.named(corner[1])});
    for (size_t pixel = 0; const Value total : core_.compute(tile, first)) results[pixel++](total);
  }

  Builder& b_;
  const Callbacks& io_;
  Factors factors_;
  const NestedWindow& window_;
  const Patching& p_;
  const TensorTiling& t_;
  Index item_;
  Problem over_tile_;
  RunKernel core_;
  Index image_;
  Pair corner_;  // the patch's first result
  Pair origin_;  // the input, or padding, under that result's first tap
  TilePlace place_;
  Buffer tile_;
};

}  // namespace

std::vector<Candidate> nested_window(const Problem& problem) {
  const std::optional<NestedWindow> window = NestedWindow::of(problem);
  if (!window || !Factors::applies(*problem.inner)) return {};
  std::vector<Candidate> offers;
  for (const Patching& patching : patchings(problem, *window)) {
    const auto build = [window = *window, patching](Builder& b, const Problem& p, const Callbacks& io) {
      PatchKernel(b, p, io, window, patching).build();
    };
    offers.push_back({"nested window", to_string(patching), patching.cycles, build});
  }
  return offers;
}

}  // namespace strop::generate::gpu
