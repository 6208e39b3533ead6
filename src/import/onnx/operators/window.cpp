#include "import/onnx/operators/window.hpp"

#include <algorithm>

#include "import/size_values.hpp"

namespace strop::import::onnx {
namespace {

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

enum class AutoPad : uint8_t { none, valid, same_upper, same_lower };

AutoPad auto_pad_of(Node& node) {
  const std::string_view mode = node.text("auto_pad").value_or("NOTSET");
  if (mode == "VALID") return AutoPad::valid;
  if (mode == "SAME_UPPER") return AutoPad::same_upper;
  if (mode == "SAME_LOWER") return AutoPad::same_lower;
  if (mode != "NOTSET" && !mode.empty()) refuse(Fault::model, "auto_pad cannot be '{}'", mode);
  return AutoPad::none;
}

bool keeps_size(AutoPad mode) { return mode == AutoPad::same_upper || mode == AutoPad::same_lower; }

Index padding_before(const Index& total, AutoPad mode) {
  return (mode == AutoPad::same_upper ? total : total + 1) / 2;
}

// With the padding that 'pads' gives, and no result yet.
Geometry explicit_geometry(Node& node, const Shape& input, const Integers& kernel, AutoPad mode) {
  const size_t rank = input.size();
  const Integers sizes = checked(kernel, "kernel_shape", rank, 1);
  const Integers strides = list_attribute(node, "strides", rank, 1);
  const Integers dilations = list_attribute(node, "dilations", rank, 1);
  Integers pads = list_attribute(node, "pads", 2 * rank, 0);
  if (mode != AutoPad::none) std::ranges::fill(pads, 0);
  Geometry geometry{.input = input};
  for (size_t i = 0; i < rank; ++i) {
    geometry.window.push_back({sizes[i], strides[i], dilations[i], pads[i]});
    geometry.after.emplace_back(pads[rank + i]);
  }
  return geometry;
}

Index position_count(Node& node, const graph::WindowAxis& axis, const Index& extent, const Index& after,
                     bool rounds_up) {
  const Index room = axis.padding + extent + after - span_of(axis);
  // Rounding up adds no window that begins in the padding at the end.
  const Index last = rounds_up
                         ? min(ceil_divide(room, axis.stride), (axis.padding + extent - 1) / axis.stride)
                         : room / axis.stride;
  if (is_never_negative(last)) return last + 1;
  node.builder().require(last,
                         {{format("a window that spans {} does not fit an axis of ", span_of(axis)),
                           format(" with padding of {}", axis.padding + after)}},
                         {extent});
  return max(last, 0) + 1;
}

}  // namespace

Shape spatial_shape(Node& node, ValueId value) {
  const Shape shape = node.shape(value);
  if (shape.size() < 3) refuse(Fault::model, "expected 3 or more axes, but found the shape {}", shape);
  return {shape.begin() + 2, shape.end()};
}

Integers list_attribute(Node& node, std::string_view name, size_t count, int64_t least) {
  return checked(node.integers(name).value_or(Integers(count, least)), name, count, least);
}

Geometry geometry_of(Node& node, const Shape& input, const Integers& kernel, bool rounds_up) {
  const AutoPad mode = auto_pad_of(node);
  Geometry geometry = explicit_geometry(node, input, kernel, mode);
  for (size_t i = 0; i < input.size(); ++i) {
    graph::WindowAxis& axis = geometry.window[i];
    if (keeps_size(mode)) {
      const Index total = max(span_of(axis) - 1 - (input[i] - 1) % axis.stride, 0);
      axis.padding = padding_before(total, mode);
      geometry.after[i] = total - axis.padding;
      geometry.result.push_back(ceil_divide(input[i], axis.stride));
    } else {
      // With auto_pad, the specification's sizes are the same for either rounding.
      geometry.result.push_back(
          position_count(node, axis, input[i], geometry.after[i], rounds_up && mode == AutoPad::none));
    }
  }
  return geometry;
}

Geometry transposed_geometry(Node& node, const Shape& input, const Integers& kernel) {
  const size_t rank = input.size();
  const AutoPad mode = auto_pad_of(node);
  Geometry geometry = explicit_geometry(node, input, kernel, mode);
  const Integers extra = list_attribute(node, "output_padding", rank, 0);
  Integers wanted = node.integers("output_shape").value_or(Integers{});
  // Some exporters include the batch and the channels.
  if (wanted.size() == rank + 2) wanted.erase(wanted.begin(), wanted.begin() + 2);
  if (!wanted.empty()) wanted = checked(wanted, "output_shape", rank, 0);

  for (size_t i = 0; i < rank; ++i) {
    graph::WindowAxis& axis = geometry.window[i];
    const Index full = (input[i] - 1) * axis.stride + span_of(axis) + extra[i];
    Index size = full - axis.padding - geometry.after[i];
    if (!wanted.empty() || keeps_size(mode)) {
      size = wanted.empty() ? input[i] * axis.stride : wanted[i];
      axis.padding = padding_before(keeps_size(mode) ? full - size : max(full - size, 0), mode);
    }
    node.builder().require(size, {{"the padding leaves a result of the size ", ""}}, {size});
    geometry.result.push_back(max(size, 0));
  }
  return geometry;
}

ValueId tap_counts(Node& node, const Geometry& geometry, bool counts_padding) {
  return node.builder().iota(geometry.result, [&](const Coordinates& at) {
    Index count = 1;
    for (size_t i = 0; const graph::WindowAxis& axis : geometry.window) {
      const Index before = counts_padding ? 0 : axis.padding;
      const Index end = axis.padding + geometry.input[i] + (counts_padding ? geometry.after[i] : 0);
      const Index start = at[i] * axis.stride;
      const bool ends_inside = always_at_most((geometry.result[i] - 1) * axis.stride + span_of(axis), end);
      const Index last = ends_inside ? axis.size : min(ceil_divide(end - start, axis.dilation), axis.size);
      count *= max(last - max(ceil_divide(before - start, axis.dilation), 0), 0);
      ++i;
    }
    return count;
  });
}

Integers kernel_of(Node& node, ValueId filters) {
  const Shape kernel = spatial_shape(node, filters);
  if (!is_static(node.shape(filters)))
    refuse(Fault::unsupported, "the filters must have a fixed shape, but have {}", node.shape(filters));
  if (const std::optional<Integers> given = node.integers("kernel_shape");
      given && to_shape(*given) != kernel)
    refuse(Fault::model, "'kernel_shape' is [{}], but the filters have {}", join(*given, ", "), kernel);
  return to_extents(kernel);
}

}  // namespace strop::import::onnx
