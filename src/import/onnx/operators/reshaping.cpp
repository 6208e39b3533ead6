// Operators that keep every element and give it another place.
#include <algorithm>

#include "import/onnx/operators.hpp"

namespace strop::import::onnx {
namespace {

// The size that -1 stands for. Equal dimensions cancel first, since a sum of terms divides nothing visibly.
// `Builder::reshape` requires that the rest divides evenly.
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
  if (divisor == 0 || (count.is_constant() && divisor.is_constant())) {
    refuse(Fault::model, "no size fits the -1 in its shape: {} is not a multiple of {}", count, divisor);
  }
  return count / divisor;
}

bool may_be_zero(const Index& size) { return size.bounds().min <= 0 && size.bounds().max >= 0; }

bool is_empty_without(const Shape& shape, const Index& size) {
  return std::ranges::any_of(shape,
                             [&](const Index& extent) { return divide_exactly(extent, size).has_value(); }) ||
         divide_exactly(element_count(shape), size);
}

// `size`, or `copied` where it is 0.
Index unless_zero(const Index& size, const Index& copied) {
  return max(size, copied * (1 - clamp(max(size, -size), 0, 1)) + min(size, 0));
}

// The shape that a list means, where no size in it can be -1 only sometimes, or 0 while the input has
// elements.
Shape resolved_shape(const Shape& from, const Shape& listed, bool zero_copies) {
  Shape shape = listed;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (zero_copies && shape[axis] == 0) shape[axis] = from[axis];
  }
  const auto open = std::ranges::find(shape, Index(-1));
  if (open != shape.end()) {
    *open = 1;
    *open = remaining_size(from, shape);
  }
  // A size that falls to 0 then copies the input's. That is valid only if another axis is empty instead.
  const bool has_other_zero = open != shape.end() || std::ranges::count_if(shape, may_be_zero) > 1;
  for (size_t axis = 0; zero_copies && has_other_zero && axis < std::min(shape.size(), from.size()); ++axis) {
    const Index& size = listed[axis];
    if (size.is_constant() || !may_be_zero(size) || is_empty_without({from[axis]}, size)) continue;
    shape[axis] = unless_zero(size, from[axis]);
    if (open != shape.end()) *open *= clamp(size, 0, 1);
  }
  return shape;
}

// The same for any list. The sizes at `varying` get symbols of their own, since the formulas for a 0 or -1
// that comes only in some runs would burden every later index.
Shape shape_in_run(Node& node, const Shape& from, Shape listed, const std::vector<size_t>& varying,
                   bool zero_copies) {
  graph::Builder& builder = node.builder();
  const Index count = element_count(from);
  const auto open = std::ranges::find(listed, Index(-1));
  Index open_count = 0;
  Index product = 1;
  Shape fixed;
  for (size_t axis = 0; axis < listed.size(); ++axis) {
    Index& size = listed[axis];
    builder.require(size + 1, {{"its shape has the size ", ""}}, {size});
    if (zero_copies && axis < from.size()) size = unless_zero(size, from[axis]);
    open_count += clamp(-size, 0, 1);
    product *= max(max(size, -size), 0);
    if (size != -1 && std::ranges::count(varying, axis) == 0) fixed.push_back(size);
  }
  builder.require(1 - open_count, {{"its shape may have one -1, but has ", ""}}, {open_count});
  builder.require(product - open_count, {{"no size fits the -1 in a shape that also has a 0"}});

  const int64_t most = count.bounds().max;
  const Interval others = element_count(fixed).bounds();
  const int64_t limit = default_size_limit(varying.size(), open != listed.end() ? most : others.max);
  Shape shape = listed;
  for (const size_t axis : varying) {
    const Index size = max(listed[axis], clamp(-listed[axis], 0, 1) * (count / product));
    if (varying.size() == 1 && open == listed.end() && others.min > 0) {
      shape[axis] = remaining_size(from, fixed);
      builder.require_equal(size, shape[axis], "the size in its shape and the one that keeps every element");
      continue;
    }
    const int64_t fitting = most > 0 && others.min > 0 ? most / others.min : limit;
    shape[axis] =
        builder.bind_size(node.size_value(size), format("size.{}", axis),
                          {count.bounds().min > 0 ? 1 : 0, std::max<int64_t>(std::min(fitting, limit), 1)});
  }
  return resolved_shape(from, shape, false);
}

Values reshape(Node& node) {
  const ValueId input = node.input(0);
  const Shape from = node.shape(input);
  const bool zero_copies = !node.flag("allowzero");
  const std::vector<std::optional<Index>> known = node.size_values().known_elements(node.input(1));
  // Beyond these limits a size is wrong anyway, and clamping leaves it wrong.
  Shape listed =
      node.sizes(1, "shape", {-2, std::max<int64_t>(element_count(from).bounds().max + 1, INT32_MAX), true});
  for (size_t axis = 0; axis < listed.size(); ++axis) listed[axis] = known[axis].value_or(listed[axis]);
  if (std::ranges::count(listed, Index(-1)) > 1 ||
      std::ranges::any_of(listed, [](const Index& size) { return size.bounds().max < -1; })) {
    refuse(Fault::model, "its shape may have one -1, and no other negative size");
  }
  std::vector<size_t> varying;
  for (size_t axis = 0; axis < listed.size(); ++axis) {
    const Index& size = listed[axis];
    if (zero_copies && size == 0) axis_in(static_cast<int64_t>(axis), from.size());
    if (size.is_constant()) continue;
    const bool may_copy = zero_copies && may_be_zero(size) && !is_empty_without(from, size);
    if (!known[axis] || !is_never_negative(size) || (may_copy && !is_never_negative(size - 1))) {
      varying.push_back(axis);
    }
  }
  return {node.builder().reshape(input, varying.empty()
                                            ? resolved_shape(from, listed, zero_copies)
                                            : shape_in_run(node, from, listed, varying, zero_copies))};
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

// Which axes go decides the rank. A size that depends on data stays, and the run checks that it is not 1.
std::vector<size_t> axes_of_one(Node& node, const Shape& shape) {
  std::vector<size_t> axes;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const Index& extent = shape[axis];
    if (extent == 1) axes.push_back(axis);
    if (extent == 1 || extent.bounds().min > 1 || extent.bounds().max < 1) continue;
    if (!node.builder().depends_on_data(extent)) {
      refuse(Fault::unsupported, "axis {} has the size {}, which is 1 only sometimes. Fix that size", axis,
             extent);
    }
    node.builder().require(
        max(extent - 2, -extent),
        {{format("axis {} has the size 1 in this run, which would change the rank. Name the axes to squeeze",
                 axis)}});
  }
  return axes;
}

