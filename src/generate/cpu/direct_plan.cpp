#include "generate/cpu/direct_plan.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <string_view>

#include "base/arithmetic.hpp"
#include "generate/channelwise.hpp"
#include "generate/cpu/product_cost.hpp"
#include "generate/cpu/product_form.hpp"
#include "generate/cpu/staging.hpp"
#include "generate/window.hpp"

namespace strop::generate::cpu {
namespace {

constexpr size_t direct_plans_offered = 4;

bool has_narrow_groups(const DirectPlan& plan) {
  return plan.use != DirectLanes::partial && plan.filters <= plan.lanes;
}

// The mean over `results` positions.
double taps_inside(const graph::WindowAxis& axis, int64_t extent, int64_t results) {
  int64_t count = 0;
  for (int64_t tap = 0; tap < axis.size; ++tap) {
    const int64_t start = input_position(axis, 0, tap).bounds().max;
    const int64_t first = std::max<int64_t>(ceil_divide(-start, axis.stride), 0);
    count += std::max<int64_t>(std::min(ceil_divide(extent - start, axis.stride), results) - first, 0);
  }
  return static_cast<double>(count) / static_cast<double>(results);
}

class DirectPricing {
 public:
  explicit DirectPricing(const Problem& problem)
      : target_(problem.target),
        convolution_(std::get<graph::Convolution>(problem.operation)),
        images_(planned(problem.type.shape[0])),
        fewest_images_(least_planned(problem.type.shape[0])),
        taps_(element_count(taps_of(convolution_.window)).value()),
        input_bytes_(static_cast<double>(largest_byte_count(problem.operands[0].type)) /
                     static_cast<double>(images_)) {
    for (const Index& extent : spatial_part(problem.type.shape)) extents_.push_back(planned(extent));
    const Operand& input = problem.operands[0];
    for (size_t axis = 0; axis + 1 < extents_.size(); ++axis)
      rows_ *= taps_inside(convolution_.window[axis], planned(input.type.shape[first_spatial_axis + axis]),
                           extents_[axis]);
    is_gathered_ = graph::innermost_axis(input.type.shape, input.order) != 1;
  }

  // Gives a tile the cheapest division into tasks.
  [[nodiscard]] DirectPlan divided(DirectPlan plan) const {
    const double arithmetic = arithmetic_cycles(plan);
    const int64_t bundles = ceil_divide(convolution_.groups, plan.groups_in_bundle());
    const int64_t lines = extents_.size() > 1 ? extents_.end()[-2] : 1;
    const int64_t tiles = ceil_divide(extents_.back(), int64_t{plan.pixels});
    plan.box.assign(extents_.size(), 1);
    DirectPlan best = plan;
    best.cycles = std::numeric_limits<double>::infinity();
    for (int64_t cuts = 1; cuts < 2 * bundles; cuts *= 2) {
      plan.bundles = ceil_divide(bundles, cuts);
      for (int64_t bands = 1; bands < 2 * lines; bands *= 2) {
        if (extents_.size() > 1) plan.box.end()[-2] = ceil_divide(lines, bands);
        for (int64_t spans = 1; spans < 2 * tiles; spans *= 2) {
          plan.box.back() = ceil_divide(tiles, spans) * plan.pixels;
          plan.cycles = total_cycles(plan, arithmetic, bundles);
          if (plan.cycles < best.cycles) best = plan;
        }
      }
    }
    return best;
  }

 private:
  [[nodiscard]] double tile_cycles(const DirectPlan& plan, int64_t vectors) const {
    if (vectors == 0) return 0;
    constexpr double cycles_to_start_a_row = 1.5;
    const graph::WindowAxis& across = convolution_.window.back();
    const auto taps = static_cast<double>(across.size);

    const auto columns = static_cast<double>(meetings_of(across, plan.pixels).size() * vectors);
    const auto sums = static_cast<double>(plan.pixels * vectors);
    const double shuffles = plan.use == DirectLanes::spread ? columns : 0;
    const double operations = sums * taps * (target_.has_fma ? 1 : 1.5) + shuffles;
    const double loads = (columns + taps * static_cast<double>(vectors)) / target_.loads_per_cycle;
    const double row = std::max(
        {operations / target_.multiplies_per_cycle, 1.15 * loads, 1.15 * taps * target_.multiply_latency});
    const double rotation = plan.use == DirectLanes::rotating ? sums / target_.multiplies_per_cycle : 0;
    const double step = rows_ * (row + 0.05 * loads + cycles_to_start_a_row) + rotation;
    return static_cast<double>(plan.depth()) * step + sums * (plan.use == DirectLanes::partial ? 3 : 1.5) +
           10;
  }

