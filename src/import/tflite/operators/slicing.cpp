// Operators that take parts of tensors, or pad them.
#include "import/onnx/operators/slicing.hpp"

#include <algorithm>

#include "import/onnx/operators/operands.hpp"
#include "import/tflite/codes.hpp"
#include "import/tflite/layout.hpp"
#include "import/tflite/operators.hpp"

namespace strop::import::tflite {
namespace {

// -1 as a size means all that follows.
Values slice(Node& node) {
  graph::Builder& builder = node.builder();
  const Layout layout(builder, {node.input(0)});
  const Shape from = node.shape(node.input(0));
  const std::optional<int64_t> most = onnx::slicing_limit(from).most;
  const std::vector<Index> begins = node.sizes(1, "begin", {0, most});
  const std::vector<Index> sizes = node.sizes(2, "size", {-1, most});
  if (begins.size() != from.size() || sizes.size() != from.size())
    refuse(Fault::model, "{} starts and {} sizes do not fit the shape {}", begins.size(), sizes.size(), from);
  std::vector<graph::SliceAxis> parts(from.size());
  for (size_t axis = 0; axis < from.size(); ++axis) {
    const Index room = from[axis] - begins[axis];
    const Index count = max(sizes[axis], clamp(-sizes[axis], 0, 1) * room);
    builder.require(min(min(begins[axis], sizes[axis] + 1), room - max(sizes[axis], 0)),
                    {{"", " elements from ", " on do not lie within an axis of ", ""}},
                    {sizes[axis], begins[axis], from[axis]});
    parts[layout.axis(static_cast<int64_t>(axis))] = {
        begins[axis], count.is_constant() ? count : clamp(count, 0, from[axis].bounds().max)};
  }
  return {layout.leave(builder.slice(layout.enter(node.input(0)), parts))};
}

// One entry of a strided slice's lists is one subscript of Python's, and the masks say of which kind.
class Subscripts {
 public:
  explicit Subscripts(Node& node)
      : node_(node),
        options_(node.options<schema::StridedSliceOptions>()),
        from_(node.shape(node.input(0))),
        limit_(onnx::slicing_limit(from_)),
        begins_(node.sizes(1, "begin", limit_)),
        ends_(node.sizes(2, "end", limit_)),
        steps_(node.sizes(3, "strides", limit_)) {
    constexpr size_t mask_bits = 32;
    if (ends_.size() != begins_.size() || steps_.size() != begins_.size() || begins_.size() > mask_bits)
      refuse(Fault::model, "it has {} starts, but {} ends and {} strides", begins_.size(), ends_.size(),
             steps_.size());
    for (size_t entry = 0; entry < begins_.size(); ++entry) add(entry);
    take_whole_axes(0);
  }

  [[nodiscard]] ValueId result() const {
    const Layout layout(node_.builder(), {node_.input(0)});
    std::vector<onnx::Stride> strides(strides_.size());
    for (int64_t axis = 0; const onnx::Stride& stride : strides_) strides[layout.axis(axis++)] = stride;
    Shape counts;
    for (const onnx::Stride& stride : strides) counts.push_back(stride.count);
    const ValueId part = node_.builder().reindex(layout.enter(node_.input(0)), counts, [&](Coordinates at) {
      for (size_t axis = 0; axis < at.size(); ++axis)
        at[axis] = strides[axis].first + at[axis] * strides[axis].step;
      return at;
    });
    return node_.builder().reshape(layout.leave(part), shape_);
  }

 private:
  static bool has(int32_t mask, size_t entry) { return ((static_cast<uint32_t>(mask) >> entry) & 1U) != 0; }

  void take_whole_axes(size_t left) {
    while (strides_.size() + left < from_.size()) {
      shape_.push_back(from_[strides_.size()]);
      strides_.push_back({0, shape_.back()});
    }
  }

