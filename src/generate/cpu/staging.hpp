#pragma once

#include "generate/cpu/integer_form.hpp"
#include "generate/cpu/loops.hpp"

namespace strop::generate::cpu {

/// A scratch copy of a box of [batch, channels, spatial...], with zeros where the box leaves the image.
/// Whatever is fused into the operand's loads is computed once here, and what follows reads plain memory.
class StagedBox {
 public:
  /// `room` is the size of the largest box.
  StagedBox(Builder& b, const Shape& room, graph::AxisOrder order, int lanes);
  /// For a product's left operand, whose `source` fills it.
  StagedBox(Builder& b, const Shape& room, graph::AxisOrder order, const LeftElements& elements);

  void fill(const Source& source, const Coordinates& origin, const Shape& extents) const;

  [[nodiscard]] Buffer buffer() const { return buffer_; }
  /// With coordinates counted from the origin.
  [[nodiscard]] const Shape& strides() const { return strides_; }
  /// With the coordinates of the source, for a box that was filled from `origin`.
  [[nodiscard]] StridedView view_from(const Coordinates& origin) const {
    return {-graph::offset_of(origin, strides_), strides_};
  }

 private:
  void fill_from(size_t level, const Source& source, const Coordinates& origin, const Shape& extents,
                 Coordinates at) const;

  Builder& b_;
  graph::AxisOrder order_;
  int lanes_;
  Shape strides_;
  Buffer buffer_;
  std::optional<LeftElements> elements_;
};

/// A distance in floats, of at least `elements`, at which many rows do not crowd into few sets of a cache.
int64_t uncrowded_pitch(int64_t elements);

}  // namespace strop::generate::cpu
