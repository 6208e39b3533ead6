// Reading an image at coordinates that are data. Each operator lists, for every spatial axis, the positions
// that a result draws on and their weights; the gather, the product and the reduction then fuse into one
// kernel.
#include <algorithm>

#include "import/onnx/operators.hpp"
#include "import/onnx/operators/convolution.hpp"
#include "import/onnx/operators/interpolation.hpp"
#include "import/onnx/operators/operands.hpp"

namespace strop::import::onnx {
namespace {

using graph::literal;
using graph::Reduction;
using graph::size_value;

enum class Border : uint8_t { zeros, repeat, mirror_at_centres, mirror_at_edges };

// With zeros, the position counts from the margin.
Scalar bordered_position(const Scalar& place, const Index& size, Border border) {
  if (border == Border::zeros) return position_up_to(place + 1, size + 1);
  if (border == Border::repeat) return position_up_to(place, size - 1);
  const bool at_centres = border == Border::mirror_at_centres;
  const Scalar period = size_value(max(2 * size - (at_centres ? 2 : 0), 1), place.dtype);
  const Scalar phase = place - floor_of(place / period) * period;
  return position_up_to(min(phase, period - phase - (at_centres ? 0 : 1)), size - 1);
}

// One, two or four taps around each coordinate: nearest, linear or cubic.
Taps taps_around(Node& node, ValueId coordinates, int64_t count, const Index& size, Border border) {
  const DType dtype = node.dtype(coordinates);
  const ValueId offsets =
      node.cast(node.builder().iota(joined({count}, Shape(node.shape(coordinates).size(), 1)),
                                    [&](const Coordinates& at) { return at[0] - (count - 1) / 2; }),
                dtype);
  const ValueId positions = node.map({coordinates, offsets}, [&](const Scalars& x) {
    const Scalar place = count == 1 ? graph::apply(ScalarOp::round, {x[0]}) : floor_of(x[0]) + x[1];
    return bordered_position(place, size, border);
  });
  if (count == 1) return {positions};
  const ValueId distances = node.map({coordinates, offsets}, [](const Scalars& x) {
    // An infinite coordinate has no fraction.
    constexpr double far = 0x1p60;
    const Scalar finite = graph::clamp(x[0], -far, far);
    return graph::apply(ScalarOp::abs, {finite - floor_of(finite) - x[1]});
  });
  return {positions, node.map({distances}, [&](const Scalars& x) {
            return count == 2 ? linear_weight(x[0]) : cubic_weight(x[0], -0.75);
          })};
}

Border border_of(Node& node, bool aligns_corners) {
  const std::string_view mode = node.text("padding_mode").value_or("zeros");
  if (mode == "zeros") return Border::zeros;
  if (mode == "border") return Border::repeat;
  if (mode != "reflection") refuse(Fault::model, "'padding_mode' cannot be '{}'", mode);
  return aligns_corners ? Border::mirror_at_centres : Border::mirror_at_edges;
}

int64_t tap_count(Node& node) {
  const std::string_view mode = node.text("mode").value_or("linear");
  if (mode == "linear" || mode == "bilinear") return 2;
  if (mode == "cubic" || mode == "bicubic") return 4;
  if (mode != "nearest") refuse(Fault::model, "'mode' cannot be '{}'", mode);
  return 1;
}

Values grid_sample(Node& node) {
  graph::Builder& builder = node.builder();
  const Shape image = spatial_shape(node, node.input(0));
  const Shape shape = node.shape(node.input(0));
  const Shape given = shape_of_rank(node, node.input(1), shape.size(), "grid");
  const Shape points(given.begin() + 1, given.end() - 1);
  const ValueId grid =
      builder.with_shape(node.input(1), joined(joined({shape[0]}, points), {std::ssize(image)}),
                         "the sizes of the grid and those that the input calls for");
  const bool aligns_corners = node.flag("align_corners");
  const Border border = border_of(node, aligns_corners);
  const int64_t count = tap_count(node);
  const DType dtype = node.dtype(node.input(0));

  std::vector<Taps> axes;
  for (const Index& size : image) {
    const ValueId normalised = builder.reindex(grid, joined({shape[0], 1}, points), [&](Coordinates at) {
      at.erase(at.begin() + 1);
      return joined(at, {std::ssize(image) - 1 - std::ssize(axes)});
    });
    const ValueId coordinates = node.map({normalised}, [&](const Scalars& x) {
      const Scalar doubled = cast(x[0], interpolated_as(x[0].dtype)) + 1;
      const Scalar length = size_value(size, doubled.dtype);
      return aligns_corners ? doubled * 0.5 * (length - 1) : (doubled * length - 1) * 0.5;
    });
    axes.push_back(taps_around(node, coordinates, count, size, border));
  }
  ValueId data = node.cast(node.input(0), count == 1 ? dtype : interpolated_as(dtype));
  if (border == Border::zeros) data = with_margin(node, data, image.size());
  return {
      node.cast(combine_taps(node, data, axes, joined({shape[0], shape[1]}, points), Reduction::sum), dtype)};
}

Values affine_grid(Node& node) {
  graph::Builder& builder = node.builder();
  const Shape size = node.sizes(1, "size");
  if (size.size() != 4 && size.size() != 5)
    refuse(Fault::model, "'size' must have 4 or 5 elements, but has {}", size.size());
  const int64_t rank = std::ssize(size) - 2;
  const bool aligns_corners = node.flag("align_corners");
  const DType dtype = interpolated_as(node.dtype(node.input(0)));
  const ValueId theta = node.cast(builder.with_shape(node.input(0), {size[0], rank, rank + 1},
                                                     "the sizes of 'theta' and those that 'size' calls for"),
                                  dtype);
  Shape shape = joined(size, {rank});
  shape.erase(shape.begin() + 1);
  const auto column = [&](int64_t which) {
    return builder.reindex(theta, joined(joined({size[0]}, Shape(size.size() - 2, 1)), {rank}),
                           [&](const Coordinates& at) { return Coordinates{at[0], at.back(), which}; });
  };

  ValueId grid = column(rank);
  for (int64_t which = 0; which < rank; ++which) {
    const auto axis = static_cast<size_t>(rank - which);
    const Index& length = shape[axis];
    builder.require(length, {{"its 'size' has the negative size ", ""}}, {length});
    const ValueId line = node.map({builder.positions(shape, axis)}, [&](const Scalars& x) {
      return (cast(x[0], dtype) * 2 - size_value(length - 1, dtype)) /
             size_value(aligns_corners ? max(length - 1, 1) : length, dtype);
    });
    grid = node.map({grid, column(which), line}, [](const Scalars& x) { return x[0] + x[1] * x[2]; });
  }
  return {node.cast(grid, node.dtype(node.input(0)))};
}

// The sampled windows become the channels of a pointwise convolution.
Values deform_conv(Node& node) {
  graph::Builder& builder = node.builder();
  const ValueId filters = node.input(1);
  const Shape shape = node.shape(node.input(0));
  const Integers kernel = kernel_of(node, filters);
  const Geometry geometry = geometry_of(node, spatial_shape(node, node.input(0)), kernel);
  const int64_t rank = std::ssize(kernel);
  const Index taps = element_count(to_shape(kernel));
  const int64_t groups = node.integer("offset_group").value_or(1);
  if (groups < 1) refuse(Fault::model, "'offset_group' must be 1 or more, but is {}", groups);
  const DType dtype = interpolated_as(node.dtype(filters));
  const auto per_tap = [&](size_t input, int64_t values, std::string_view what) {
    return node.cast(builder.with_shape(node.input(input),
                                        joined({shape[0], groups * taps * values}, geometry.result), what),
                     dtype);
  };
  const ValueId offsets = per_tap(2, rank, "the sizes of 'offset' and those that the convolution calls for");
  const Shape places = joined({shape[0], groups, 1, taps}, geometry.result);

  std::vector<Taps> axes;
  for (const graph::WindowAxis& axis : geometry.window) {
    const size_t i = axes.size();
    const ValueId regular = builder.iota(joined({taps}, geometry.result), [&](const Coordinates& at) {
      return at[i + 1] * axis.stride + unflatten(at[0], to_shape(kernel))[i] * axis.dilation - axis.padding;
    });
    const ValueId moves = builder.reindex(offsets, places, [&](const Coordinates& at) {
      return joined({at[0], (at[1] * taps + at[3]) * rank + std::ssize(axes)}, {at.begin() + 4, at.end()});
    });
    const ValueId coordinates =
        node.map({regular, moves}, [&](const Scalars& x) { return cast(x[0], dtype) + x[1]; });
    axes.push_back(taps_around(node, coordinates, 2, geometry.input[i], Border::zeros));
  }
  const Shape grouped{shape[0], groups, shape[1] / groups};
  const ValueId data = builder.reshape(node.cast(node.input(0), dtype), joined(grouped, geometry.input));
  ValueId windows = combine_taps(node, with_margin(node, data, kernel.size()), axes,
                                 joined(joined(grouped, {taps}), geometry.result), Reduction::sum);
  if (node.optional_input(4)) {
    const ValueId mask = per_tap(4, 1, "the sizes of 'mask' and those that the convolution calls for");
    windows = combine(node, ScalarOp::multiply, windows, builder.reshape(mask, places));
  }
  const Shape pointwise =
      joined({node.shape(filters)[0], node.shape(filters)[1] * taps}, Shape(kernel.size(), 1));
  const ValueId result =
      builder.convolution(builder.reshape(windows, joined({shape[0], shape[1] * taps}, geometry.result)),
                          builder.reshape(node.cast(filters, dtype), pointwise), graph::Window(kernel.size()),
                          node.integer("group").value_or(1), geometry.result);
  return {add_bias(node, node.cast(result, node.dtype(filters)), node.optional_input(3))};
}

}  // namespace

std::vector<Operator> sampling_operators() {
  return {
      {"AffineGrid", affine_grid},
      {"DeformConv", deform_conv},
      {"GridSample", grid_sample},
  };
}

}  // namespace strop::import::onnx
