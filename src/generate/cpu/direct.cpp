// Convolutions with groups, or with too few filters to fill a vector.
//
// A task copies the input under a box of results into the scratch, padded and at a pitch that suits the
// cache. A tile is a few neighbouring pixels of one line. As in a depthwise convolution, each input is loaded
// once for each row of the window and serves all the pixels that it lies under.
#include <algorithm>
#include <vector>

#include "base/arithmetic.hpp"
#include "generate/channelwise.hpp"
#include "generate/cpu/direct_plan.hpp"
#include "generate/cpu/generators.hpp"
#include "generate/cpu/shuffles.hpp"
#include "generate/cpu/staging.hpp"
#include "generate/packing.hpp"
#include "generate/window.hpp"

namespace strop::generate::cpu {
namespace {

// One vector's weights for one tap in one step. `first` is the vector's first filter, and `count` how many it
// has. The rows of `matrix` are inputs by taps.
void pack_direct_vector(const DirectPlan& plan, const ConstantMatrix& matrix, int64_t first, int64_t count,
                        int64_t step, int64_t tap, float* out) {
  const int64_t taps = matrix.depth() / plan.inputs;
  if (plan.use == DirectLanes::partial) {
    for (int64_t i = 0; count > 0 && i < std::min<int64_t>(plan.lanes, plan.inputs - step * plan.lanes); ++i)
      out[i] = matrix.at((step * plan.lanes + i) * taps + tap, first);
    return;
  }
  for (int64_t i = 0; i < count; ++i) {
    const int64_t own = i % plan.filters;
    // After the last step, each rotating sum is in its filter's lane.
    out[i] = plan.use == DirectLanes::rotating
                 ? matrix.at(own * taps + tap, first + i - own + (own + step + 1) % plan.filters)
                 : matrix.at(step * taps + tap, first + i);
  }
}

// As [bundle][tile][step][row of the window][vector][tap of the row][lane].
void pack_direct_filters(const DirectPlan& plan, const ConstantMatrix& matrix, int64_t across, float* out) {
  const int64_t in_bundle = plan.groups_in_bundle() * plan.filters;
  const int64_t rows = matrix.depth() / plan.inputs / across;
  const int64_t in_vector = plan.filters_in_vector();
  for (int64_t bundle = 0; bundle < matrix.columns; bundle += in_bundle) {
    const int64_t end = std::min(bundle + in_bundle, matrix.columns);
    for (int64_t tile = bundle; tile < bundle + in_bundle; tile += plan.filters_in_tile()) {
      for (int64_t row = 0; row < plan.depth() * rows; ++row) {
        for (int64_t first = tile; first < tile + plan.filters_in_tile(); first += in_vector) {
          for (int64_t tap = 0; tap < across; ++tap, out += plan.lanes) {
            pack_direct_vector(plan, matrix, first, std::min(in_vector, end - first), row / rows,
                               row % rows * across + tap, out);
          }
        }
      }
    }
  }
}

Shape room_for_box(const DirectPlan& plan, const graph::Window& window) {
  Shape room{1, plan.pitch()};
  for (size_t axis = 0; axis < window.size(); ++axis) room.push_back(reach(window[axis], plan.box[axis]));
  return room;
}

class DirectConvolution {
 public:
  DirectConvolution(Builder& b, const Problem& problem, const Callbacks& io, const DirectPlan& plan)
      : b_(b),
        io_(io),
        plan_(plan),
        shape_(problem.type.shape),
        input_(io.operands[0]),
        window_(std::get<graph::Convolution>(problem.operation).window),
        groups_(std::get<graph::Convolution>(problem.operation).groups),
        bundles_(ceil_divide(groups_, plan.groups_in_bundle())),
        row_weights_(plan.vectors * window_.back().size * plan.lanes),
        rows_(element_count(taps_of(window_)).value() / window_.back().size),
        bundle_weights_(plan.tiles_in_bundle() * plan.depth() * rows_ * row_weights_),
        staged_(b, room_for_box(plan, window_), graph::channels_last(shape_.size()), plan.lanes) {}

