// Convolutions whose windows lie largely in the padding, as under a wide dilation or on a tiny image.
//
// The results for which a tap meets the image form a box. So each tap is one product, of that box's inputs
// where they lie, which adds to sums in the scratch. A task is a band of lines, or a few whole images, by a
// block of filters.
#include <algorithm>
#include <functional>
#include <limits>
#include <numeric>
#include <vector>

#include "base/arithmetic.hpp"
#include "generate/cpu/generators.hpp"
#include "generate/cpu/product_form.hpp"
#include "generate/cpu/staging.hpp"
#include "generate/packing.hpp"
#include "generate/window.hpp"

namespace strop::generate::cpu {
namespace {

struct ClippedPlan {
  TileShape tile;
  int64_t images = 1;  // of a task
  int64_t lines = 1;
  int64_t filters = 1;  // of a block: whole panels
  int64_t slab = 1;     // the channels of one product
  double cycles = std::numeric_limits<double>::infinity();
};

// Those of `results` for which the tap lies inside an input of `extent`.
Range meeting_the_image(const graph::WindowAxis& axis, const Index& extent, const Index& tap,
                        const Range& results) {
  const Index start = input_position(axis, 0, tap);
  return {max(ceil_divide(-start, axis.stride), results.begin),
          min(ceil_divide(extent - start, axis.stride), results.end)};
}

// As [block][tap][slab][panel].
Buffer pack_by_taps(const Problem& problem, const Callbacks& io, const ClippedPlan& plan) {
  const Shape& shape = problem.operands[1].type.shape;
  std::vector<size_t> depth_axes = spatial_axes(std::get<graph::Convolution>(problem.operation).window);
  depth_axes.push_back(1);
  std::vector<ConstantMatrix> blocks;
  for (Coordinates at(shape.size()); at[0].value() < shape[0].value(); at[0] += plan.filters)
    blocks.push_back(
        constant_matrix(io.operands[1], at, depth_axes, 0, min(shape[0] - at[0], plan.filters).value()));
  const int lanes = problem.lanes();
  return io.pack(
      blocks[0].depth() * round_up(shape[0].value(), lanes), [blocks, plan, lanes](std::span<float> out) {
        for (const ConstantMatrix& block : blocks) {
          ConstantMatrix slab = block;
          for (auto row = block.row_offsets.begin(); row != block.row_offsets.end(); row += plan.slab) {
            slab.row_offsets.assign(row, row + plan.slab);
            pack_panels(slab, plan.tile.vectors * lanes, lanes, out);
            out = out.subspan(static_cast<size_t>(packed_size(slab, lanes)));
          }
        }
      });
}

// `corner_`, `band_` and `room_` have the result's axes, with one channel.
class ClippedConvolution {
 public:
  ClippedConvolution(Builder& b, const Problem& problem, const Callbacks& io, const ClippedPlan& plan)
      : b_(b),
        problem_(problem),
        io_(io),
        plan_(plan),
        window_(std::get<graph::Convolution>(problem.operation).window),
        weights_(pack_by_taps(problem, io, plan)),
        pitch_(uncrowded_pitch(plan.filters)) {}

  void build() {
    const Shape& shape = problem_.type.shape;
    const Index bands = ceil_divide(max(shape[first_spatial_axis], 0), plan_.lines);
    const Coordinates task = spread_over_tasks(
        b_, {ceil_divide(shape[0], plan_.images), bands, ceil_divide(shape[1], plan_.filters)});
    corner_ = {task[0] * plan_.images, 0, task[1] * plan_.lines};
    corner_.resize(shape.size());
    band_ = {min(shape[0] - corner_[0], plan_.images), 1, min(shape[2] - corner_[2], plan_.lines)};
    band_.insert(band_.end(), shape.begin() + std::ssize(band_), shape.end());
    for (const Index& extent : band_) room_.emplace_back(planned(extent));
    sums_ = b_.scratch(DType::f32, element_count(room_).value() * pitch_);
    for_pieces(b_, shape[1], static_cast<int>(plan_.filters), {task[2], task[2] + 1},
               [&](const Index& first_filter, int filters) { compute_block(first_filter, filters); });
  }

 private:
  void compute_block(const Index& first_filter, int filters) {
    for_sums(filters, [&](const Coordinates& pixel, const Index& filter, int used) {
      b_.store(sums_, flatten(pixel, room_) * pitch_ + filter, b_.literal({DType::f32, used}, 0));
    });
    loop_nest(b_, taps_of(window_), [&](const Coordinates& taps) { add_tap(taps, first_filter, filters); });
    for_sums(filters, [&](const Coordinates& pixel, const Index& filter, int used) {
      Coordinates at = corner_;
      for (size_t axis = 0; axis < at.size(); ++axis) at[axis] += pixel[axis];
      at[1] = first_filter + filter + lane(used);
      io_.result(at, b_.load(sums_, flatten(pixel, room_) * pitch_ + filter, used));
    });
  }

