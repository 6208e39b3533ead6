#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "generate/cpu/loops.hpp"

// The core of depthwise convolution and pooling: every channel on its own, so the lanes are channels.
namespace strop::generate::cpu {

/// A few neighbouring pixels of one line, by a few vectors of channels.
struct WindowTile {
  int pixels = 1;
  int vectors = 1;
};

/// Those that fit the registers. None, unless the problem is one that `WindowTiles` takes.
std::vector<WindowTile> window_tiles(const Problem& problem);
/// Of the whole problem, with its input in the first cache.
double window_cycles(const Problem& problem, WindowTile tile);

/// What it adds that the input is in the second cache, from which each row of the window reads it again.
double window_reading_cycles(const Problem& problem);

/// Each input vector is loaded once for each row of the window, and serves all the pixels that it lies under.
/// Rows of the window that fall in the padding are skipped, and so are the columns of the tiles at the ends
/// of a line, which are built apart.
class WindowTiles {
 public:
  struct Run {
    Index x;
    int pixels = 1;
    bool is_interior = false;
  };

  /// Packs the filters, where they are constant.
  WindowTiles(Builder& b, const Problem& problem, const Callbacks& io, WindowTile tile);

  [[nodiscard]] int channels_per_tile() const { return tile_.vectors * problem_.lanes(); }
  void along_line(const std::function<void(const Run&)>& body) const;
  /// `at` gives the line and the first of `channels`, which is a multiple of `channels_per_tile`.
  void compute(const Source& input, Coordinates at, int channels, const Run& run, const Sink& sink) const;

 private:
  [[nodiscard]] Value filter(const Index& first_channel, size_t vector, int lanes,
                             const Coordinates& taps) const;

  Builder& b_;
  const Problem& problem_;
  const Callbacks& io_;
  const graph::WindowReduce* pool_;  // null for a convolution
  const graph::Window& window_;
  WindowTile tile_;
  std::optional<Buffer> packed_;
  Loader bias_;
};

}  // namespace strop::generate::cpu