  void build() {
    pack_filters();
    Shape grid{shape_[0]};
    for (size_t axis = 0; axis < window_.size(); ++axis)
      grid.push_back(ceil_divide(max(shape_[first_spatial_axis + axis], 0), plan_.box[axis]));
    grid.emplace_back(ceil_divide(bundles_, plan_.bundles));
    const Coordinates task = spread_over_tasks(b_, grid);
    cut_ = task.back();
    corner_ = {task[0], 0};
    Shape tiles;
    for (size_t axis = 0; axis < window_.size(); ++axis) {
      corner_.push_back(task[axis + 1] * plan_.box[axis]);
      const Index rest = shape_[first_spatial_axis + axis] - corner_.back();
      tiles.push_back(grid[axis + 1] * plan_.box[axis] == shape_[first_spatial_axis + axis]
                          ? plan_.box[axis]
                          : clamp(rest, 1, plan_.box[axis]));
    }
    tiles.back() = ceil_divide(tiles.back(), plan_.pixels);
    stage(tiles);

    const auto in_bundle = static_cast<int>(plan_.groups_in_bundle());
    const Range bundles{cut_ * plan_.bundles, (cut_ + 1) * plan_.bundles};
    loop_nest(b_, tiles, [&](Coordinates place) {
      pass_ = flatten(place, tiles);
      place.back() *= plan_.pixels;
      for_pieces(b_, groups_, in_bundle, bundles, [&](const Index& group, int groups) {
        for_pieces(b_, groups * plan_.filters, plan_.filters_in_tile(),
                   [&](const Index& filter, int filters) { tile(place, group, filter, filters); });
      });
    });
  }

 private:
  using Sums = std::vector<std::vector<kernel::Register>>;  // by vector, then pixel

  void pack_filters() {
    const Source& filters = io_.operands[1];
    std::vector<size_t> depth_axes = spatial_axes(window_);
    depth_axes.insert(depth_axes.begin(), 1);
    const ConstantMatrix matrix =
        constant_matrix(filters, Coordinates(shape_.size()), depth_axes, 0, shape_[1].value());
    weights_ = io_.pack(bundles_ * bundle_weights_,
                        [plan = plan_, matrix, across = window_.back().size](std::span<float> packed) {
                          pack_direct_filters(plan, matrix, across, packed.data());
                        });
  }

  [[nodiscard]] int64_t groups_in_task() const { return plan_.bundles * plan_.groups_in_bundle(); }

  void stage(Shape tiles) {
    // No copy writes the lanes past the last channel, which a partial sum takes in.
    if (plan_.use == DirectLanes::partial && plan_.inputs % plan_.lanes != 0) {
      b_.when(kernel::at_most(b_.previous_task(), -1), [&] {
        b_.loop(staged_.strides()[0] / plan_.pitch(), [&](const Index& pixel) {
          b_.store(staged_.buffer(), pixel * plan_.pitch() + (plan_.depth() - 1) * plan_.lanes,
                   b_.literal({DType::f32, plan_.lanes}, 0));
        });
      });
    }
    tiles.back() *= plan_.pixels;
    Shape extents{1, 0};
    for (size_t axis = 0; axis < window_.size(); ++axis) extents.push_back(reach(window_[axis], tiles[axis]));
    origin_ = under_window(window_, corner_, Coordinates(window_.size()));
    origin_[1] = cut_ * groups_in_task() * plan_.inputs;
    for_pieces(b_, groups_, static_cast<int>(groups_in_task()), {cut_, cut_ + 1},
               [&](const Index&, int groups) {
                 extents[1] = groups * plan_.inputs;
                 staged_.fill(input_, origin_, extents);
               });
  }