  [[nodiscard]] double tiles_in_image(const DirectPlan& plan) const {
    auto tiles = static_cast<double>(ceil_divide(extents_.back(), int64_t{plan.pixels}));
    for (size_t axis = 0; axis + 1 < extents_.size(); ++axis) tiles *= static_cast<double>(extents_[axis]);
    return tiles;
  }

  [[nodiscard]] double arithmetic_cycles(const DirectPlan& plan) const {
    const auto bundle = [&](int64_t groups) {
      const int64_t vectors = ceil_divide(groups * plan.filters, int64_t{plan.filters_in_vector()});
      const int64_t whole = vectors / plan.vectors;
      return static_cast<double>(whole) * tile_cycles(plan, plan.vectors) +
             tile_cycles(plan, vectors % plan.vectors);
    };
    const int64_t groups = plan.groups_in_bundle();
    const int64_t whole = convolution_.groups / groups;
    return tiles_in_image(plan) *
           (static_cast<double>(whole) * bundle(groups) + bundle(convolution_.groups % groups));
  }

  [[nodiscard]] double total_cycles(const DirectPlan& plan, double arithmetic, int64_t bundles) const {
    const int64_t cuts = ceil_divide(bundles, plan.bundles);
    int64_t tasks = cuts;
    double pixels = 1;
    for (size_t axis = 0; axis < extents_.size(); ++axis) {
      tasks *= ceil_divide(extents_[axis], plan.box[axis]);
      pixels *= static_cast<double>(span_of(convolution_.window[axis], plan.box[axis]));
    }
    const int64_t channels = plan.bundles * plan.groups_in_bundle() * plan.inputs;
    const double box_bytes = 4 * pixels * static_cast<double>(plan.pitch());
    const auto weight_bytes = static_cast<double>(bundles * plan.tiles_in_bundle() * plan.vectors *
                                                  plan.depth() * taps_ * target_.vector_bytes);
    const double own_weights = weight_bytes / static_cast<double>(cuts);

    const auto copies =
        static_cast<double>(is_gathered_ ? channels : ceil_divide(channels, int64_t{plan.lanes}));
    double cycles = arithmetic + static_cast<double>(tasks) * pixels * (cycles_to_copy_a_vector * copies + 1);
    // The input and the result pass through the cache beside the box.
    cycles +=
        traffic_cycles(target_, 2 * box_bytes * static_cast<double>(tasks), 3 * box_bytes + own_weights);
    cycles += traffic_cycles(target_, weight_bytes * (tiles_in_image(plan) - 1), own_weights + box_bytes / 4);
    // The hardware fetches ahead only within a pixel's share of the channels.
    constexpr double lines_to_start = 2;
    if (cuts > 1) {
      const double wasted = lines_to_start * floats_per_line / static_cast<double>(channels);
      cycles += traffic_cycles(target_, 2 * input_bytes_ * std::min(wasted, 1.0), 2 * input_bytes_);
    }
    // Each task fetches the next one's weights, so the first one's are waited for.
    cycles = with_weights_streamed(target_, cycles, weight_bytes) +
             own_weights / target_.memory_bytes_per_cycle / 2;
    return batch_cycles(cycles, tasks, fewest_images_, images_);
  }

