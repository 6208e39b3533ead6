// The tilings that are offered for nested lines, and what each costs by the caches that its data stays in.
#include <algorithm>
#include <string>

#include "base/arithmetic.hpp"
#include "generate/channelwise.hpp"
#include "generate/cpu/generators.hpp"
#include "generate/cpu/nested_lines.hpp"
#include "generate/cpu/paired_steps.hpp"
#include "generate/cpu/product_form.hpp"
#include "generate/window.hpp"

namespace strop::generate::cpu {
namespace {

constexpr size_t line_tilings_offered = 8;
constexpr size_t expansion_tiles_priced = 6;

double as_planned(const Index& size) { return static_cast<double>(planned(size)); }

// The product that one line of a convolution is.
ProductSize line_of(const Problem& convolution) {
  ProductSize size = ProductForm(convolution).size();
  const Index& width = convolution.type.shape.back();
  size.rows = size.run = planned(width);
  size.rows_are_known = width.is_constant();
  return size;
}

double weight_bytes(const ProductSize& size) { return 4 * as_planned(size.depth) * as_planned(size.columns); }

class LinePricing {
 public:
  explicit LinePricing(const LineStages<Problem>& stages)
      : stages_(stages),
        target_(stages.window->target),
        down_(channelwise_window(*stages.window)->front()),
        input_(stages.window->operands[0].type.shape),
        output_(stages.window->type.shape),
        output_line_(4 * as_planned(output_[1]) * as_planned(output_[3])) {
    if (stages.expansion != nullptr) {
      expansion_ = line_of(*stages.expansion);
      left_bytes_ = ProductForm(*stages.expansion).left_bytes() / as_planned(output_[0]);
      is_staged_ = ProductForm(*stages.expansion).access() != LeftAccess::in_place;
      weights_ += weight_bytes(expansion_);
    }
    if (stages.projection != nullptr) {
      projection_ = line_of(*stages.projection);
      const std::optional<ProductSize> pairs = in_pairs(target_, projection_);
      projection_ = pairs.value_or(projection_);
      projects_in_pairs_ = pairs.has_value();
      weights_ += weight_bytes(projection_);
    }
  }

  [[nodiscard]] std::vector<LineTiling> tilings() const {
    LineTiling tiling{.projects_in_pairs = projects_in_pairs_};
    std::vector<WindowTile> windows = window_tiles(*stages_.window);
    std::erase_if(windows, [](WindowTile tile) { return tile.vectors > 1; });
    tiling.window =
        std::ranges::min(windows, {}, [&](WindowTile tile) { return window_cycles(*stages_.window, tile); });
    if (stages_.projection != nullptr) {
      tiling.projection = std::ranges::min(best_tiles(target_, projection_), {},
                                           [&](TileShape tile) { return projecting_cycles(tile); });
    }
    std::vector<TileShape> tiles{{1, 1}};
    if (stages_.expansion != nullptr) tiles = best_tiles(target_, expansion_);
    tiles.resize(std::min(tiles.size(), expansion_tiles_priced));

    std::vector<LineTiling> all;
    const int64_t lines = planned(output_[2]);
    for (const TileShape tile : tiles) {
      tiling.expansion = tile;
      tiling.cuts = 1;
      for (tiling.band_lines = 1; tiling.band_lines < lines; ++tiling.band_lines) {
        const bool is_even = tiling.band_lines == evened(lines, tiling.band_lines);
        if (is_even && tiling.band_lines <= most_band_lines) all.push_back(tiling);
      }
      const int64_t most_cuts = stages_.projection != nullptr ? 1 : slices(tiling);
      for (; tiling.cuts < most_cuts; tiling.cuts *= 2) all.push_back(tiling);
      tiling.cuts = most_cuts;
      all.push_back(tiling);
    }
    return all;
  }

  [[nodiscard]] double cycles(const LineTiling& tiling) const {
    const int64_t bands = ceil_divide(planned(output_[2]), tiling.band_lines);
    const double images = as_planned(output_[0]);
    const double band_bytes = output_line_ * as_planned(tiling.band_lines) / as_planned(tiling.cuts);
    double total = window_cycles(*stages_.window, tiling.window) / images;
    double task_bytes = weights_ / as_planned(tiling.cuts) + band_bytes;
    total += stages_.expansion != nullptr ? expanding_cycles(tiling, bands, task_bytes)
                                          : window_reading_cycles(*stages_.window) / images;
    if (stages_.total != nullptr) {
      constexpr double cycles_to_end_a_line = 10;
      total += as_planned(output_[2]) * output_line_ / target_.vector_bytes *
               (1 + cycles_to_end_a_line / as_planned(output_[3]));
    }
    if (stages_.projection != nullptr) {
      total += as_planned(output_[2]) * projecting_cycles(tiling.projection);
      const double all_lines = weight_bytes(projection_) * (as_planned(output_[2]) - as_planned(bands));
      total += traffic_cycles(target_, all_lines, weight_bytes(projection_) + output_line_);
    }
    // A slice at a time, the band is written in short pieces.
    if (stages_.expansion != nullptr || tiling.cuts > 1)
      total += traffic_cycles(target_, 2 * output_line_ * as_planned(output_[2]),
                              band_bytes * as_planned(tiling.cuts));
    total += traffic_cycles(target_, weights_ * as_planned(bands - 1), task_bytes);

    // The first band waits for the weights, and does so on each thread.
    const double first_band = total / as_planned(bands);
    total += (bands > 1 ? 1.5 : 1) * (with_weights_streamed(target_, first_band, weights_) - first_band);
    return batch_cycles(total, bands * tiling.cuts, least_planned(output_[0]), planned(output_[0]));
  }

