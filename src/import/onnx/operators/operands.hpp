#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "base/half.hpp"
#include "import/onnx/node.hpp"

// What the operators that stand for whole layers share: checks of their operands, and small steps.
namespace strop::import::onnx {

using Axes = std::vector<size_t>;

inline Shape joined(Shape front, const Shape& middle, const Shape& back = {}) {
  front.insert(front.end(), middle.begin(), middle.end());
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

/// The sizes or coordinates from `first` on, without `end`.
inline Shape between(const Shape& items, size_t first, size_t end) {
  return {items.begin() + static_cast<ptrdiff_t>(first), items.begin() + static_cast<ptrdiff_t>(end)};
}

/// The shape of an operand that must have `rank` axes. `role` names it in a refusal.
Shape shape_of_rank(Node& node, ValueId value, size_t rank, std::string_view role);
/// The shape of one that must be [batch, channels, ...].
Shape shape_with_channels(Node& node, ValueId input);
/// An operand that must have exactly this shape.
ValueId shaped(Node& node, ValueId value, const Shape& shape, std::string_view role);
/// An operand that must broadcast to `shape`. The result has that rank, and each size is that shape's or 1.
ValueId broadcastable(Node& node, ValueId value, const Shape& shape);
/// A required attribute that counts something, and so is 1 or more.
int64_t count_attribute(Node& node, std::string_view name);

/// A floating-point operand in its working type.
ValueId widened(Node& node, ValueId value);

ValueId combine(Node& node, ScalarOp op, ValueId a, ValueId b);
/// A vector is a matrix of one row on the left and of one column on the right, and the result lacks that
/// axis.
ValueId multiply(graph::Builder& builder, ValueId left, ValueId right);
ValueId square(Node& node, ValueId value);
ValueId zeros(Node& node, const Shape& shape, DType dtype);
graph::Tensor integer_tensor(Extents extents, std::span<const int64_t> values);
/// One or more sizes as an i64 vector.
ValueId size_list(Node& node, const Shape& sizes);
/// For each element of a matrix with the last two sizes of `shape`, how far it lies above the main diagonal.
ValueId diagonal_offsets(Node& node, const Shape& shape);
/// Makes two axes of `axis`, of which the first has `parts` elements.
ValueId split_axis(Node& node, ValueId value, size_t axis, int64_t parts);
/// Makes one axis of those from `first` on.
ValueId merge_axes_from(Node& node, ValueId value, size_t first);
/// Gives each element along `axis` as often in a row as makes `size` in all.
ValueId repeat_to(Node& node, ValueId value, size_t axis, const Index& size);

/// i32 where it holds every position up to and with `size`: a vector has twice as many of those as of i64.
DType position_type(const Index& size);
/// Where along `axis`, which is kept, the first or last minimum or maximum is. A NaN counts as either.
ValueId position_of_extreme(Node& node, ValueId value, graph::Reduction extreme, size_t axis,
                            bool takes_last);

/// Ends the run if one of these i64 indices is negative, where a lookup would count it from the end.
void require_not_negative(Node& node, ValueId indices);

}  // namespace strop::import::onnx
