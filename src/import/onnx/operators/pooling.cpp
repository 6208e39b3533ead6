// Pooling, and the operators that undo it or put windows back together.
#include <algorithm>
#include <utility>

#include "import/onnx/operators.hpp"
#include "import/onnx/operators/operands.hpp"
#include "import/onnx/operators/window.hpp"

namespace strop::import::onnx {
namespace {

using graph::Reduction;

Geometry pool_geometry(Node& node) {
  return geometry_of(node, spatial_shape(node, node.input(0)),
                     required(node.integers("kernel_shape"), "kernel_shape"), node.flag("ceil_mode"));
}

Shape taps_of(const graph::Window& window) {
  Shape taps;
  for (const graph::WindowAxis& axis : window) taps.emplace_back(axis.size);
  return taps;
}

// The input position for coordinates that end in [taps..., positions...].
Coordinates under_window(const graph::Window& window, const Coordinates& at) {
  Coordinates from;
  for (size_t tap = at.size() - 2 * window.size(); const graph::WindowAxis& axis : window) {
    from.push_back(at[tap + window.size()] * axis.stride + at[tap] * axis.dilation - axis.padding);
    ++tap;
  }
  return from;
}

// Where each window's maximum first occurs, counted through the whole input.
ValueId positions_of_maxima(Node& node, ValueId maxima, const Geometry& geometry, bool is_column_major) {
  graph::Builder& builder = node.builder();
  const Shape shape = node.shape(maxima);
  const size_t rank = geometry.input.size();
  const Shape windows = joined(taps_of(geometry.window), geometry.result);
  const auto under = [&](const Coordinates& at) { return under_window(geometry.window, at); };
  const Index plane = element_count(geometry.input);
  const auto nowhere = static_cast<double>(plane.bounds().max);

  const ValueId elements = builder.reindex(
      node.input(0), joined({shape[0], shape[1]}, windows),
      [&](const Coordinates& at) { return joined({at[0], at[1]}, under(at)); }, 0.0);
  const ValueId numbered =
      builder.iota(geometry.input, [&](const Coordinates& at) { return flatten(at, geometry.input); });
  const ValueId spread =
      builder.reshape(maxima, joined(joined({shape[0], shape[1]}, Shape(rank, 1)), geometry.result));
  const ValueId candidates =
      node.map({elements, spread, builder.reindex(numbered, windows, under, nowhere)}, [&](const Scalars& x) {
        return select(equal(x[0], x[1]) | !equal(x[0], x[0]), x[2], graph::literal(nowhere, DType::i64));
      });
  const ValueId first =
      builder.reshape(builder.reduce(candidates, Reduction::min, axes_between(2, 2 + rank)), shape);

  // A window may lie wholly in the padding.
  ValueId within = node.map(
      {first}, [&](const Scalars& x) { return min(x[0], graph::size_value(plane - 1, DType::i64)); });
  if (is_column_major) {
    const ValueId renumbered = builder.iota({plane}, [&](const Coordinates& at) {
      const Coordinates point = unflatten(at[0], geometry.input);
      return flatten({point.rbegin(), point.rend()}, {geometry.input.rbegin(), geometry.input.rend()});
    });
    within = builder.take(renumbered, within, 0);
  }
  const ValueId starts =
      builder.iota(joined({shape[0], shape[1]}, Shape(rank, 1)),
                   [&](const Coordinates& at) { return (at[0] * shape[1] + at[1]) * plane; });
  return combine(node, ScalarOp::add, within, starts);
}

Values max_pool(Node& node) {
  const bool is_column_major = node.flag("storage_order");
  const Geometry geometry = pool_geometry(node);
  const ValueId maxima =
      node.builder().window_reduce(node.input(0), Reduction::max, geometry.window, geometry.result);
  if (node.output_count() < 2) return {maxima};
  return {maxima, positions_of_maxima(node, maxima, geometry, is_column_major)};
}

Values average_pool(Node& node) {
  const ValueId input = node.input(0);
  const Geometry geometry = pool_geometry(node);
  const ValueId counts = tap_counts(node, geometry, node.flag("count_include_pad"));
  const Index count = node.builder().graph()[counts].as<graph::Iota>()->value;
  const ValueId sums = node.builder().window_reduce(input, Reduction::sum, geometry.window, geometry.result);
  if (count.is_constant())
    return {node.map({sums}, [&](const Scalars& x) { return x[0] / static_cast<double>(count.value()); })};
  // A half type cannot hold every count.
  const DType dtype = node.dtype(input);
  return {node.map({sums, node.cast(counts, working_type(dtype))}, [&](const Scalars& x) {
    return graph::cast(graph::cast(x[0], x[1].dtype) / x[1], dtype);
  })};
}

Scalar raised(const Scalar& base, double exponent) {
  if (exponent == 1) return base;
  if (exponent == 2) return base * base;
  if (exponent == 0.5) return graph::apply(ScalarOp::sqrt, {base});
  return graph::apply(ScalarOp::power, {base, graph::literal(exponent, base.dtype)});
}

ValueId norm(Node& node, const std::function<ValueId(ValueId)>& sum) {
  const auto order = static_cast<double>(node.integer("p").value_or(2));
  if (order < 1) refuse(Fault::model, "'p' must be 1 or more, but is {}", order);
  const ValueId powers = node.map({widened(node, node.input(0))}, [&](const Scalars& x) {
    return raised(graph::apply(ScalarOp::abs, {x[0]}), order);
  });
  return node.map({sum(powers)},
                  [&](const Scalars& x) { return cast(raised(x[0], 1 / order), node.dtype(node.input(0))); });
}

Values lp_pool(Node& node) {
  const Geometry geometry = pool_geometry(node);
  return {norm(node, [&](ValueId powers) {
    return node.builder().window_reduce(powers, Reduction::sum, geometry.window, geometry.result);
  })};
}

Values global_lp_pool(Node& node) {
  const size_t rank = spatial_shape(node, node.input(0)).size() + 2;
  return {norm(node, [&](ValueId powers) {
    return node.builder().reduce(powers, Reduction::sum, axes_between(2, rank));
  })};
}

Values local_response_normalization(Node& node) {
  graph::Builder& builder = node.builder();
  const ValueId input = widened(node, node.input(0));
  const Shape shape = shape_with_channels(node, input);
  const int64_t size = count_attribute(node, "size");

  const double alpha = node.real("alpha").value_or(1e-4F) / static_cast<double>(size);
  const double beta = node.real("beta").value_or(0.75);
  const double bias = node.real("bias").value_or(1);

  // With the margins stored, neighbouring channels are read as plain vectors.
  const int64_t before = std::min((size - 1) / 2, shape[1].bounds().max);
  const int64_t after = std::min(size / 2, shape[1].bounds().max);
  const auto margin = [&](int64_t channels) {
    Shape own = shape;
    own[1] = channels;
    return zeros(node, own, node.dtype(input));
  };
  const ValueId squares = square(node, input);
  const ValueId neighbours = builder.reindex(builder.concat({margin(before), squares, margin(after)}, 1),
                                             joined({before + 1 + after}, shape), [](Coordinates at) {
                                               at[2] += at[0];
                                               at.erase(at.begin());
                                               return at;
                                             });
  const ValueId sums = builder.reshape(builder.reduce(neighbours, Reduction::sum, {0}), shape);
  return {node.map({input, sums}, [&](const Scalars& x) {
    return cast(x[0] / raised(x[1] * alpha + bias, beta), node.dtype(node.input(0)));
  })};
}

Shape checked_sizes(Node& node, size_t position, std::string_view role) {
  Shape sizes = node.sizes(position, role);
  for (Index& size : sizes) {
    node.builder().require(size, {{format("its '{}' has the negative size ", role), ""}}, {size});
    size = max(size, 0);
  }
  return sizes;
}

Values max_unpool(Node& node) {
  graph::Builder& builder = node.builder();
  const ValueId input = node.input(0);
  const Shape spatial = spatial_shape(node, input);
  const size_t rank = spatial.size();
  required(node.integers("kernel_shape"), "kernel_shape");
  const Integers kernel = list_attribute(node, "kernel_shape", rank, 1);
  const Integers strides = list_attribute(node, "strides", rank, 1);
  const Integers pads = list_attribute(node, "pads", 2 * rank, 0);

  Shape shape = node.shape(input);
  const ValueId indices = node.cast(
      builder.with_shape(node.input(1), shape, "the sizes of the input and of its indices"), DType::i64);
  if (node.optional_input(2)) {
    shape = checked_sizes(node, 2, "output_shape");
    if (shape.size() != rank + 2)
      refuse(Fault::model, "'output_shape' must have {} sizes, but is {}", rank + 2, shape);
  } else {
    for (size_t i = 0; i < rank; ++i) {
      const Index size = (spatial[i] - 1) * strides[i] + kernel[i] - pads[i] - pads[rank + i];
      builder.require(size, {{"the padding leaves a result of the size ", ""}}, {size});
      shape[i + 2] = max(size, 0);
    }
  }
  require_not_negative(node, indices);
  const ValueId flat = builder.scatter(
      zeros(node, {element_count(shape)}, node.dtype(input)), input, {0}, {indices},
      [](const Coordinates&) { return Coordinates{0}; }, std::nullopt);
  return {builder.reshape(flat, shape)};
}

// The blocks are added into the padded image, which is then cut down.
Values col2im(Node& node) {
  graph::Builder& builder = node.builder();
  const ValueId input = node.input(0);
  const Shape shape = shape_of_rank(node, input, 3, "input");
  const Shape image = checked_sizes(node, 1, "image_shape");
  Geometry geometry =
      geometry_of(node, image, required(node.constant_integers(2, "block_shape"), "block_shape"));
  const Shape taps = taps_of(geometry.window);
  builder.require_equal(shape[2], element_count(geometry.result), "the numbers of blocks given and needed");
  const Shape planes{shape[0], shape[1] / element_count(taps)};

  Shape padded;
  std::vector<graph::SliceAxis> kept{{0, planes[0]}, {0, planes[1]}};
  for (size_t i = 0; i < image.size(); ++i) {
    kept.push_back({std::exchange(geometry.window[i].padding, 0), image[i]});
    padded.push_back(kept.back().start + image[i] + geometry.after[i]);
  }
  const Shape blocks = joined(taps, geometry.result);
  const ValueId places = builder.iota(
      blocks, [&](const Coordinates& at) { return flatten(under_window(geometry.window, at), padded); });
  const ValueId sums = builder.scatter(
      zeros(node, joined(planes, {element_count(padded)}), node.dtype(input)),
      builder.reshape(input, joined(planes, blocks)), {2}, {places},
      [](const Coordinates& at) { return Coordinates{at[0], at[1], 0}; },
      node.dtype(input) == DType::boolean ? Reduction::max : Reduction::sum);
  return {builder.slice(builder.reshape(sums, joined(planes, padded)), kept)};
}

}  // namespace

std::vector<Operator> pooling_operators() {
  return {
      {"AveragePool", average_pool},
      {"Col2Im", col2im, "`block_shape` must be constant."},
      {"GlobalLpPool", global_lp_pool},
      {"LRN", local_response_normalization},
      {"LpPool", lp_pool},
      {"MaxPool", max_pool},
      {"MaxUnpool", max_unpool},
  };
}

}  // namespace strop::import::onnx
