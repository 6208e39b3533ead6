// Pooling over boxes. How many taps a bin needs is data, so the largest bin binds a size.
#include <algorithm>

#include "import/onnx/operators.hpp"
#include "import/onnx/operators/interpolation.hpp"
#include "import/onnx/operators/operands.hpp"
#include "import/onnx/operators/window.hpp"

namespace strop::import::onnx {
namespace {

using graph::literal;
using graph::Reduction;
using graph::size_value;

// Boxes, each divided into bins. They end in x1, y1, x2, y2.
class Regions {
 public:
  Regions(Node& node, int64_t columns, const Integers& bins)
      : node_(node),
        image_(spatial_shape(node, node.input(0))),
        dtype_(interpolated_as(node.dtype(node.input(0)))),
        scale_(node.real("spatial_scale").value_or(1)) {
    const Shape given = shape_of_rank(node, node.input(1), 2, "rois");
    if (std::ranges::min(bins) < 1) refuse(Fault::model, "a box cannot have [{}] bins", join(bins, ", "));
    boxes_ = node.builder().with_shape(node.input(1), {given[0], columns},
                                       "the numbers in a box and those expected");
    shape_ = {given[0], shape_of_rank(node, node.input(0), 4, "X")[1], bins[0], bins[1]};
  }

  [[nodiscard]] const Index& size(size_t axis) const { return image_[axis]; }
  [[nodiscard]] double bin_count(size_t axis) const { return static_cast<double>(shape_[axis + 2].value()); }
  [[nodiscard]] ValueId bins(size_t axis) const {
    return node_.cast(node_.builder().positions(shape_, axis + 2), dtype_);
  }
  [[nodiscard]] ValueId column(const Index& which) const {
    return node_.builder().reindex(boxes_, {shape_[0], 1, 1, 1},
                                   [&](const Coordinates& at) { return Coordinates{at[0], which}; });
  }
  /// Where the boxes start and end along an axis, in the image's pixels.
  [[nodiscard]] Values ends(size_t axis) const {
    const auto scaled = [&](int64_t from_end) {
      return node_.map({column(node_.shape(boxes_)[1] - from_end - static_cast<int64_t>(axis))},
                       [&](const Scalars& x) { return cast(x[0], dtype_) * scale_; });
    };
    return {scaled(3), scaled(1)};
  }

  /// The greatest of `counts`, and at least 1.
  [[nodiscard]] Index most(ValueId counts, std::string_view role, int64_t limit) const {
    graph::Builder& builder = node_.builder();
    const ValueId greatest = builder.reduce(builder.cast(counts, DType::i64), Reduction::max, {0, 1, 2, 3});
    return builder.bind_size(
        node_.map({greatest}, [](const Scalars& x) { return max(x[0], literal(1, DType::i64)); }), role,
        {1, std::max<int64_t>(limit, 2)});
  }
  [[nodiscard]] ValueId per_tap(const Index& taps, const std::function<Index(const Index&)>& value) const {
    return node_.cast(
        node_.builder().iota({taps, 1, 1, 1, 1}, [&](const Coordinates& at) { return value(at[0]); }),
        dtype_);
  }

  [[nodiscard]] ValueId pool(ValueId images, const std::vector<Taps>& axes, Reduction reduction) const {
    images = node_.builder().reshape(node_.cast(images, DType::i64), {shape_[0], 1, 1, 1});
    require_not_negative(node_, images);
    const ValueId data = with_margin(node_, node_.cast(node_.input(0), dtype_), 2);
    return node_.cast(combine_taps(node_, data, axes, shape_, reduction, images),
                      node_.dtype(node_.input(0)));
  }