Values squeeze(Node& node) {
  const ValueId input = node.input(0);
  Shape from = node.shape(input);
  const std::optional<Integers> listed = node.integers_moved("axes", 13, 1);
  const bool are_named = listed && (node.opset() >= 13 || !listed->empty());
  const std::vector<size_t> axes = are_named ? axes_in(*listed, from.size()) : axes_of_one(node, from);
  Shape shape;
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (std::ranges::count(axes, axis) == 0) {
      shape.push_back(from[axis]);
      continue;
    }
    node.builder().require(min(from[axis] - 1, 1 - from[axis]),
                           {{format("axis {} has the size ", axis), ", not 1"}}, {from[axis]});
    from[axis] = 1;
  }
  return {node.builder().reshape(node.builder().with_shape(input, from, "a squeezed size and 1"), shape)};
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
  graph::Builder& builder = node.builder();
  const ValueId input = node.input(0);
  Shape from = node.shape(input);
  const size_t count = node.size_values().known_elements(node.input(1)).size();
  from.insert(from.begin(), std::max(count, from.size()) - from.size(), 1);
  const size_t first = from.size() - count;
  std::vector<SizeLimit> limits(count);
  for (size_t i = 0; i < count; ++i) {
    const Interval extent = from[first + i].bounds();
    if (extent.min > 1) limits[i].most = extent.max;
  }
  const std::vector<Index> sizes =
      node.size_values().bind(builder, node.input(1), "shape", limits, element_count(from).bounds().max);

  Shape shape = from;
  for (size_t axis = first; const Index& size : sizes) {
    Index& common = shape[axis++];
    common = builder.broadcast_together({{common}, {size}})[0];
    if (size == common) continue;
    builder.require(max(min(size - common, common - size), min(size - 1, 1 - size)),
                    {{"the size ", " does not broadcast to ", ""}}, {size, common});
  }
  return {builder.broadcast(input, shape)};
}

struct Blocks {
  ValueId input;
  Shape shape;
  int64_t size;
  bool depth_last;  // within a pixel, whether the block's row and column come before the channel
};

Blocks blocks_of(Node& node) {
  const ValueId input = node.input(0);
  const std::string_view mode = node.text("mode").value_or("DCR");
  Blocks blocks{input, node.shape(input), required(node.integer("blocksize"), "blocksize"), mode == "DCR"};
  if (mode != "DCR" && mode != "CRD")
    refuse(Fault::model, "expected the mode 'DCR' or 'CRD', but found '{}'", mode);
  if (blocks.shape.size() != 4 || blocks.size < 1) {
    refuse(Fault::model,
           "expected an input of rank 4 and a positive block size, but found the shape {} and {}",
           blocks.shape, blocks.size);
  }
  return blocks;
}

Values depth_to_space(Node& node) {
  graph::Builder& builder = node.builder();
  const auto [input, from, block, depth_last] = blocks_of(node);
  const Index depth = from[1] / block / block;
  const ValueId whole = builder.with_shape(input, {from[0], depth * block * block, from[2], from[3]},
                                           "the channels and those that fill whole blocks");
  const ValueId moved =
      depth_last ? builder.transpose(builder.reshape(whole, {from[0], block, block, depth, from[2], from[3]}),
                                     {0, 3, 4, 1, 5, 2})
                 : builder.transpose(builder.reshape(whole, {from[0], depth, block, block, from[2], from[3]}),
                                     {0, 1, 4, 2, 5, 3});
  return {builder.reshape(moved, {from[0], depth, from[2] * block, from[3] * block})};
}

Values space_to_depth(Node& node) {
  graph::Builder& builder = node.builder();
  const auto [input, from, block, depth_last] = blocks_of(node);
  const Index rows = from[2] / block;
  const Index columns = from[3] / block;
  const ValueId whole = builder.with_shape(input, {from[0], from[1], rows * block, columns * block},
                                           "an image's size and the part of it in whole blocks");
  const ValueId split = builder.reshape(whole, {from[0], from[1], rows, block, columns, block});
  const ValueId moved = depth_last ? builder.transpose(split, {0, 3, 5, 1, 2, 4})
                                   : builder.transpose(split, {0, 1, 3, 5, 2, 4});
  return {builder.reshape(moved, {from[0], from[1] * block * block, rows, columns})};
}

}  // namespace

std::vector<Operator> reshaping_operators() {
  return {
      {"DepthToSpace", depth_to_space},
      {"Expand", expand},
      {"Flatten", flatten},
      {"Reshape", reshape},
      {"SpaceToDepth", space_to_depth},
      {"Squeeze", squeeze, "`axes` must be constant. Without it, no ranged size may include 1."},
      {"Transpose", transpose},
      {"Unsqueeze", unsqueeze, "`axes` must be constant."},
  };
}

}  // namespace strop::import::onnx