  void for_sums(int filters,
                const std::function<void(const Coordinates& pixel, const Index& filter, int used)>& body) {
    loop_nest(b_, band_, [&](const Coordinates& pixel) {
      for_pieces(b_, filters, problem_.lanes(),
                 [&](const Index& filter, int used) { body(pixel, filter, used); });
    });
  }

  // The results of the band for which one tap meets the image.
  struct TapBox {
    Coordinates first;
    Shape extents;

    [[nodiscard]] Coordinates pixel_of(const Index& row) const {
      Coordinates at = unflatten(row, extents);
      for (size_t i = 0; i < at.size(); ++i) at[i] += first[i];
      return at;
    }
  };

  TapBox box_of(const Coordinates& taps) {
    TapBox box{corner_, band_};
    for (const size_t axis : spatial_axes(window_)) {
      const size_t i = axis - first_spatial_axis;
      const Range own = meeting_the_image(window_[i], io_.operands[0].type.shape[axis], taps[i],
                                          {corner_[axis], corner_[axis] + band_[axis]});
      box.first[axis] = own.begin;
      box.extents[axis] = own.end - own.begin;
    }
    for (size_t axis = 0; axis < room_.size(); ++axis)
      box.extents[axis] = b_.named(max(box.extents[axis], 0), {0, room_[axis].value()});
    return box;
  }

  void add_tap(const Coordinates& taps, const Index& first_filter, int filters) {
    const Source& input = io_.operands[0];
    const int lanes = problem_.lanes();
    const int64_t channels = problem_.operands[1].type.shape[1].value();
    const Index depth = element_count(taps_of(window_)) * channels;
    const TapBox box = box_of(taps);
    const Index rows = element_count(box.extents);
    Blocking blocking{plan_.tile, 1, 1, LoopOrder::rows_outermost, true};
    if (rows.is_constant()) blocking.tile.rows = static_cast<int>(evened(planned(rows), plan_.tile.rows));
    const RowTiling tiling(rows, blocking);
    const Range tiles{0, ceil_divide(rows, blocking.tile.rows)};
    const Range panels{0, ceil_divide(int64_t{filters}, int64_t{plan_.tile.vectors} * lanes)};
    const auto add_to_sums = [&](const Index& row, const Index& filter, Value value) {
      const Index at = (flatten(box.pixel_of(row), room_) - flatten(corner_, room_)) * pitch_ + filter;
      store_vector(b_, sums_, at, b_.add(load_vector(b_, sums_, at, value.type.lanes), value));
    };
    b_.loop(channels / plan_.slab, [&](const Index& slab) {
      const auto offset = [&](const Index& row) {
        return input.view->at(under_window(window_, box.pixel_of(row), taps)) +
               slab * plan_.slab * input.view->strides[1];
      };
      const Index before = flatten(taps, taps_of(window_)) * channels + slab * plan_.slab;
      const LeftMatrix left{input.buffer(), offset, {{plan_.slab, input.view->strides[1]}}};
      const RightPanels right{weights_, first_filter * depth + before * round_up(filters, lanes), filters,
                              true};
      multiply_block(b_, problem_.target, blocking, tiling, tiles, panels, left, right, add_to_sums);
    });
  }