  void add(size_t entry) {
    if (has(options_.ellipsis_mask(), entry)) {
      size_t left = 0;
      for (size_t later = entry + 1; later < begins_.size(); ++later)
        left += has(options_.new_axis_mask(), later) ? 0 : 1;
      take_whole_axes(left);
    } else if (has(options_.new_axis_mask(), entry)) {
      shape_.emplace_back(1);
    } else if (strides_.size() == from_.size()) {
      refuse(Fault::model, "it has more subscripts than the shape {} has axes", from_);
    } else if (has(options_.shrink_axis_mask(), entry)) {
      add_position(entry, from_[strides_.size()]);
    } else {
      add_range(entry, from_[strides_.size()]);
    }
  }

  void add_position(size_t entry, const Index& extent) {
    const Index position = has(options_.begin_mask(), entry) ? 0 : onnx::from_start(begins_[entry], extent);
    node_.builder().require(min(position, extent - 1 - position),
                            {{"the index ", " lies outside an axis of ", ""}}, {begins_[entry], extent});
    strides_.push_back({clamp(position, 0, max(extent - 1, 0)), 1});
  }

  void add_range(size_t entry, const Index& extent) {
    const Index& step = steps_[entry];
    node_.builder().require(max(step, -step) - 1, {{"a stride is 0"}});
    const Index backwards = clamp(-step, 0, 1);
    const Index begin = has(options_.begin_mask(), entry) ? -backwards : begins_[entry];
    const Index end = has(options_.end_mask(), entry) ? (1 - 2 * backwards) * *limit_.most
                      : options_.offset()             ? begin + ends_[entry]
                                                      : ends_[entry];
    onnx::Stride stride = onnx::stride_of(begin, end, step, extent);
    // Going backwards from before the first element gives nothing.
    stride.count *= max(1 - backwards, clamp(onnx::from_start(begin, extent) + 1, 0, 1));
    shape_.push_back(stride.count);
    strides_.push_back(stride);
  }

