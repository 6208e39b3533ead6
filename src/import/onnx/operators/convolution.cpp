// Convolution and its transpose.
#include "import/onnx/operators/convolution.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/arithmetic.hpp"
#include "import/onnx/operators.hpp"

namespace strop::import::onnx {
namespace {

// The least positive number whose product with `value` leaves the remainder 1. The two have no common factor.
int64_t inverse_modulo(int64_t value, int64_t modulus) {
  value %= modulus;
  return value <= 1 ? 1 : (1 + modulus * (value - inverse_modulo(modulus, value))) / value;
}

// One axis of a transposed convolution. Tap `j × period + phase` carries input `i` to the position
// `(i + j × spacing) × stride + phase × dilation − padding`. So the taps of one phase make an ordinary
// convolution of unit stride, and the phases' results interleave.
struct Phases {
  Phases(graph::WindowAxis transposed, const Index& result)
      : axis(std::move(transposed)),
        common(std::gcd(axis.stride, axis.dilation)),
        period(axis.stride / common),
        spacing(axis.dilation / common),
        count(std::min(period, axis.size)),
        taps(ceil_divide(axis.size, period)),
        first(ceil_divide(axis.padding - (count - 1) * axis.dilation, axis.stride)),
        positions(max((axis.padding + result - 1) / axis.stride - first + 1, 1)),
        inverse(inverse_modulo(spacing, period)) {}

  [[nodiscard]] graph::WindowAxis window() const { return {taps, 1, spacing, (taps - 1) * spacing - first}; }
  [[nodiscard]] bool leaves_gaps() const { return count < axis.stride; }

  // It is `count` or more in a gap, which no tap reaches.
  [[nodiscard]] Index phase_at(const Index& at) const {
    return (at + axis.padding) / common * inverse % period + (at + axis.padding) % common * count;
  }
  [[nodiscard]] Index position_at(const Index& at) const {
    return (at + axis.padding - (spacing == 1 ? 0 : phase_at(at) * axis.dilation)) / axis.stride - first;
  }

  graph::WindowAxis axis;
  int64_t common;
  int64_t period;
  int64_t spacing;
  int64_t count;
  int64_t taps;
  Index first;  // of the convolution's positions that the result needs
  Index positions;
  int64_t inverse;  // of the spacing, modulo the period
};

Values conv(Node& node) {
  return {add_bias(node, convolve(node, node.input(0), node.input(1)), node.optional_input(2))};
}

Values conv_transpose(Node& node) {
  const ValueId input = node.input(0);
  const ValueId filters = node.input(1);
  const Geometry geometry = transposed_geometry(node, spatial_shape(node, input), kernel_of(node, filters));
  const ValueId result =
      convolve_transposed(node, input, filters, geometry, node.integer("group").value_or(1));
  return {add_bias(node, result, node.optional_input(2))};
}

}  // namespace

ValueId convolve(Node& node, ValueId input, ValueId filters) {
  const Geometry geometry = geometry_of(node, spatial_shape(node, input), kernel_of(node, filters));
  return node.builder().convolution(input, filters, geometry.window, node.integer("group").value_or(1),
                                    geometry.result);
}

ValueId convolve_transposed(Node& node, ValueId input, ValueId filters, const Geometry& geometry,
                            int64_t groups) {
  graph::Builder& builder = node.builder();
  const Index batch = node.shape(input)[0];
  const Index channels = node.shape(filters)[0];
  const Index members = node.shape(filters)[1];
  if (groups < 1 || channels % groups != 0)
    refuse(Fault::model, "{} channels cannot form {} groups", channels, groups);
  input = builder.with_shape(input, joined({batch, channels}, geometry.input),
                             "the channels of the input and of the filters");

  std::vector<Phases> axes;
  graph::Window window;
  Shape phases;
  Shape taps;
  Shape positions;
  for (size_t i = 0; i < geometry.window.size(); ++i) {
    const Phases& axis = axes.emplace_back(geometry.window[i], geometry.result[i]);
    window.push_back(axis.window());
    phases.emplace_back(axis.count);
    taps.emplace_back(axis.taps);
    positions.push_back(axis.positions);
  }

  // The new filters are [outer groups, phases..., inner ones]. A depthwise convolution stays one if each
  // phase reads its own copy of the channels.
  const bool is_depthwise = groups > 1 && channels == groups && members == 1;
  const Index inner = is_depthwise ? groups : members;
  const Shape order = joined(joined({is_depthwise ? 1 : groups}, phases), {inner});
  const Index count = element_count(order);
  const auto source_of_filter = [&](const Coordinates& at) {
    const Coordinates filter = unflatten(at[0], order);
    Coordinates from{filter[0] * (channels / groups) + at[1], filter.back()};
    if (is_depthwise) from = {filter.back(), 0};
    for (size_t i = 0; i < axes.size(); ++i)
      from.push_back((axes[i].taps - 1 - at[i + 2]) * axes[i].period + filter[i + 1]);
    return from;
  };
  const ValueId weights =
      builder.reindex(filters, joined({count, channels / groups}, taps), source_of_filter, 0.0);
  if (is_depthwise) {
    input = builder.reindex(input, joined({batch, count}, geometry.input), [&](Coordinates at) {
      at[1] = at[1] % groups;
      return at;
    });
  }
  const ValueId apart = builder.reshape(
      builder.convolution(input, weights, window, is_depthwise ? count.value() : groups, positions),
      joined(joined({batch}, order), positions));

  const auto source_of_result = [&](const Coordinates& at) {
    Coordinates from{at[0], at[1] / inner};
    for (size_t i = 0; i < axes.size(); ++i) from.push_back(axes[i].phase_at(at[i + 2]));
    from.push_back(at[1] % inner);
    for (size_t i = 0; i < axes.size(); ++i) from.push_back(axes[i].position_at(at[i + 2]));
    return from;
  };
  return builder.reindex(apart, joined({batch, members * groups}, geometry.result), source_of_result,
                         std::ranges::any_of(axes, &Phases::leaves_gaps) ? std::optional(0.0) : std::nullopt);
}

ValueId add_bias(Node& node, ValueId result, std::optional<ValueId> bias) {
  if (!bias) return result;
  Shape per_filter(node.shape(result).size(), 1);
  per_filter[1] = node.shape(result)[1];
  if (node.shape(*bias) != Shape{per_filter[1]}) {
    refuse(Fault::model, "the bias must have one value for each of {} filters, but has the shape {}",
           per_filter[1], node.shape(*bias));
  }
  return node.map({result, node.builder().reshape(*bias, per_filter)},
                  [](const Scalars& x) { return x[0] + x[1]; });
}

std::vector<Operator> convolution_operators() { return {{"Conv", conv}, {"ConvTranspose", conv_transpose}}; }

}  // namespace strop::import::onnx