  // `first` is where the inputs of the vector's first group are staged.
  Value input_for(const Index& first, const Index& step) {
    const Buffer staged = staged_.buffer();
    switch (plan_.use) {
      case DirectLanes::broadcast: return b_.splat(b_.load(staged, first + step, 1), plan_.lanes);
      case DirectLanes::rotating: return b_.load(staged, first, plan_.lanes);
      case DirectLanes::partial: return b_.load(staged, first + step * plan_.lanes, plan_.lanes);
      case DirectLanes::spread: break;
    }
    std::vector<int> picks;
    for (int64_t i = 0; i < plan_.lanes; ++i)
      picks.push_back(
          static_cast<int>(std::min(i / plan_.filters, plan_.groups_in_vector - 1) * plan_.inputs));
    return b_.shuffle(b_.load(staged, first + step, plan_.lanes), picks);
  }

  void rotate(const Sums& sums) {
    const auto width = static_cast<int>(plan_.filters);
    std::vector<int> picks;
    for (int i = 0; i < plan_.lanes; ++i)
      picks.push_back(i < plan_.filters_in_vector() ? i - i % width + (i + 1) % width : i);
    for (const auto& of_vector : sums) {
      for (const kernel::Register sum : of_vector) b_.assign(sum, b_.shuffle(b_.read(sum), picks));
    }
  }

  // Each pass over the task's weights fetches a share of those that follow them.
  void fetch_weights(const Index& row) {
    int64_t passes = plan_.box.back() / plan_.pixels;
    for (size_t axis = 0; axis + 1 < window_.size(); ++axis) passes *= plan_.box[axis];
    const int64_t pace = ceil_divide(row_weights_, passes);
    const int64_t rows = plan_.bundles * bundle_weights_ / row_weights_;
    const Index done = pass_ * rows + row - cut_ * rows;
    for (int64_t ahead = 0; ahead < pace; ahead += floats_per_line) {
      b_.prefetch(weights_, (cut_ + 1) * rows * row_weights_ + done * pace + ahead, kernel::CacheLevel::l2);
    }
  }

  // `place` is counted from the box's corner, and `filter` from the bundle's first, which is of `group`.
  void tile(const Coordinates& place, const Index& group, const Index& filter, int filters) {
    const std::vector<int> widths = vector_widths(filters, plan_.filters_in_vector());
    Sums sums(widths.size());
    for (auto& of_vector : sums) {
      while (std::ssize(of_vector) < plan_.pixels)
        of_vector.push_back(b_.declare(b_.literal({DType::f32, plan_.lanes}, 0)));
    }
    const Index which =
        group / plan_.groups_in_bundle() * plan_.tiles_in_bundle() + filter / plan_.filters_in_tile();
    Coordinates under_first_tap = origin_;
    for (size_t axis = 0; axis < window_.size(); ++axis)
      under_first_tap[first_spatial_axis + axis] += place[axis] * window_[axis].stride;
    b_.loop(plan_.depth(), [&](const Index& step) {
      if (plan_.use == DirectLanes::rotating) rotate(sums);
      for_window_rows(b_, window_, input_.type.shape, under_first_tap, [&](const Coordinates& taps) {
        Coordinates at{0, group * plan_.inputs - origin_[1]};
        for (size_t axis = 0; axis < window_.size(); ++axis)
          at.push_back(place[axis] * window_[axis].stride + taps[axis] * window_[axis].dilation);
        const Index row =
            (which * plan_.depth() + step) * rows_ + flatten(taps, taps_of(window_)) / window_.back().size;
        fetch_weights(row);
        add_row(sums, at, step, row * row_weights_);
      });
    });

    const Index first = group * plan_.filters + filter;
    Coordinates at = corner_;
    for (size_t axis = 0; axis < window_.size(); ++axis) at[first_spatial_axis + axis] += place[axis];
    at[1] = first;
    if (plan_.use == DirectLanes::partial) {
      give_partial_sums(sums, at);
    } else {
      give_vectors(sums, widths, at);
    }
  }

