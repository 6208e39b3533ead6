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

  /// Nothing if the problem is anything else.
  static std::optional<NestedWindow> of(const Problem& problem);

  /// Down and across. An image of one dimension is a single line.
  std::array<Axis, 2> axes;
  size_t rank = 0;
  int64_t channels = 0;
  std::optional<graph::Reduction> reduction;  ///< none for a convolution

  [[nodiscard]] int taps() const { return static_cast<int>(axes[0].window.size * axes[1].window.size); }
};

}  // namespace strop::generate::gpu