  Builder& b_;
  const Problem& problem_;
  const Callbacks& io_;
  const ClippedPlan& plan_;
  const graph::Window& window_;
  Buffer weights_;
  int64_t pitch_;       // of the sums, from one pixel to the next
  Coordinates corner_;  // the task's first result
  Shape band_;
  Shape room_;  // for the largest band
  Buffer sums_;
};

// At the planned sizes, the rows of every product of an image that has any.
std::vector<int64_t> rows_of_products(const Problem& problem, int64_t lines) {
  std::vector<int64_t> products{1};
  for (size_t axis = first_spatial_axis;
       graph::WindowAxis window : std::get<graph::Convolution>(problem.operation).window) {
    window.padding = window.padding.bounds().max;
    const int64_t extent = planned(problem.type.shape[axis]);
    const int64_t step = axis == first_spatial_axis ? lines : extent;
    std::vector<int64_t> finer;
    for (int64_t first = 0; first < extent; first += step) {
      for (int64_t tap = 0; tap < window.size; ++tap) {
        const Range own = meeting_the_image(window, planned(problem.operands[0].type.shape[axis]), tap,
                                            {first, std::min(first + step, extent)});
        const int64_t count = (own.end - own.begin).value();
        for (size_t i = 0; count > 0 && i < products.size(); ++i) finer.push_back(products[i] * count);
      }
    }
    products = std::move(finer);
    ++axis;
  }
  return products;
}

double clipped_cycles(const Problem& problem, const ClippedPlan& plan, ProductSize size,
                      const std::vector<int64_t>& products, double useful_taps) {
  const Target& target = problem.target;
  const Shape& shape = problem.type.shape;
  const int64_t lines = planned(shape[first_spatial_axis]);
  const int64_t blocks = ceil_divide(size.columns, plan.filters);
  const auto channels = static_cast<double>(problem.operands[1].type.shape[1].value());
  const auto pixels = static_cast<double>(plan.images * planned(element_count(spatial_part(shape))));
  const double sums_bytes =
      4 * pixels * static_cast<double>(plan.lines * plan.filters) / static_cast<double>(lines);
  const double tap_bytes = 4 * channels * static_cast<double>(size.columns);
  const double vectors = 4 * static_cast<double>(size.columns) / target.vector_bytes;
  const double slabs = channels / static_cast<double>(plan.slab);

  double cycles = 2 * pixels * vectors;
  for (const int64_t count : products) {
    constexpr double cycles_to_find_a_row = 20;
    const auto rows = static_cast<double>(size.rows = count * plan.images);
    cycles += slabs * multiplying_cycles(target, size, {plan.tile, 1, blocks, LoopOrder::rows_outermost});
    cycles += slabs * rows * (vectors + cycles_to_find_a_row * static_cast<double>(blocks));
    cycles += traffic_cycles(target, 2 * slabs * rows * vectors * target.vector_bytes, 2 * sums_bytes);
    // Nothing fetches the inputs ahead.
    cycles +=
        2 * traffic_cycles(target, 4 * rows * channels * static_cast<double>(blocks), 4 * pixels * channels);
  }
  const double weight_bytes = useful_taps * tap_bytes;
  const int64_t shares = ceil_divide(planned(shape[0]), plan.images);
  cycles +=
      traffic_cycles(target, static_cast<double>(products.size()) * tap_bytes - weight_bytes, weight_bytes);
  // As in the contraction, each task's images wait for the weights anew.
  cycles = with_weights_streamed(target, cycles, weight_bytes);
  const int64_t fewest_shares = std::max<int64_t>(shape[0].bounds().min / plan.images, 1);
  return batch_cycles(cycles, blocks * ceil_divide(lines, plan.lines), fewest_shares, shares);
}

}  // namespace

std::vector<Candidate> clipped_convolution(const Problem& problem) {
  const auto* convolution = problem.as<graph::Convolution>();
  if (convolution == nullptr || !ProductForm::applies(problem) || convolution->groups != 1 ||
      !problem.operands[0].view || !problem.operands[1].constant)
    return {};
  const int64_t lines = planned(problem.type.shape[first_spatial_axis]);
  const std::vector<int64_t> whole = rows_of_products(problem, lines);
  const int64_t taps = element_count(taps_of(convolution->window)).value();
  const int64_t pixels = planned(element_count(spatial_part(problem.type.shape)));
  const int64_t useful = std::reduce(whole.begin(), whole.end());
  if (whole.empty() || 5 * useful > 4 * taps * pixels) return {};

  const int64_t channels = problem.operands[1].type.shape[1].value();
  constexpr int64_t deepest_slab = 256;
  int64_t slab = std::min(channels, deepest_slab);
  while (channels % slab != 0) --slab;
  if (4 * slab < deepest_slab) slab = channels;
  // Enough for the weights to be well used.
  constexpr int64_t pixels_enough = 128;
  const int64_t batch = planned(problem.type.shape[0]);
  const int64_t images = evened(batch, ceil_divide(pixels_enough, pixels));
  const ProductSize size{
      images * std::ranges::max(whole), problem.type.shape[1].value(), slab, false, 1, channels};

  std::vector<ClippedPlan> best;
  for (const TileShape tile : best_tiles(problem.target, size)) best.push_back({tile});
  constexpr int64_t most_bands = 64;
  for (int64_t bands = 1; bands < std::min(2 * lines, most_bands); bands *= 2) {
    const std::vector<int64_t> products = rows_of_products(problem, ceil_divide(lines, bands));
    for (ClippedPlan& cheapest : best) {
      const int64_t panel = int64_t{cheapest.tile.vectors} * problem.lanes();
      for (int64_t blocks = 1; blocks < 2 * ceil_divide(size.columns, panel); blocks *= 2) {
        ClippedPlan plan{cheapest.tile, images, ceil_divide(lines, bands),
                         round_up(ceil_divide(size.columns, blocks), panel), slab};
        plan.cycles = clipped_cycles(problem, plan, size, products, static_cast<double>(whole.size()));
        if (plan.cycles < cheapest.cycles) cheapest = plan;
      }
    }
  }
  constexpr size_t most_offers = 4;
  keep_cheapest(best, most_offers);
  std::vector<Candidate> offers;
  for (const ClippedPlan& plan : best) {
    offers.push_back({"clipped",
                      format("{}x{} tile, {}x{} lines by {} filters", plan.tile.rows, plan.tile.vectors,
                             plan.images, plan.lines, plan.filters),
                      plan.cycles, [plan](Builder& b, const Problem& p, const Callbacks& io) {
                        ClippedConvolution(b, p, io, plan).build();
                      }});
    offers.back().flops = {
        Amount(2 * static_cast<double>(useful * channels) / static_cast<double>(pixels), problem.type.shape)};
  }
  return offers;
}

}  // namespace strop::generate::cpu