  Node& node_;
  const schema::StridedSliceOptions& options_;
  Shape from_;
  SizeLimit limit_;
  std::vector<Index> begins_;
  std::vector<Index> ends_;
  std::vector<Index> steps_;
  std::vector<onnx::Stride> strides_;  // for each axis of the input
  Shape shape_;
};

// One size may be -1, for the rest.
Values split_into(Node& node, ValueId input, int64_t named_axis, std::vector<Index> sizes) {
  graph::Builder& builder = node.builder();
  const Layout layout(builder, {input});
  const Index extent = node.shape(input)[axis_in(named_axis, node.shape(input).size())];
  Index total = 0;
  for (const Index& size : sizes) total += size;
  if (const auto open = std::ranges::find(sizes, Index(-1)); open != sizes.end()) {
    *open = extent - total - 1;
    total = extent;
  }
  builder.require_equal(total, extent, "the sum of the parts and the size that they split");
  Values parts;
  Index start = 0;
  for (const Index& size : sizes) {
    builder.require(size, {{"a part has the size ", ""}}, {size});
    parts.push_back(layout.leave(builder.slice(layout.enter(input), layout.axis(named_axis), {start, size})));
    start += size;
  }
  return parts;
}

Values split(Node& node) {
  const Shape shape = node.shape(node.input(1));
  const int64_t axis = node.constant_integer(0, "axis");
  const size_t count = std::max<size_t>(node.result_count(), 1);
  return split_into(node, node.input(1), axis,
                    Shape(count, shape[axis_in(axis, shape.size())] / static_cast<int64_t>(count)));
}

Values split_by_sizes(Node& node) {
  const std::optional<int64_t> most = onnx::slicing_limit(node.shape(node.input(0))).most;
  return split_into(node, node.input(0), node.constant_integer(2, "axis"),
                    node.sizes(1, "size_splits", {0, most}));
}

struct Margins {
  Shape before;
  Shape after;
};

Margins margins_of(Node& node, const Layout& layout) {
  const size_t rank = node.shape(node.input(0)).size();
  const std::vector<Index> listed = node.sizes(1, "paddings");
  if (listed.size() != 2 * rank)
    refuse(Fault::model, "expected {} paddings for {} axes, but found {}", 2 * rank, rank, listed.size());
  Margins margins{Shape(rank), Shape(rank)};
  for (size_t i = 0; i < listed.size(); ++i) {
    node.builder().require(listed[i], {{"a padding is ", ", but must not be negative"}}, {listed[i]});
    (i % 2 == 0 ? margins.before : margins.after)[layout.axis(static_cast<int64_t>(i / 2))] = listed[i];
  }
  return margins;
}

Values pad(Node& node) {
  graph::Builder& builder = node.builder();
  // Any image is turned, so that a convolution finds the padding right before it.
  const Layout layout = Layout::of_image(builder, node.input(0));
  const auto [before, after] = margins_of(node, layout);
  const ValueId input = layout.enter(node.input(0));
  const std::optional<ValueId> value = node.optional_input(2);
  if (!value) return {layout.leave(builder.pad(input, before, after, zero_of(node.declared_result())))};
  if (before.empty()) return {input};
  return {layout.leave(borrow(node, "Pad", {input, size_list(node, onnx::joined(before, after)), value}))};
}

Values mirror_pad(Node& node) {
  graph::Builder& builder = node.builder();
  const Layout layout(builder, {node.input(0)});
  const Margins margins = margins_of(node, layout);
  const ValueId input = layout.enter(node.input(0));
  const Shape from = node.shape(input);
  // The mirror lies on the edge's element, or beside it.
  const int64_t repeated =
      node.options<schema::MirrorPadOptions>().mode() == schema::MirrorPadMode::SYMMETRIC ? 1 : 0;
  Shape shape = from;
  for (size_t axis = 0; axis < from.size(); ++axis) {
    const Index reach = max(margins.before[axis], margins.after[axis]);
    builder.require(max(from[axis] - 1 + repeated, 0) - reach,
                    {{"an axis of ", " is too short to mirror ", " elements"}}, {from[axis], reach});
    shape[axis] += margins.before[axis] + margins.after[axis];
  }
  return {layout.leave(builder.reindex(input, shape, [&](Coordinates at) {
    for (size_t axis = 0; axis < at.size(); ++axis) {
      if (shape[axis] == from[axis]) continue;
      const Index position = at[axis] - margins.before[axis];
      const Index ahead = max(position, -position - repeated);
      at[axis] = max(min(ahead, 2 * from[axis] - 2 + repeated - ahead), 0);
    }
    return at;
  }))};
}

// A start is moved so that the update fits.
Values dynamic_update_slice(Node& node) {
  graph::Builder& builder = node.builder();
  const Shape room = node.shape(node.input(0));
  const Shape shape = shape_of_rank(node, node.input(1), room.size(), "update");
  const ValueId starts =
      node.cast(shaped(node, node.input(2), {std::ssize(room)}, "start_indices"), DType::i64);
  std::vector<size_t> axes;
  Values indices;
  for (size_t axis = 0; axis < room.size(); ++axis) {
    const Index spare = room[axis] - shape[axis];
    builder.require(spare, {{"an update of ", " does not fit an axis of ", ""}}, {shape[axis], room[axis]});
    if (spare == 0) continue;
    axes.push_back(axis);
    indices.push_back(node.map(
        {builder.slice(starts, 0, {static_cast<int64_t>(axis), 1}), builder.positions(shape, axis)},
        [&](const Scalars& x) {
          return min(max(x[0], graph::literal(0, DType::i64)), graph::size_value(spare, DType::i64)) + x[1];
        }));
  }
  if (axes.empty()) return {node.input(1)};
  return {builder.scatter(
      node.input(0), node.input(1), axes, indices, [](const Coordinates& at) { return at; }, std::nullopt)};
}

}  // namespace

std::vector<Operator> slicing_operators() {
  constexpr std::string_view constant_axes = "The axes must be constant.";
  return {
      moving("DYNAMIC_UPDATE_SLICE", dynamic_update_slice),
      moving("MIRROR_PAD", mirror_pad),
      {"PAD", pad},
      {"PADV2", pad},
      moving("SLICE", slice),
      moving("SPLIT", split, constant_axes),
      moving("SPLIT_V", split_by_sizes, constant_axes),
      moving("STRIDED_SLICE", [](Node& node) { return Values{Subscripts(node).result()}; }),
  };
}

}  // namespace strop::import::tflite
