// A convolution and the channelwise window after it, in one kernel, without matrix units.
//
// A group has a patch of the results, in a few vectors of channels. A team multiplies one vector at one of
// the pixels under that patch, and leaves it in a tile of shared memory, over which the depthwise core then
// passes. No operand is used twice from registers, so this pays only where a launch is much of a layer's
// time.
#include <algorithm>
#include <array>
#include <optional>
#include <utility>
#include <vector>

#include "base/arithmetic.hpp"
#include "generate/channelwise.hpp"
#include "generate/gpu/depthwise.hpp"
#include "generate/gpu/generators.hpp"
#include "generate/gpu/product.hpp"
#include "generate/gpu/teams.hpp"
#include "generate/gpu/window_over_product.hpp"
#include "generate/packing.hpp"
#include "generate/window.hpp"

namespace strop::generate::gpu {
namespace {

struct PatchSplit {
  std::array<int, 2> patch{};  // results, down and across
  std::array<int, 2> tile{};   // the pixels of the image that may lie under them
  int vectors = 1;
  int members = 1;
  int batch = 1;
  int window_lanes = most_lanes;
  double cycles = 0;

  [[nodiscard]] TeamShape teams() const { return {members, tile[0] * tile[1] * vectors, false}; }
  [[nodiscard]] int window_items() const { return patch[0] * patch[1] * vectors * most_lanes / window_lanes; }
  [[nodiscard]] int group_size() const { return std::max(teams().size(), window_items()); }
};

Shape grid_of_patches(const Problem& problem, const NestedWindow& window, const PatchSplit& split) {
  return {problem.type.shape[0], ceil_divide(window.axes[0].result, split.patch[0]),
          ceil_divide(window.axes[1].result, split.patch[1]), window.channels / most_lanes / split.vectors};
}

PixelRun single_pixel(const Problem& problem, const NestedWindow& window, const PatchSplit& split) {
  return pixel_run(problem, 1, split.window_lanes, window.rank - 1);
}

// Fills in the batch, the lanes and the estimate. False if it does not fit the device.
bool complete_split(const Problem& problem, const NestedWindow& window, const Product& product,
                    PatchSplit& split) {
  constexpr int addressing = 24;
  constexpr int64_t vector_bytes = most_lanes * sizeof(float);
  const Gpu& gpu = problem.gpu();
  const TeamShape teams = split.teams();
  while (split.window_lanes > 1 && !gpu.wants_vectors && 2 * split.window_items() <= teams.size())
    split.window_lanes /= 2;
  const int size = split.group_size();
  const int64_t steps = planned(product.steps());
  const Combining joining = combining(teams, {DType::f32, most_lanes});
  const int64_t shared_bytes = joining.shared_bytes + teams.teams * vector_bytes;
  if (size > largest_group(gpu) || shared_bytes > gpu.limits.shared_bytes || split.members > steps)
    return false;

  const int depth = product.step_lanes();
  const bool holds_weights = !window.reduction && single_pixel(problem, window, split).is_unrolled;
  const int held = holds_weights ? window.taps() * split.window_lanes : 0;
  const int most_registers =
      std::min({gpu.registers_per_item, gpu.registers_per_unit / static_cast<int>(round_up(size, 128)), 128});
  const int of_step = depth * (1 + most_lanes);
  if (addressing + held + of_step > most_registers) return false;
  const int64_t turns = ceil_divide(steps, split.members);
  split.batch = static_cast<int>(evened(turns, (most_registers - addressing - held) / of_step));

  const int64_t groups = planned(element_count(grid_of_patches(problem, window, split)));
  const int registers = addressing + held + split.batch * of_step;
  const int arithmetic = (product.is_padded() ? 16 : 6) + of_step + most_lanes;
  const int64_t row_bytes = steps * depth * size_of(DType::f32);
  // A unit reaches one cache line in a cycle, and each pixel's row has its own.
  const double of_left = std::max<double>(gpu.l1_bytes_per_cycle / split.vectors, vector_bytes);
  const Work multiplying{
      .groups = groups,
      .group_size = size,
      .registers = registers,
      .instructions =
          static_cast<double>(2 * addressing + turns * arithmetic + int64_t{joining.loads} * most_lanes),
      .loaded_bytes = static_cast<double>(turns) * (of_left + static_cast<double>(depth * vector_bytes)),
      .waits = static_cast<double>(ceil_divide(turns, split.batch)) +
               fetching_waits(2 * addressing + split.batch * arithmetic),
      .barriers = joining.delay() + 1,
      .group_bytes = static_cast<double>(row_bytes) *
                     (split.tile[0] * split.tile[1] / product.overlap() + split.vectors * most_lanes),
      .memory_bytes = static_cast<double>(largest_byte_count(problem.inner->operands[0].type) +
                                          largest_byte_count(problem.type) + row_bytes * window.channels),
      .shared_bytes = shared_bytes};
  const int of_window = addressing + window.taps() * (3 + 2 * split.window_lanes);
  const Work windowing{.groups = groups,
                       .group_size = size,
                       .registers = registers,
                       .instructions = static_cast<double>(of_window),
                       .loaded_bytes = 8.0 * window.taps() * split.window_lanes * split.window_items() / size,
                       .waits = fetching_waits(of_window),
                       .shared_bytes = shared_bytes};
  split.cycles = estimate(gpu, multiplying) + estimate(gpu, windowing) - gpu.launch_cycles;
  return true;
}

std::vector<PatchSplit> patch_splits(const Problem& problem, const NestedWindow& window) {
  constexpr int64_t widest_reach = 256;
  const Product product(*problem.inner);
  std::vector<PatchSplit> all;
  for (const auto& [down, across] :
       {std::pair{1, 1}, {2, 2}, {2, 4}, {4, 4}, {4, 8}, {8, 8}, {4, 16}, {8, 16}, {16, 16}, {1, 64}}) {
    PatchSplit split;
    for (size_t axis = 0; const int most : {down, across}) {
      const NestedWindow::Axis& own = window.axes[axis];
      const int64_t patch = evened(planned(own.result), most);
      split.patch[axis] = static_cast<int>(patch);
      const int64_t tile = std::min(span_of(own.window, patch), planned(own.input));
      if (tile > widest_reach) return all;
      split.tile[axis++] = static_cast<int>(tile);
    }
    for (split.vectors = 1; split.vectors <= 8; split.vectors *= 2) {
      if (window.channels / most_lanes % split.vectors != 0) break;
      for (split.members = 1; split.members <= 8; split.members *= 2) {
        if (PatchSplit whole = split; complete_split(problem, window, product, whole)) all.push_back(whole);
      }
    }
  }
  return all;
}

class PlainPatchKernel {
 public:
  PlainPatchKernel(Builder& b, const Problem& problem, const Callbacks& io, const NestedWindow& window,
                   const PatchSplit& split)
      : b_(b),
        io_(io),
        product_(*problem.inner),
        window_(window),
        s_(split),
        item_(b.items(split.group_size())),
        core_(b, problem, io, single_pixel(problem, window, split)) {
    const Coordinates task = spread_over_tasks(b, grid_of_patches(problem, window, split));
    image_ = b.named(task[0]);
    first_vector_ = b.named(task[3]) * s_.vectors;
    for (size_t axis = 0; axis < 2; ++axis) {
      const NestedWindow::Axis& own = window.axes[axis];
      corner_[axis] = b.named(task[1 + axis]) * s_.patch[axis];
      // It is moved into the image, so that it holds the nearest pixel to any padding.
      origin_[axis] =
          b.named(max(min(input_position(own.window, corner_[axis], 0), own.input - s_.tile[axis]), 0));
    }
  }

