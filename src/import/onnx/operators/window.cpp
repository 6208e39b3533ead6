// Convolution and pooling.
#include <algorithm>
#include <utility>

#include "import/onnx/operators.hpp"
#include "import/size_values.hpp"

namespace strop::import::onnx {
namespace {

using graph::Reduction;

struct Geometry {
  graph::Window window;
  Shape input;   ///< spatial axes only
  Shape after;   ///< the padding after the last element
  Shape result;  ///< spatial axes only
};

Shape spatial_shape(Node& node, ValueId value) {
  const Shape shape = node.shape(value);
  if (shape.size() < 3) refuse(Fault::model, "expected 3 or more axes, but found the shape {}", shape);
  return {shape.begin() + 2, shape.end()};
}

Integers checked(Integers values, std::string_view name, size_t count, int64_t least) {
  // Small enough that no product of two overflows.
  constexpr int64_t most = int64_t{1} << 30U;
  const auto is_valid = [&](int64_t value) { return value >= least && value <= most; };
  if (values.size() != count || !std::ranges::all_of(values, is_valid)) {
    refuse(Fault::model, "'{}' must be {} numbers from {} to {}, but is [{}]", name, count, least, most,
           join(values, ", "));
  }
  return values;
}

// An absent list is all `least`.
Integers list_attribute(Node& node, std::string_view name, size_t count, int64_t least) {
  return checked(node.integers(name).value_or(Integers(count, least)), name, count, least);
}

int64_t span_of(const graph::WindowAxis& axis) { return (axis.size - 1) * axis.dilation + 1; }

Index position_count(const graph::WindowAxis& axis, const Index& extent, const Index& after, bool rounds_up) {
  const Index room = axis.padding + extent + after - span_of(axis);
  // Rounding up adds no window that begins in the padding at the end.
  const Index last = rounds_up
                         ? min(ceil_divide(room, axis.stride), (axis.padding + extent - 1) / axis.stride)
                         : room / axis.stride;
  if (last.bounds().max < 0) {
    refuse(Fault::model, "a window that spans {} does not fit an axis of {} with padding of {}",
           span_of(axis), extent, axis.padding + after);
  }
  if (!is_never_negative(last)) {
    refuse(
        Fault::input,
        "a window that spans {} does not always fit an axis of {} with padding of {}. Narrow the range of {}",
        span_of(axis), extent, axis.padding + after, join(leaves(extent), " and "));
  }
  return last + 1;
}

Geometry geometry_of(Node& node, const Integers& kernel, bool rounds_up) {
  Geometry geometry{.input = spatial_shape(node, node.input(0))};
  const size_t rank = geometry.input.size();
  const Integers sizes = checked(kernel, "kernel_shape", rank, 1);
  const Integers strides = list_attribute(node, "strides", rank, 1);
  const Integers dilations = list_attribute(node, "dilations", rank, 1);
  const Integers pads = list_attribute(node, "pads", 2 * rank, 0);
  const std::string_view mode = node.text("auto_pad").value_or("NOTSET");
  const bool is_same = mode == "SAME_UPPER" || mode == "SAME_LOWER";
  if (!is_same && mode != "NOTSET" && mode != "VALID") refuse(Fault::model, "auto_pad cannot be '{}'", mode);

  for (size_t i = 0; i < rank; ++i) {
    const Index& extent = geometry.input[i];
    graph::WindowAxis axis{sizes[i], strides[i], dilations[i], mode == "NOTSET" ? pads[i] : 0};
    Index after = mode == "NOTSET" ? pads[rank + i] : 0;
    if (is_same) {
      const Index total = max(span_of(axis) - 1 - (extent - 1) % axis.stride, 0);
      axis.padding = (mode == "SAME_LOWER" ? total + 1 : total) / 2;
      after = total - axis.padding;
    }
    geometry.result.push_back(is_same ? ceil_divide(extent, axis.stride)
                                      : position_count(axis, extent, after, rounds_up));
    geometry.window.push_back(axis);
    geometry.after.push_back(after);
  }
  return geometry;
}

Geometry pool_geometry(Node& node) {
  const Integers kernel = required(node.integers("kernel_shape"), "kernel_shape");
  return geometry_of(node, kernel, node.integer("ceil_mode").value_or(0) != 0);
}

Values conv(Node& node) {
  graph::Builder& builder = node.builder();
  const ValueId filters = node.input(1);
  const Shape kernel = spatial_shape(node, filters);
  if (!is_static(kernel))
    refuse(Fault::unsupported, "the filters must have a fixed size, but have {}", kernel);
  const Geometry geometry =
      geometry_of(node, node.integers("kernel_shape").value_or(to_extents(kernel)), false);
  const ValueId result = builder.convolution(node.input(0), filters, geometry.window,
                                             node.integer("group").value_or(1), geometry.result);

  const std::optional<ValueId> bias = node.optional_input(2);
  if (!bias) return {result};
  Shape per_filter(kernel.size() + 2, 1);
  per_filter[1] = node.shape(filters)[0];
  if (node.shape(*bias) != Shape{per_filter[1]}) {
    refuse(Fault::model, "the bias must have one value for each of {} filters, but has the shape {}",
           per_filter[1], node.shape(*bias));
  }
  return {
      node.map({result, builder.reshape(*bias, per_filter)}, [](const Scalars& x) { return x[0] + x[1]; })};
}

Values max_pool(Node& node) {
  node.ignore("storage_order");  // of the indices, an output that is refused
  const Geometry geometry = pool_geometry(node);
  return {node.builder().window_reduce(node.input(0), Reduction::max, geometry.window, geometry.result)};
}

// How many taps of each window count towards its average.
ValueId tap_counts(Node& node, const Geometry& geometry, bool counts_padding, DType dtype) {
  graph::Window window = geometry.window;
  Shape counted{1, 1};
  bool all_count = true;
  Index taps = 1;
  for (size_t i = 0; i < window.size(); ++i) {
    graph::WindowAxis& axis = window[i];
    counted.push_back(geometry.input[i]);
    if (counts_padding) counted.back() += std::exchange(axis.padding, 0) + geometry.after[i];
    const Index reach = (geometry.result[i] - 1) * axis.stride + span_of(axis);
    all_count = all_count && axis.padding == 0 && always_at_most(reach, counted.back());
    taps *= axis.size;
  }
  const auto scalar = [&](const Index& value) {
    return node.map({}, [&](const Scalars&) { return graph::size_value(value, dtype); });
  };
  if (all_count) return scalar(taps);
  graph::Builder& builder = node.builder();
  return builder.window_reduce(builder.broadcast(scalar(1), counted), Reduction::sum, window,
                               geometry.result);
}

Values average_pool(Node& node) {
  const ValueId input = node.input(0);
  const Geometry geometry = pool_geometry(node);
  const bool counts_padding = node.integer("count_include_pad").value_or(0) != 0;
  const ValueId counts = tap_counts(node, geometry, counts_padding, node.dtype(input));
  const ValueId sums = node.builder().window_reduce(input, Reduction::sum, geometry.window, geometry.result);
  return {node.map({sums, counts}, [](const Scalars& x) { return x[0] / x[1]; })};
}

}  // namespace

std::vector<Operator> window_operators() {
  return {{"AveragePool", average_pool}, {"Conv", conv}, {"MaxPool", max_pool}};
}

}  // namespace strop::import::onnx