  const Target& target_;
  const graph::Convolution& convolution_;
  std::vector<int64_t> extents_;
  int64_t images_;
  int64_t fewest_images_;
  int64_t taps_;
  double input_bytes_;
  double rows_ = 1;  // of the window that are not skipped, on average
  bool is_gathered_ = false;
};

// Without their tiles.
std::vector<DirectPlan> uses_of_lanes(int lanes, int64_t groups, int64_t inputs, int64_t filters) {
  std::vector<DirectPlan> plans;
  if (groups > 1 && (inputs > 1 || filters > 1)) {
    // A vector's inputs come from one load.
    const int64_t sharing = std::min({lanes / filters, (lanes - 1) / inputs + 1, groups});
    const DirectLanes shared = inputs == filters ? DirectLanes::rotating : DirectLanes::spread;
    plans.push_back(sharing > 1 ? DirectPlan{shared, lanes, inputs, filters, sharing}
                                : DirectPlan{DirectLanes::broadcast, lanes, inputs, filters});
  }
  // The lanes past a group's last input must hold zeros, and not the next group's inputs.
  if (filters < lanes && 2 * inputs > lanes && (groups == 1 || inputs % lanes == 0))
    plans.push_back({DirectLanes::partial, lanes, inputs, filters});
  return plans;
}

}  // namespace

int DirectPlan::filters_in_vector() const {
  if (use == DirectLanes::partial) return 1;
  return has_narrow_groups(*this) ? static_cast<int>(groups_in_vector * filters) : lanes;
}

int64_t DirectPlan::groups_in_bundle() const {
  return has_narrow_groups(*this) ? groups_in_vector * vectors : 1;
}

int64_t DirectPlan::tiles_in_bundle() const {
  return ceil_divide(groups_in_bundle() * filters, int64_t{filters_in_tile()});
}

int64_t DirectPlan::depth() const {
  return use == DirectLanes::partial ? ceil_divide(inputs, int64_t{lanes}) : inputs;
}

int64_t DirectPlan::pitch() const {
  const int64_t channels = bundles * groups_in_bundle() * inputs;
  const bool overruns =
      use == DirectLanes::spread || (use == DirectLanes::rotating && filters_in_vector() < lanes);
  return uncrowded_pitch(channels + (overruns ? lanes : 0));
}

std::string to_string(const DirectPlan& plan) {
  constexpr std::array<std::string_view, 4> uses{"broadcast", "spread", "rotating", "partial"};
  return format("{}x{} tile, {} lanes, {} box of {} groups", plan.pixels, plan.vectors,
                uses.at(static_cast<size_t>(plan.use)), join(plan.box, "x"),
                plan.bundles * plan.groups_in_bundle());
}

std::vector<DirectPlan> direct_plans(const Problem& problem) {
  const auto* convolution = problem.as<graph::Convolution>();
  if (convolution == nullptr || !ProductForm::applies(problem) || !problem.operands[1].constant) return {};
  const int64_t groups = convolution->groups;
  const Shape& filters = problem.operands[1].type.shape;
  // Beside the sums: a row of one vector's weights, an input, a shuffle's pattern, and an unfused product.
  const int64_t spare =
      problem.target.vector_registers - convolution->window.back().size - (problem.target.has_fma ? 1 : 2);
  const DirectPricing pricing(problem);

  std::vector<DirectPlan> plans;
  for (DirectPlan plan :
       uses_of_lanes(problem.lanes(), groups, filters[1].value(), filters[0].value() / groups)) {
    const int64_t sums = spare - (plan.groups_in_vector > 1 && problem.lanes() > 4 ? 1 : 0);
    const int64_t most_vectors =
        ceil_divide((has_narrow_groups(plan) ? groups : 1) * plan.filters, int64_t{plan.filters_in_vector()});
    for (plan.vectors = 1; plan.vectors <= std::min<int64_t>(most_vectors, 4); ++plan.vectors) {
      for (const int pixels : {1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16}) {
        plan.pixels = pixels;
        // Longer rows than this gain nothing, and take longer to compile.
        constexpr int64_t most_sums = 21;
        if (int64_t{pixels} * plan.vectors <= std::min(sums, most_sums) &&
            pixels <= planned(problem.type.shape.back()))
          plans.push_back(pricing.divided(plan));
      }
    }
  }
  keep_cheapest(plans, direct_plans_offered);
  return plans;
}

}  // namespace strop::generate::cpu
