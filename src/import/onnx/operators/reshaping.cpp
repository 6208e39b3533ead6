// Operators that keep every element and give it another place.
#include <algorithm>

#include "import/onnx/operators.hpp"

namespace strop::import::onnx {
namespace {

// The size that -1 stands for. Equal dimensions cancel first, since a sum of terms divides nothing visibly.
Index remaining_size(Shape from, const Shape& others) {
  Index divisor = 1;
  for (const Index& extent : others) {
    const auto same = std::ranges::find(from, extent);
    if (same != from.end() && extent != 0) {
      from.erase(same);
    } else {
      divisor *= extent;
    }
  }
  const Index count = element_count(from);
  if (const std::optional<Index> size = divide_exactly(count, divisor)) return *size;
  refuse(count.is_constant() && divisor.is_constant() ? Fault::model : Fault::unsupported,
         "no size fits the -1 in its shape: {} is not known to be a multiple of {}", count, divisor);
}

Values reshape(Node& node) {
  const ValueId input = node.input(0);
  const Shape from = node.shape(input);
  Shape shape = node.sizes(1, "shape");
  const bool zero_copies = node.integer("allowzero").value_or(0) == 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (zero_copies && shape[axis] == 0) shape[axis] = from[axis_in(static_cast<int64_t>(axis), from.size())];
  }
  if (const auto open = std::ranges::find(shape, Index(-1)); open != shape.end()) {
    *open = 1;
    if (std::ranges::any_of(shape, [](const Index& extent) { return extent.bounds().max < 0; })) {
      refuse(Fault::model, "its shape may have one -1, and no other negative size");
    }
    *open = remaining_size(from, shape);
  }
  return {node.builder().reshape(input, shape)};
}

Values flatten(Node& node) {
  const ValueId input = node.input(0);
  const Shape shape = node.shape(input);
  const int64_t axis = node.integer("axis").value_or(1);
  const auto split = axis == std::ssize(shape)
                         ? shape.end()
                         : shape.begin() + static_cast<ptrdiff_t>(axis_in(axis, shape.size()));
  return {node.builder().reshape(
      input, {element_count(Shape(shape.begin(), split)), element_count(Shape(split, shape.end()))})};
}

Values squeeze(Node& node) {
  const ValueId input = node.input(0);
  const Shape from = node.shape(input);
  const std::vector<size_t> axes =
      axes_in(node.integers_moved("axes", 13, 1).value_or(Integers{}), from.size());
  Shape shape;
  for (size_t axis = 0; axis < from.size(); ++axis) {
    const Index& extent = from[axis];
    const bool is_candidate = axes.empty() || std::ranges::find(axes, axis) != axes.end();
    if (is_candidate && extent == 1) continue;
    if (is_candidate && extent.bounds().min <= 1 && extent.bounds().max >= 1) {
      refuse(Fault::unsupported, "axis {} has the size {}, which is 1 only sometimes. Fix that size", axis,
             extent);
    }
    if (is_candidate && !axes.empty()) refuse(Fault::model, "axis {} has the size {}, not 1", axis, extent);
    shape.push_back(extent);
  }
  return {node.builder().reshape(input, shape)};
}

Values unsqueeze(Node& node) {
  const ValueId input = node.input(0);
  Shape shape = node.shape(input);
  const Integers listed = required(node.integers_moved("axes", 13, 1), "axes");
  std::vector<size_t> axes = axes_in(listed, shape.size() + listed.size());
  std::ranges::sort(axes);
  for (const size_t axis : axes) shape.insert(shape.begin() + static_cast<ptrdiff_t>(axis), 1);
  return {node.builder().reshape(input, shape)};
}

Values transpose(Node& node) {
  const ValueId input = node.input(0);
  const size_t rank = node.shape(input).size();
  std::vector<size_t> permutation = axes_between(0, rank);
  std::ranges::reverse(permutation);
  if (const std::optional<Integers> listed = node.integers("perm")) permutation = axes_in(*listed, rank);
  return {node.builder().transpose(input, permutation)};
}

Values expand(Node& node) {
  const ValueId input = node.input(0);
  return {node.builder().broadcast(
      input, node.builder().broadcast_together({node.shape(input), node.sizes(1, "shape")}))};
}

}  // namespace

std::vector<Operator> reshaping_operators() {
  return {
      {"Expand", expand},   {"Flatten", flatten},     {"Reshape", reshape},
      {"Squeeze", squeeze}, {"Transpose", transpose}, {"Unsqueeze", unsqueeze},
  };
}

}  // namespace strop::import::onnx