 private:
  static constexpr int64_t most_band_lines = 16;

  [[nodiscard]] int64_t slices(const LineTiling& tiling) const {
    return ceil_divide(planned(output_[1]), int64_t{tiling.expansion.vectors} * stages_.window->lanes());
  }

  [[nodiscard]] double projecting_cycles(TileShape tile) const {
    return multiplying_cycles(target_, projection_, {.tile = tile, .order = LoopOrder::rows_outermost});
  }

  // Adds what the expansion keeps in the cache to `task_bytes`.
  double expanding_cycles(const LineTiling& tiling, int64_t bands, double& task_bytes) const {
    const double lines = as_planned(input_[2]);
    const double count = as_planned(slices(tiling));
    const double span = as_planned(reach(down_, 1));
    const double shared_lines = std::max(span - as_planned(down_.stride), 0.0);
    const double line_bytes = 4 * as_planned(input_[1]) * as_planned(input_[3]);
    const double panel = weight_bytes(expansion_) / count;
    task_bytes += left_bytes_ / as_planned(bands) + span * line_bytes / (bands > 1 ? 1 : count);

    // A band that a thread starts with, or steals, expands its first lines again.
    constexpr int64_t usual_restarts = 2;
    const double again = as_planned(std::min(bands - 1, usual_restarts)) * shared_lines;
    double total =
        (lines + again) * multiplying_cycles(target_, expansion_, {tiling.expansion, 1, slices(tiling)});
    const double slice_bytes = span * line_bytes / count + panel + left_bytes_ / lines;
    total += traffic_cycles(target_, lines * (3 * line_bytes + weight_bytes(expansion_)), slice_bytes);
    total += traffic_cycles(target_, (count - 1) * left_bytes_ + as_planned(bands) * span * line_bytes,
                            task_bytes);

    // Threads that split the channels each need all of the input, which other cores have written.
    const double sharers = tiling.cuts > 1 ? 2 : 1;
    total += (sharers - 1) * left_bytes_ / target_.l3_bytes_per_cycle / 2;
    if (!is_staged_) return total;
    const graph::WindowAxis& first = std::get<graph::Convolution>(stages_.expansion->operation).window[0];
    const double halo =
        as_planned(bands) * as_planned(reach(first, 1) - first.stride) / as_planned(first.stride) / lines;
    return total + cycles_to_copy_a_vector * sharers * left_bytes_ * (1 + halo) / target_.vector_bytes;
  }

  LineStages<Problem> stages_;
  const Target& target_;
  const graph::WindowAxis& down_;
  const Shape& input_;  // of the window
  const Shape& output_;
  double output_line_;  // in bytes, as are the weights
  double weights_ = 0;
  double left_bytes_ = 0;  // of one image, for the expansion
  ProductSize expansion_;
  ProductSize projection_;
  bool is_staged_ = false;
  bool projects_in_pairs_ = false;
};

std::string describe(const LineStages<Problem>& stages, const LineTiling& tiling) {
  std::string text;
  if (stages.expansion != nullptr)
    text = format("expand {}x{}, ", tiling.expansion.rows, tiling.expansion.vectors);
  text += format("window {}, ", tiling.window.pixels);
  if (stages.projection != nullptr)
    text += format("project {}x{}{}, ", tiling.projection.rows, tiling.projection.vectors,
                   tiling.projects_in_pairs ? " in pairs" : "");
  if (stages.total != nullptr) text += "sum, ";
  return text + format("{} lines, {} cuts", tiling.band_lines, tiling.cuts);
}

}  // namespace

std::vector<Candidate> nested_lines(const Problem& problem) {
  const std::optional<LineStages<Problem>> stages = line_stages(problem);
  if (!stages) return {};
  const LinePricing pricing(*stages);
  std::vector<Candidate> offers;
  for (const LineTiling& tiling : pricing.tilings()) {
    offers.push_back(
        {"nested lines", describe(*stages, tiling), pricing.cycles(tiling),
         [tiling](Builder& b, const Problem& p, const Callbacks& io) { build_lines(b, p, io, tiling); }, 1,
         stages->total != nullptr ? 2 : 1});
  }
  keep_cheapest(offers, line_tilings_offered);
  return offers;
}

}  // namespace strop::generate::cpu