  void build() {
    const int per_pixel = s_.vectors * most_lanes / s_.window_lanes;
    const Index column = item_ % per_pixel * s_.window_lanes;
    const Index pixel = item_ / per_pixel;
    const Position own{corner_[0] + pixel / s_.patch[1], corner_[1] + pixel % s_.patch[1]};
    const Coordinates at =
        window_.coordinates(image_, first_vector_ * most_lanes + column + lane(s_.window_lanes),
                            {nearest_within(b_, own[0], window_.axes[0].result),
                             nearest_within(b_, own[1], window_.axes[1].result)});
    // These loads are in flight during the product.
    core_.hold_weights(at[1]);
    const auto store = io_.prepare_result(at, s_.window_lanes);

    const Buffer tile = b_.shared(DType::f32, int64_t{s_.teams().teams} * most_lanes);
    fill(tile);
    b_.barrier();
    const Source source{io_.operands[0], [&](const Coordinates& from, int lanes) {
                          return b_.load(tile, place_of(from) * s_.vectors * most_lanes + column, lanes);
                        }};
    b_.when(kernel::inside(item_, s_.window_items()) && kernel::inside(own[0], window_.axes[0].result) &&
                kernel::inside(own[1], window_.axes[1].result),
            [&] { store(core_.compute(source, at).front()); });
  }