 private:
  Node& node_;
  Shape image_;
  DType dtype_;
  double scale_;
  ValueId boxes_ = 0;
  Shape shape_;
};

// Two taps for each sample of a bin. A box with fewer samples than the largest repeats its last, which
// changes no maximum, or reads the margin, which changes no sum.
Taps aligned_taps(Node& node, const Regions& regions, size_t axis, int64_t samples, bool is_shifted,
                  bool averages) {
  const Index& size = regions.size(axis);
  const Values ends = regions.ends(axis);
  const DType dtype = node.dtype(ends[0]);
  const auto number = [&](double value) { return literal(value, dtype); };
  const double shift = is_shifted ? 0.5 : 0;
  const ValueId bin = node.map(ends, [&](const Scalars& x) {
    const Scalar length = (x[1] - shift) - (x[0] - shift);
    return (is_shifted ? length : max(length, number(1))) / regions.bin_count(axis);
  });
  const ValueId counts = node.map({bin}, [&](const Scalars& x) {
    return samples > 0 ? number(static_cast<double>(samples)) : ceiling_of(x[0]);
  });
  constexpr int64_t least_limit = 256;
  const Index most = samples > 0 ? samples
                                 : regions.most(counts, axis == 0 ? "samples_down" : "samples_across",
                                                std::max(2 * size.bounds().max, least_limit));
  const ValueId sample = regions.per_tap(2 * most, [](const Index& tap) { return tap / 2; });
  const ValueId side = regions.per_tap(2 * most, [](const Index& tap) { return tap % 2; });

  const ValueId coordinates =
      node.map({ends[0], bin, regions.bins(axis), sample, counts}, [&](const Scalars& x) {
        return x[0] - shift + x[2] * x[1] + (min(x[3], x[4] - 1) + 0.5) * x[1] / x[4];
      });
  const ValueId counted = node.map({coordinates, sample, counts}, [&](const Scalars& x) {
    return less(averages ? x[1] : number(0), x[2]) & !less(x[0], number(-1)) &
           !less(size_value(size, dtype), x[0]);
  });
  const ValueId inside = node.map({coordinates}, [&](const Scalars& x) {
    return min(max(x[0], number(0)), size_value(size - 1, dtype));
  });
  return {node.map({counted, inside, side},
                   [&](const Scalars& x) {
                     return position_up_to(select(x[0], floor_of(x[1]) + x[2] + 1, number(0)), size);
                   }),
          node.map({counted, inside, side, counts}, [&](const Scalars& x) {
            const Scalar weight = linear_weight(graph::apply(ScalarOp::abs, {x[1] - floor_of(x[1]) - x[2]}));
            return select(x[0], averages ? weight / x[3] : weight, number(0));
          })};
}

Values roi_align(Node& node) {
  const Regions regions(
      node, 4, {node.integer("output_height").value_or(1), node.integer("output_width").value_or(1)});
  const std::string_view mode = node.text("mode").value_or("avg");
  if (mode != "avg" && mode != "max") refuse(Fault::model, "'mode' cannot be '{}'", mode);
  const std::string_view mapping = node.text("coordinate_transformation_mode")
                                       .value_or(node.opset() < 16 ? "output_half_pixel" : "half_pixel");
  if (mapping != "half_pixel" && mapping != "output_half_pixel")
    refuse(Fault::model, "'coordinate_transformation_mode' cannot be '{}'", mapping);
  const int64_t samples = node.integer("sampling_ratio").value_or(0);
  const auto taps = [&](size_t axis) {
    return aligned_taps(node, regions, axis, samples, mapping == "half_pixel", mode == "avg");
  };
  return {regions.pool(node.input(2), {taps(0), taps(1)}, mode == "avg" ? Reduction::sum : Reduction::max)};
}

// A tap for each pixel of a bin. A smaller bin repeats its last pixel, and an empty one reads the margin.
Taps whole_pixels(Node& node, const Regions& regions, size_t axis) {
  const Values ends = regions.ends(axis);
  const DType dtype = node.dtype(ends[0]);
  const Scalar zero = literal(0, dtype);
  const auto rounded = [&](const Scalar& x) {
    return select(less(x, zero), ceiling_of(x - 0.5), floor_of(x + 0.5));
  };
  const auto edge = [&](bool is_end) {
    return node.map({ends[0], ends[1], regions.bins(axis)}, [&](const Scalars& x) {
      const Scalar bin = max(rounded(x[1]) - rounded(x[0]) + 1, literal(1, dtype)) / regions.bin_count(axis);
      const Scalar within = is_end ? ceiling_of((x[2] + 1) * bin) : floor_of(x[2] * bin);
      return min(max(rounded(x[0]) + within, zero), size_value(regions.size(axis), dtype));
    });
  };
  const ValueId first = edge(false);
  const ValueId end = edge(true);
  const Index most = regions.most(node.map({first, end}, [](const Scalars& x) { return x[1] - x[0]; }),
                                  axis == 0 ? "bin_height" : "bin_width", regions.size(axis).bounds().max);
  return {node.map(
      {first, end, regions.per_tap(most, [](const Index& tap) { return tap; })}, [&](const Scalars& x) {
        return position_up_to(select(less(x[0], x[1]), min(x[0] + x[2] + 1, x[1]), zero), regions.size(axis));
      })};
}

Values max_roi_pool(Node& node) {
  required(node.integers("pooled_shape"), "pooled_shape");
  const Regions regions(node, 5, list_attribute(node, "pooled_shape", 2, 1));
  return {regions.pool(regions.column(0), {whole_pixels(node, regions, 0), whole_pixels(node, regions, 1)},
                       Reduction::max)};
}

}  // namespace

std::vector<Operator> region_operators() {
  return {
      {"MaxRoiPool", max_roi_pool},
      {"RoiAlign", roi_align,
       "With `sampling_ratio=0`, a bin may span 256 pixels or twice the image, unless `--dim` gives a "
       "limit."},
  };
}

}  // namespace strop::import::onnx
