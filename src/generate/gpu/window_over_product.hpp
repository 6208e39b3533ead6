#pragma once

#include <array>
#include <optional>

#include "generate/generate.hpp"

namespace strop::generate::gpu {

/// A channelwise window over an inner convolution's result. A reduction of whole images is such a window too.
struct NestedWindow {
  struct Axis {
    graph::WindowAxis window;
    Index input = 1;
    Index result = 1;
  };

  using Position = std::array<Index, 2>;

  /// Nothing if the problem is anything else.
  static std::optional<NestedWindow> of(const Problem& problem);

  /// Down and across. An image of one dimension is a single line.
  std::array<Axis, 2> axes;
  size_t rank = 0;
  int64_t channels = 0;
  std::optional<graph::Reduction> reduction;  ///< none for a convolution

  [[nodiscard]] int taps() const { return static_cast<int>(axes[0].window.size * axes[1].window.size); }
  [[nodiscard]] Coordinates coordinates(const Index& image, const Index& channel, const Position& at) const {
    return rank == 1 ? Coordinates{image, channel, at[1]} : Coordinates{image, channel, at[0], at[1]};
  }
};

}  // namespace strop::generate::gpu