 private:
  using Position = NestedWindow::Position;

  // Among the tile's pixels.
  Index place_of(const Coordinates& at) {
    const auto along = [&](size_t axis, const Index& position) {
      return b_.named(position - origin_[axis], {0, s_.tile[axis] - 1});
    };
    return (window_.rank == 1 ? 0 : along(0, at[first_spatial_axis])) * s_.tile[1] + along(1, at.back());
  }

  void fill(Buffer tile) {
    const Team team(b_, s_.teams(), item_);
    const Index number = b_.named(team.number());
    const Index vector = first_vector_ + number % s_.vectors;
    const Index pixel = number / s_.vectors;
    const Position position{nearest_within(b_, origin_[0] + pixel / s_.tile[1], window_.axes[0].input),
                            nearest_within(b_, origin_[1] + pixel % s_.tile[1], window_.axes[1].input)};
    const Callbacks& inner = *io_.inner;
    const auto finish = inner.prepare_epilogue(
        window_.coordinates(image_, vector * most_lanes + lane(most_lanes), position), most_lanes);

    const ConstantMatrix matrix = product_.constants(0);
    const int width = s_.vectors * most_lanes;
    const Buffer weights = inner.pack(packed_size(matrix, 1), [matrix, width](std::span<float> packed) {
      pack_panels(matrix, width, 1, packed);
    });
    const Index own_weights = (first_vector_ * matrix.depth() + number % s_.vectors) * most_lanes;
    const int depth = product_.step_lanes();
    const Value total = team.fold_in_turns(
        summing, {DType::f32, most_lanes}, product_.steps(), s_.batch, [&](const Index& step) {
          const Value left = product_.left_at(b_, inner, 0, window_.coordinates(image_, 0, position), step);
          Value sum;
          for (int part = 0; part < depth; ++part) {
            const Value factor = b_.shuffle(left, std::vector<int>(most_lanes, part));
            const Value right = b_.load(weights, own_weights + (step * depth + part) * width, most_lanes);
            sum = part == 0 ? b_.multiply(factor, right) : b_.multiply_add(factor, right, sum);
          }
          return sum;
        });
    b_.when(team.is_first_member(), [&] { b_.store(tile, number * most_lanes, finish(total)); });
  }

  Builder& b_;
  const Callbacks& io_;
  Product product_;
  const NestedWindow& window_;
  const PatchSplit& s_;
  Index item_;
  RunKernel core_;
  Index image_;
  Index first_vector_;
  Position corner_;  // the patch's first result
  Position origin_;  // the tile's first pixel
};

}  // namespace

std::vector<Candidate> nested_patch(const Problem& problem) {
  constexpr int64_t most_taps = 64;
  const Gpu& gpu = problem.gpu();
  const graph::Window* plain = channelwise_window(problem);
  if (gpu.api == Api::cuda || !gpu.has_fast_shared || plain == nullptr ||
      planned(element_count(taps_of(*plain))) > most_taps)
    return {};
  const std::optional<NestedWindow> window = NestedWindow::of(problem);
  if (!window) return {};
  const auto kind_of = [](const PatchSplit& split) { return std::pair(split.vectors, split.members); };
  std::vector<Candidate> offers;
  for (const PatchSplit& split : best_of_each_kind(patch_splits(problem, *window), kind_of)) {
    const auto build = [window = *window, split](Builder& b, const Problem& p, const Callbacks& io) {
      PlainPatchKernel(b, p, io, window, split).build();
    };
    offers.push_back({"nested patch",
                      format("{}x{} pixels of {} vectors, teams of {}", split.patch[0], split.patch[1],
                             split.vectors, split.members),
                      split.cycles, build});
  }
  return offers;
}

}  // namespace strop::generate::gpu
