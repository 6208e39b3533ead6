#include "generate/cpu/window_tiles.hpp"

#include <algorithm>

#include "base/arithmetic.hpp"
#include "generate/channelwise.hpp"
#include "generate/packing.hpp"
#include "generate/window.hpp"

namespace strop::generate::cpu {

std::vector<WindowTile> window_tiles(const Problem& problem) {
  // A row of the window is unrolled, so a wider one is left to the other generators.
  constexpr int64_t widest_window = 64;
  const graph::Window* window = channelwise_window(problem);
  if (window == nullptr || window->empty() || window->back().size > widest_window) return {};
  if (problem.as<graph::Convolution>() != nullptr &&
      problem.type.shape[1] != problem.operands[0].type.shape[1])
    return {};
  // Beside the totals: a row of weights, an input vector, and a product where it is not fused.
  const int64_t weights = problem.as<graph::Convolution>() != nullptr ? window->back().size : 1;
  const int64_t spare = problem.target.vector_registers - weights - (problem.target.has_fma ? 1 : 2);

  std::vector<WindowTile> tiles;
  for (int vectors : {1, 2}) {
    for (int pixels : {1, 2, 3, 4, 5, 6, 7, 8, 10, 14}) {
      const bool fits = int64_t{pixels} * vectors <= std::max<int64_t>(spare, 4) &&
                        pixels <= planned(problem.type.shape.back()) &&
                        int64_t{vectors - 1} * problem.lanes() < planned(problem.type.shape[1]);
      if (fits) tiles.push_back({pixels, vectors});
    }
  }
  return tiles;
}

double window_cycles(const Problem& problem, WindowTile tile) {
  const graph::Window& window = *channelwise_window(problem);
  const Target& target = problem.target;
  const graph::WindowAxis& across = window.back();
  const auto rows = static_cast<double>(planned(element_count(taps_of(window)) / across.size));
  const auto taps = static_cast<double>(across.size);
  const auto tile_cycles = [&](int pixels) {
    constexpr double cycles_to_start_a_row = 2;
    constexpr double cycles_to_start_a_tile = 6;
    const auto columns = static_cast<double>(meetings_of(across, pixels).size());
    const double row = std::max({pixels * tile.vectors * taps / target.multiplies_per_cycle,
                                 (columns + taps) * tile.vectors / target.loads_per_cycle,
                                 taps * target.multiply_latency / 2});
    return rows * (row + cycles_to_start_a_row) + cycles_to_start_a_tile + 1.5 * pixels * tile.vectors;
  };
  const Shape& shape = problem.type.shape;
  const int64_t width = planned(shape.back());
  const int64_t whole_tiles = width / tile.pixels;
  const auto rest = static_cast<int>(width % tile.pixels);
  const double line =
      static_cast<double>(whole_tiles) * tile_cycles(tile.pixels) + (rest > 0 ? tile_cycles(rest) : 0);
  const int64_t lines = planned(element_count(shape)) / planned(shape[1]) / width *
                        ceil_divide(planned(shape[1]), int64_t{tile.vectors} * problem.lanes());
  return static_cast<double>(lines) * line;
}

double window_reading_cycles(const Problem& problem) {
  const graph::Window& window = *channelwise_window(problem);
  const int64_t rows = planned(element_count(taps_of(window))) / window.back().size;
  const auto bytes = static_cast<double>(largest_byte_count(problem.type));
  if (problem.operands[0].integers) {
    // Codes are few bytes, but each load widens, centres and converts them.
    const double loads = static_cast<double>(rows) * (static_cast<double>(window.back().stride) + 0.3);
    return 2 * loads * bytes / problem.target.vector_bytes / problem.target.multiplies_per_cycle;
  }
  if (largest_byte_count(problem.operands[0].type) <= problem.target.l1_bytes) return 0;
  constexpr double exposed_share = 0.6;
  return exposed_share * bytes * static_cast<double>(rows * window.back().stride) /
         problem.target.l2_bytes_per_cycle;
}

WindowTiles::WindowTiles(Builder& b, const Problem& problem, const Callbacks& io, WindowTile tile)
    : b_(b),
      problem_(problem),
      io_(io),
      pool_(problem.as<graph::WindowReduce>()),
      window_(*channelwise_window(problem)),
      tile_(tile) {
  if (pool_ != nullptr) return;
  if (io.take_bias) bias_ = io.take_bias();
  if (!io.operands[1].constant) return;
  // As panels of [tap][channel], which is how the contraction packs a matrix of taps by channels.
  const Source& filters = io_.operands[1];
  const ConstantMatrix matrix = constant_matrix(filters, Coordinates(filters.type.shape.size()),
                                                spatial_axes(window_), 0, filters.type.shape[0].value());
  const int width = channels_per_tile();
  packed_ = io_.pack(packed_size(matrix, width),
                     [matrix, width](std::span<float> packed) { pack_panels(matrix, width, width, packed); });
}

Value WindowTiles::filter(const Index& first_channel, size_t vector, int lanes,
                          const Coordinates& taps) const {
  const int64_t within = static_cast<int64_t>(vector) * problem_.lanes();
  if (!packed_) {
    const Coordinates at = join_coordinates({first_channel + within + lane(lanes), 0}, taps);
    return b_.cast(io_.operands[1].load(at, lanes), DType::f32);
  }
  const Index panel = first_channel * element_count(taps_of(window_));
  return b_.load(*packed_, panel + flatten(taps, taps_of(window_)) * channels_per_tile() + within, lanes);
}

void WindowTiles::along_line(const std::function<void(const Run&)>& body) const {
  const graph::WindowAxis& axis = window_.back();
  const int pixels = tile_.pixels;
  const Index& width = problem_.type.shape.back();
  const Index tiles = width / pixels;
  const Index step = pixels * axis.stride;
  const Index first = clamp(ceil_divide(axis.padding, step), 0, tiles);
  const Index end = clamp(
      (problem_.operands[0].type.shape.back() + axis.padding - reach(axis, pixels)) / step + 1, first, tiles);
  b_.loop(0, first, [&](const Index& tile) { body({tile * pixels, pixels, false}); });
  b_.loop(first, end, [&](const Index& tile) { body({tile * pixels, pixels, true}); });
  for_pieces(b_, width, pixels, {end, tiles + 1}, [&](const Index& x, int size) { body({x, size, false}); });
}

void WindowTiles::compute(const Source& input, Coordinates at, int channels, const Run& run,
                          const Sink& sink) const {
  at.back() = run.x;
  const int pixels = run.pixels;
  const std::vector<int> widths = vector_widths(channels, problem_.lanes());
  const DType dtype = problem_.type.dtype;
  const double identity = pool_ != nullptr ? graph::identity_of(pool_->reduction, dtype) : 0;
  const auto channels_of = [&](size_t v) {
    return at[1] + static_cast<int64_t>(v) * problem_.lanes() + lane(widths[v]);
  };
  const auto result_at = [&](size_t v, int pixel) {
    Coordinates to = at;
    to[1] = channels_of(v);
    to.back() += pixel;
    return to;
  };
  std::vector<std::vector<kernel::Register>> totals(widths.size());  // by vector, then pixel
  for (size_t v = 0; v < widths.size(); ++v) {
    for (int pixel = 0; pixel < pixels; ++pixel) {
      totals[v].push_back(b_.declare(bias_ ? bias_(result_at(v, pixel), widths[v])
                                           : b_.literal({dtype, widths[v]}, identity)));
    }
  }
  const std::vector<size_t> checked = run.is_interior ? std::vector<size_t>{} : std::vector{at.size() - 1};

  const Coordinates corner = under_window(window_, at, Coordinates(window_.size()));
  for_window_rows(b_, window_, problem_.operands[0].type.shape, corner, [&](Coordinates taps) {
    const Coordinates first = under_window(window_, at, taps);
    for (size_t v = 0; v < widths.size(); ++v) {
      std::vector<Value> weights;
      for (int64_t tap = 0; pool_ == nullptr && tap < window_.back().size; ++tap) {
        taps.back() = tap;
        weights.push_back(filter(at[1], v, widths[v], taps));
      }
      for (const auto& [column, meetings] : meetings_of(window_.back(), pixels)) {
        Coordinates from = first;
        from[1] = channels_of(v);
        from.back() += column;
        if (kernel::inside(from.back(), problem_.operands[0].type.shape.back()).never()) continue;
        const Value x = load_padded(b_, input, from, widths[v], checked, identity);
        for (const auto& [pixel, tap] : meetings) {
          const Value total = b_.read(totals[v][pixel]);
          b_.assign(totals[v][pixel], pool_ != nullptr
                                          ? b_.apply(graph::combiner_of(pool_->reduction), {x, total})
                                          : b_.multiply_add(x, weights[tap], total));
        }
      }
    }
  });

  for (int pixel = 0; pixel < pixels; ++pixel) {
    for (size_t v = 0; v < widths.size(); ++v)
      sink(result_at(v, pixel), b_.read(totals[v][static_cast<size_t>(pixel)]));
  }
}

}  // namespace strop::generate::cpu
