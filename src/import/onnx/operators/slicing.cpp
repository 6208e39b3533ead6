// Operators that take parts of tensors, or put parts together.
#include <algorithm>

#include "import/onnx/operators.hpp"

namespace strop::import::onnx {
namespace {

using graph::SliceAxis;

std::vector<SliceAxis> whole(const Shape& shape) {
  std::vector<SliceAxis> axes;
  for (const Index& extent : shape) axes.push_back({0, extent});
  return axes;
}

ValueId slice_along(Node& node, ValueId input, size_t axis, SliceAxis part) {
  std::vector<SliceAxis> axes = whole(node.shape(input));
  axes[axis] = std::move(part);
  return node.builder().slice(input, axes);
}

// Exporters write the largest integers for "to the end", and those would overflow in arithmetic.
int64_t within_reach(int64_t number, const Index& extent) {
  const int64_t reach = std::min(extent.bounds().max, int64_t{1} << 62U) + 1;
  return std::clamp(number, -reach, reach);
}

// A negative position counts from the end.
Index from_start(const Index& position, const Index& extent) {
  if (position.is_constant())
    return within_reach(position.value(), extent) + (position.value() < 0 ? extent : 0);
  if (position.bounds().min >= 0) return position;
  if (position.bounds().max < 0) return position + extent;
  refuse(Fault::unsupported, "the position {} is negative for only some sizes. Narrow their range", position);
}

SliceAxis slice_axis(const Index& start, const Index& end, int64_t step, const Index& extent) {
  if (step == 0) refuse(Fault::model, "a step is 0");
  step = within_reach(step, extent);
  if (step > 0) {
    const Index first = clamp(from_start(start, extent), 0, extent);
    const Index stop = clamp(from_start(end, extent), 0, extent);
    return {first, max(ceil_divide(stop - first, step), 0), step};
  }
  const Index first = min(max(from_start(start, extent), 0), extent - 1);
  const Index stop = clamp(from_start(end, extent), -1, extent - 1);
  return {first, max(ceil_divide(first - stop, -step), 0), step};
}

std::vector<Index> sizes_moved(Node& node, std::string_view name, int64_t opset, size_t position) {
  return node.opset() < opset ? to_shape(required(node.integers(name), name)) : node.sizes(position, name);
}

Values slice(Node& node) {
  const ValueId input = node.input(0);
  const Shape shape = node.shape(input);
  const std::vector<Index> starts = sizes_moved(node, "starts", 10, 1);
  const std::vector<Index> ends = sizes_moved(node, "ends", 10, 2);
  const size_t count = starts.size();
  const std::optional<Integers> listed = node.integers_moved("axes", 10, 3);
  const std::vector<size_t> axes =
      listed ? axes_in(*listed, shape.size()) : axes_between(0, std::min(count, shape.size()));
  const Integers steps = node.constant_integers(4, "steps").value_or(Integers(count, 1));
  if (ends.size() != count || axes.size() != count || steps.size() != count) {
    refuse(Fault::model, "it has {} starts, but {} ends, {} axes and {} steps", count, ends.size(),
           axes.size(), steps.size());
  }
  std::vector<SliceAxis> parts = whole(shape);
  for (size_t i = 0; i < count; ++i)
    parts[axes[i]] = slice_axis(starts[i], ends[i], steps[i], shape[axes[i]]);
  return {node.builder().slice(input, parts)};
}

std::vector<Index> split_sizes(Node& node, const Index& extent) {
  const auto count = static_cast<int64_t>(node.output_count());
  if (count == 0 || node.integer("num_outputs").value_or(count) != count) {
    refuse(Fault::model, "its {} outputs are not the number of parts", count);
  }
  if (node.opset() >= 13 && node.optional_input(1)) return node.sizes(1, "split");
  if (const std::optional<Integers> listed = node.integers("split")) return to_shape(*listed);
  // Since opset 18, the last part may be smaller.
  const Index part = ceil_divide(extent, count);
  std::vector<Index> sizes(node.output_count(), part);
  if (node.opset() >= 18 || !extent.is_constant()) sizes.back() = extent - part * (count - 1);
  return sizes;
}

Values split(Node& node) {
  const ValueId input = node.input(0);
  const Shape shape = node.shape(input);
  const size_t axis = axis_in(node.integer("axis").value_or(0), shape.size());
  const std::vector<Index> sizes = split_sizes(node, shape[axis]);
  Index total = 0;
  for (const Index& size : sizes) total += size;
  if (total != shape[axis] || sizes.size() != node.output_count()) {
    refuse(Fault::model, "parts of {} do not split an axis of {} into {} outputs", join(sizes, ", "),
           shape[axis], node.output_count());
  }
  Values parts;
  Index start = 0;
  for (const Index& size : sizes) {
    parts.push_back(slice_along(node, input, axis, {start, size}));
    start += size;
  }
  return parts;
}

// Positions as runs with even steps.
std::vector<SliceAxis> runs_of(const std::vector<Index>& positions) {
  std::vector<SliceAxis> runs;
  for (size_t i = 0; i < positions.size(); ++i) {
    const std::optional<Index> step = i == 0 ? std::nullopt : std::optional(positions[i] - positions[i - 1]);
    if (step && step->is_constant() && (runs.back().count == 1 || runs.back().step == step->value())) {
      runs.back().count += 1;
      runs.back().step = step->value();
    } else {
      runs.push_back({positions[i], 1});
    }
  }
  if (runs.empty()) runs.push_back({0, 0});
  return runs;
}

Values gather(Node& node) {
  const ValueId data = node.input(0);
  Shape shape = node.shape(data);
  const size_t axis = axis_in(node.integer("axis").value_or(0), shape.size());
  const Index extent = shape[axis];
  std::vector<Index> positions = node.sizes(1, "indices");
  for (Index& position : positions) {
    const Index inside = from_start(position, extent);
    if (!always_at_most(0, inside) || !always_at_most(inside + 1, extent)) {
      refuse(Fault::model, "the index {} can lie outside an axis of {}", position, extent);
    }
    position = inside;
  }

  // Each run is a slice. Those of a constant are folded away, but the others become code.
  constexpr size_t most_runs = 64;
  const std::vector<SliceAxis> runs = runs_of(positions);
  if (runs.size() > most_runs && !node.is_constant(data)) {
    refuse(Fault::unsupported,
           "its indices form {} evenly spaced runs, but {} is the most unless the data is constant",
           runs.size(), most_runs);
  }
  Values parts;
  for (const SliceAxis& run : runs) parts.push_back(slice_along(node, data, axis, run));
  const Shape indices = node.shape(node.input(1));
  shape.insert(shape.erase(shape.begin() + static_cast<ptrdiff_t>(axis)), indices.begin(), indices.end());
  return {node.builder().reshape(node.builder().concat(parts, axis), shape)};
}

Values concat(Node& node) {
  const Values inputs = node.inputs();
  const size_t axis = axis_in(required(node.integer("axis"), "axis"), node.shape(inputs[0]).size());
  return {node.builder().concat(inputs, axis)};
}

Values pad(Node& node) {
  const std::string_view mode = node.text("mode").value_or("constant");
  if (mode != "constant") refuse(Fault::unsupported, "the mode '{}' is not supported, only 'constant'", mode);
  const ValueId input = node.input(0);
  const size_t rank = node.shape(input).size();
  const std::vector<Index> pads = sizes_moved(node, "pads", 11, 1);
  const std::optional<double> fill =
      node.opset() < 11 ? node.real("value") : node.constant_number(2, "constant_value");
  const std::optional<Integers> listed = node.constant_integers(3, "axes");
  const std::vector<size_t> axes = listed ? axes_in(*listed, rank) : axes_between(0, rank);
  if (pads.size() != 2 * axes.size()) {
    refuse(Fault::model, "expected {} pads for {} axes, but found {}", 2 * axes.size(), axes.size(),
           pads.size());
  }
  Shape before(rank);
  Shape after(rank);
  for (size_t i = 0; i < axes.size(); ++i) {
    before[axes[i]] = pads[i];
    after[axes[i]] = pads[axes.size() + i];
  }
  return {node.builder().pad(input, before, after, fill.value_or(0))};
}

}  // namespace

std::vector<Operator> slicing_operators() {
  return {{"Concat", concat}, {"Gather", gather}, {"Pad", pad}, {"Slice", slice}, {"Split", split}};
}

}  // namespace strop::import::onnx