  void add_row(const Sums& sums, Coordinates at, const Index& step, Index weights) {
    const graph::WindowAxis& across = window_.back();
    for (const auto& of_vector : sums) {
      std::vector<Value> row;
      for (int64_t tap = 0; tap < across.size; ++tap, weights += plan_.lanes)
        row.push_back(b_.load(weights_, weights, plan_.lanes));
      for (const auto& [column, meetings] : meetings_of(across, plan_.pixels)) {
        if (kernel::inside(origin_.back() + at.back() + column, input_.type.shape.back()).never()) continue;
        const Value x = input_for(graph::offset_of(at, staged_.strides()) + column * plan_.pitch(), step);
        for (const auto& [pixel, tap] : meetings)
          b_.assign(of_vector[pixel], b_.multiply_add(x, row[tap], b_.read(of_vector[pixel])));
      }
      if (plan_.groups_in_bundle() > 1) at[1] += plan_.groups_in_vector * plan_.inputs;
    }
  }

  // The last tile of a line is computed whole, from padding.
  void give_vectors(const Sums& sums, const std::vector<int>& widths, const Coordinates& first) {
    const Index rest = shape_.back() % plan_.pixels;
    for (int pixel = 0; pixel < plan_.pixels; ++pixel) {
      Coordinates at = first;
      at.back() += pixel;
      const bool is_sure = pixel == 0 || rest == 0 || always_at_most(pixel + 1, rest);
      b_.when(is_sure ? kernel::Condition{} : kernel::at_most(at.back() + 1, shape_.back()), [&] {
        for (size_t v = 0; v < widths.size(); ++v) {
          at[1] = first[1] + static_cast<int>(v) * plan_.filters_in_vector() + lane(widths[v]);
          io_.result(at, b_.part(b_.read(sums[v][static_cast<size_t>(pixel)]), 0, widths[v]));
        }
      });
    }
  }

  // The totals pass through the scratch, where a loop can take as many as lie inside the line.
  void give_partial_sums(const Sums& sums, const Coordinates& first) {
    const int pixels = plan_.pixels;
    const Buffer totals = b_.scratch(DType::f32, std::ssize(sums) * pixels);
    std::vector<Value> parts;
    for (const auto& of_vector : sums) {
      for (const kernel::Register sum : of_vector) parts.push_back(b_.read(sum));
    }
    for (int done = 0; const Value some : sum_lanes_of_each(b_, parts)) {
      b_.store(totals, done, some);
      done += some.type.lanes;
    }
    const Index count = shape_.back() % pixels == 0 ? pixels : clamp(shape_.back() - first.back(), 0, pixels);
    b_.loop(std::ssize(sums), [&](const Index& filter) {
      for_pieces(b_, count, std::min(pixels, plan_.lanes), [&](const Index& pixel, int lanes) {
        Coordinates at = first;
        at[1] += filter;
        at.back() += pixel + lane(lanes);
        io_.result(at, b_.load(totals, filter * pixels + pixel, lanes));
      });
    });
  }

  Builder& b_;
  const Callbacks& io_;
  const DirectPlan& plan_;
  const Shape& shape_;
  const Source& input_;
  const graph::Window& window_;
  int64_t groups_;
  int64_t bundles_;
  int64_t row_weights_;  // the floats that a tile reads for one row of the window in one step
  int64_t rows_;
  int64_t bundle_weights_;
  StagedBox staged_;
  Buffer weights_;
  Index cut_;           // which share of the bundles the task has
  Coordinates corner_;  // the box's first result
  Coordinates origin_;  // the input that is staged first
  Index pass_;          // how many tiles of the box are done
};

}  // namespace

std::vector<Candidate> direct_convolution(const Problem& problem) {
  std::vector<Candidate> offers;
  for (const DirectPlan& plan : direct_plans(problem)) {
    offers.push_back(
        {"direct", to_string(plan), plan.cycles, [plan](Builder& b, const Problem& p, const Callbacks& io) {
           DirectConvolution(b, p, io, plan).build();
         }});
  }
  return offers;
}

}  // namespace strop::generate::cpu
