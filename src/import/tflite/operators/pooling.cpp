// Pooling and resizing.
#include "import/onnx/operators/window.hpp"
#include "import/tflite/codes.hpp"
#include "import/tflite/layout.hpp"
#include "import/tflite/operators.hpp"

namespace strop::import::tflite {
namespace {

using graph::Reduction;

ValueId first_image(Node& node, ValueId value) {
  shape_of_rank(node, value, 4, "input");
  return channels_first(node.builder(), value);
}

onnx::Geometry pool_geometry(Node& node, ValueId image) {
  const auto& options = node.options<schema::Pool2DOptions>();
  const onnx::NodeProto proto =
      onnx::proto_with({{"strides", Integers{options.stride_h(), options.stride_w()}},
                        {"auto_pad", options.padding() == schema::Padding::SAME ? "SAME_UPPER" : "VALID"}});
  onnx::Node pool = node.beside(proto, {});
  return geometry_of(pool, spatial_shape(node, image), {options.filter_height(), options.filter_width()});
}

Activation pool_activation(const Node& node) {
  return node.options<schema::Pool2DOptions>().fused_activation_function();
}

// One window over the whole image is a plain reduction.
ValueId pooled(Node& node, ValueId image, const onnx::Geometry& geometry, Reduction reduction) {
  const auto covers = [&](size_t i) {
    const graph::WindowAxis& axis = geometry.window[i];
    return geometry.result[i] == 1 && always_at_most(geometry.input[i] + axis.padding, axis.size);
  };
  if (covers(0) && covers(1)) return node.builder().reduce(image, reduction, {2, 3});
  return node.builder().window_reduce(image, reduction, geometry.window, geometry.result);
}

// `finish` gets the mean of each window as an f32.
ValueId window_means(Node& node, ValueId image, const std::function<Scalar(const Scalar&)>& finish) {
  const onnx::Geometry geometry = pool_geometry(node, image);
  const ValueId counts = tap_counts(node, geometry, false);
  const Index count = node.builder().graph()[counts].as<graph::Iota>()->value;
  const ValueId divisor = count.is_constant()
                              ? node.builder().scalar(static_cast<double>(count.value()), DType::f32)
                              : node.cast(counts, DType::f32);
  return node.map({pooled(node, image, geometry, Reduction::sum), divisor},
                  [&](const Scalars& x) { return finish(cast(x[0], DType::f32) / x[1]); });
}

Values average_pool(Node& node) {
  ValueId image = first_image(node, node.input(0));
  const std::optional<Quantisation> from = quantisation_of(node.declared_input(0));
  const std::optional<Quantisation> to = quantisation_of(node.declared_result());
  const std::optional<Interval> allowed = to ? allowed_codes(node, pool_activation(node)) : std::nullopt;
  if (from) image = centred(node, image, from->zero_point);
  const auto finish = [&](const Scalar& mean) {
    if (!from) return as_result(node, cast(mean, node.dtype(image)), pool_activation(node));
    if (!allowed) return as_result(node, mean * from->scale, pool_activation(node));
    const Scalar steps = from->scale == to->scale ? mean : mean * (double{from->scale} / to->scale);
    return code_of(steps, graph::literal(to->zero_point, node.result_type()), allowed);
  };
  return {channels_last(node.builder(), window_means(node, image, finish))};
}

Values l2_pool(Node& node) {
  const ValueId squares = square(node, first_image(node, real_input(node, 0)));
  return {channels_last(node.builder(), window_means(node, squares, [&](const Scalar& mean) {
                          return as_result(node, graph::apply(ScalarOp::sqrt, {mean}), pool_activation(node));
                        }))};
}

Values max_pool(Node& node) {
  const ValueId image = first_image(node, node.input(0));
  const ValueId maxima = pooled(node, image, pool_geometry(node, image), Reduction::max);
  return {channels_last(node.builder(), clipped(node, maxima, pool_activation(node)))};
}

Values local_response_normalization(Node& node) {
  const auto& options = node.options<schema::LocalResponseNormalizationOptions>();
  const int64_t size = 2 * int64_t{options.radius()} + 1;
  const ValueId result = borrow(node, "LRN", {first_image(node, real_input(node, 0))},
                                {{"size", size},
                                 {"alpha", options.alpha() * static_cast<double>(size)},
                                 {"beta", options.beta()},
                                 {"bias", options.bias()}});
  return {channels_last(node.builder(), result)};
}

// LiteRT places the samples of signed codes in 1024ths of a pixel. Along a large image, that moves them by
// enough to change a code by many steps.
ValueId interpolated_in_fixed_point(Node& node, ValueId image, bool aligns_corners, bool has_half_pixels) {
  constexpr int64_t unit = 1024;
  graph::Builder& builder = node.builder();
  const Shape from = node.shape(image);
  const Shape sizes = node.sizes(1, "size");
  if (sizes.size() != 2) refuse(Fault::model, "its 'size' must have 2 numbers, but has {}", sizes.size());
  builder.require(min(min(sizes[0], sizes[1]), min(from[2], from[3])) - 1, {{"it resizes an empty image"}});
  const Shape shape{from[0], from[1], sizes[0], sizes[1]};
  const auto place = [&](const Index& at, size_t axis) {
    const int64_t ends = aligns_corners ? 1 : 0;
    const Index gaps = max(shape[axis] - ends, 1);
    const Index step = ((from[axis] - ends) * unit + gaps / 2) / gaps;
    return clamp(at * step + (has_half_pixels ? step / 2 - unit / 2 : 0), 0, (from[axis] - 1) * unit);
  };

  Values operands;
  for (const int64_t corner : {0, 1, 2, 3}) {
    operands.push_back(builder.reindex(image, shape, [&](Coordinates at) {
      at[2] = min(place(at[2], 2) / unit + corner / 2, from[2] - 1);
      at[3] = min(place(at[3], 3) / unit + corner % 2, from[3] - 1);
      return at;
    }));
  }
  for (const size_t axis : axes_between(2, 4)) {
    Shape line(shape.size(), 1);
    line[axis] = shape[axis];
    const ValueId parts =
        builder.iota(line, [&](const Coordinates& at) { return place(at[axis], axis) % unit; });
    operands.push_back(builder.map({parts}, [](const Scalars& x) { return cast(x[0], DType::f32) / unit; }));
  }
  return builder.map(operands, [](const Scalars& x) {
    const auto between = [](const Scalar& a, const Scalar& b, const Scalar& part) {
      return cast(a, DType::f32) + (cast(b, DType::f32) - cast(a, DType::f32)) * part;
    };
    return code_of(between(between(x[0], x[1], x[5]), between(x[2], x[3], x[5]), x[4]),
                   graph::literal(0, x[0].dtype));
  });
}

// Codes are interpolated as they are, since the result has the input's scale.
template <class Options>
Values resize(Node& node) {
  constexpr bool is_linear = std::is_same_v<Options, schema::ResizeBilinearOptions>;
  const auto& options = node.options<Options>();
  if (options.align_corners() && options.half_pixel_centers())
    refuse(Fault::model, "it cannot have both 'align_corners' and 'half_pixel_centers'");
  const ValueId image = first_image(node, node.input(0));
  if (is_linear && (node.dtype(image) == DType::i8 || node.dtype(image) == DType::i16)) {
    return {channels_last(node.builder(), interpolated_in_fixed_point(node, image, options.align_corners(),
                                                                      options.half_pixel_centers()))};
  }
  const char* half_pixel = is_linear ? "half_pixel" : "tf_half_pixel_for_nn";
  const char* mapping = options.align_corners()        ? "align_corners"
                        : options.half_pixel_centers() ? half_pixel
                                                       : "asymmetric";
  const ValueId result = borrow(node, "Resize", {image, std::nullopt, std::nullopt, node.input(1)},
                                {{"mode", is_linear ? "linear" : "nearest"},
                                 {"axes", Integers{2, 3}},
                                 {"coordinate_transformation_mode", mapping},
                                 {"nearest_mode", options.align_corners() ? "round_prefer_ceil" : "floor"}});
  return {channels_last(node.builder(), result)};
}

template <class Options>
Translate by_blocks(std::string_view op) {
  return [op](Node& node) -> Values {
    const ValueId result = borrow(node, op, {first_image(node, node.input(0))},
                                  {{"blocksize", node.options<Options>().block_size()}});
    return {channels_last(node.builder(), result)};
  };
}

}  // namespace

std::vector<Operator> pooling_operators() {
  return {
      {"AVERAGE_POOL_2D", average_pool},
      {"DEPTH_TO_SPACE", by_blocks<schema::DepthToSpaceOptions>("DepthToSpace")},
      {"L2_POOL_2D", l2_pool},
      {"LOCAL_RESPONSE_NORMALIZATION", local_response_normalization},
      {"MAX_POOL_2D", max_pool},
      {"RESIZE_BILINEAR", resize<schema::ResizeBilinearOptions>},
      {"RESIZE_NEAREST_NEIGHBOR", resize<schema::ResizeNearestNeighborOptions>},
      {"SPACE_TO_DEPTH", by_blocks<schema::SpaceToDepthOptions>("SpaceToDepth")},
  };
}

}  // namespace strop::import::tflite
