// Operators that give elements other places, or make tensors from shapes.
#include <algorithm>

#include "import/onnx/bodies.hpp"
#include "import/onnx/operators/operands.hpp"
#include "import/tflite/codes.hpp"
#include "import/tflite/layout.hpp"
#include "import/tflite/operators.hpp"

namespace strop::import::tflite {
namespace {

using onnx::joined;

Translate with_inputs(std::string_view op) {
  return [op](Node& node) -> Values {
    const Values inputs = node.inputs();
    return {borrow(node, op, {inputs.begin(), inputs.end()})};
  };
}

// Early files have the shape among the options, where [0] means a scalar.
Values reshape(Node& node) {
  std::optional<ValueId> shape = node.optional_input(1);
  if (!shape || node.shape(*shape).size() != 1) {
    Integers listed = integers_of(node.options<schema::ReshapeOptions>().new_shape());
    if (listed == Integers{0}) listed.clear();
    shape = integer_list(node.builder(), listed);
  }
  return {borrow(node, "Reshape", {node.input(0), shape}, {{"allowzero", 1}})};
}

Values squeeze(Node& node) {
  const Integers axes = integers_of(node.options<schema::SqueezeOptions>().squeeze_dims());
  return {borrow(
      node, "Squeeze",
      {node.input(0), axes.empty() ? std::nullopt : std::optional(integer_list(node.builder(), axes))})};
}

Values transpose(Node& node) {
  return {borrow(node, "Transpose", {node.input(0)},
                 {{"perm", onnx::required(node.constant_integers(1, "perm"), "perm")}})};
}

Values reverse(Node& node) {
  ValueId value = node.input(0);
  const Shape shape = node.shape(value);
  for (const size_t axis :
       onnx::axes_in(onnx::required(node.constant_integers(1, "axis"), "axis"), shape.size()))
    value = node.builder().slice(value, axis, {shape[axis] - 1, shape[axis], -1});
  return {value};
}

// Each operand gets the result's scale first.
Values operands_to_join(Node& node, const Layout& layout) {
  Values inputs = layout.enter(node.inputs());
  const std::optional<Quantisation> to = quantisation_of(node.declared_result());
  for (size_t i = 0; to && i < inputs.size(); ++i) {
    const std::optional<Quantisation> from = quantisation_of(node.declared_input(i));
    if (!from || from == to) continue;
    inputs[i] = node.builder().map(
        {inputs[i]}, [&](const Scalars& x) { return requantised(x[0], *from, *to, node.result_type()); });
  }
  return inputs;
}

Values concatenation(Node& node) {
  const auto& options = node.options<schema::ConcatenationOptions>();
  Values inputs = node.inputs();
  // Scalars join as vectors of one element.
  if (node.shape(inputs[0]).empty()) return {onnx::stack(node.builder(), inputs, 0)};
  const Layout layout(node.builder(), inputs);
  const ValueId whole = node.builder().concat(operands_to_join(node, layout), layout.axis(options.axis()));
  return {layout.leave(clipped(node, whole, options.fused_activation_function()))};
}

Values pack(Node& node) {
  const size_t axis =
      axis_in(node.options<schema::PackOptions>().axis(), node.shape(node.input(0)).size() + 1);
  return {onnx::stack(node.builder(), operands_to_join(node, Layout(node.builder(), {})), axis)};
}

Values unpack(Node& node) {
  graph::Builder& builder = node.builder();
  const ValueId input = node.input(0);
  const size_t axis = axis_in(node.options<schema::UnpackOptions>().axis(), node.shape(input).size());
  const auto count = static_cast<int64_t>(node.result_count());
  builder.require_equal(node.shape(input)[axis], count, "the size of its axis and the number of its outputs");
  const ValueId rows = builder.move_axis(input, axis, 0);
  Values parts;
  while (std::ssize(parts) < count) parts.push_back(onnx::row_of(builder, rows, std::ssize(parts)));
  return parts;
}

// The blocks' sizes, and the margins before and after each of their axes.
struct Blocks {
  Shape sizes;
  Shape before;
  Shape after;
};

Blocks blocks_of(Node& node, size_t rank) {
  Blocks blocks{to_shape(onnx::required(node.constant_integers(1, "block_shape"), "block_shape"))};
  const std::vector<Index> margins = node.sizes(2, "margins");
  const auto is_positive = [](const Index& size) { return size.value() > 0; };
  if (blocks.sizes.size() >= rank || margins.size() != 2 * blocks.sizes.size() ||
      !std::ranges::all_of(blocks.sizes, is_positive)) {
    refuse(Fault::model, "blocks of {} with {} margins do not fit a tensor of rank {}", blocks.sizes,
           margins.size(), rank);
  }
  for (size_t i = 0; i < margins.size(); ++i) {
    node.builder().require(margins[i], {{"a margin is ", ", but must not be negative"}}, {margins[i]});
    (i % 2 == 0 ? blocks.before : blocks.after).push_back(margins[i]);
  }
  return blocks;
}

// The new batch is [place in the block..., old batch].
Values space_to_batch(Node& node) {
  const Shape from = node.shape(node.input(0));
  const Blocks blocks = blocks_of(node, from.size());
  Shape shape = from;
  shape[0] *= element_count(blocks.sizes);
  for (size_t i = 0; i < blocks.sizes.size(); ++i) {
    const Index padded = from[i + 1] + blocks.before[i] + blocks.after[i];
    node.builder().require(-(padded % blocks.sizes[i]),
                           {{"an axis of ", " does not split into blocks of ", ""}},
                           {padded, blocks.sizes[i]});
    shape[i + 1] = padded / blocks.sizes[i];
  }
  const auto source = [&](Coordinates at) {
    const Coordinates place = unflatten(at[0], joined(blocks.sizes, {from[0]}));
    at[0] = place.back();
    for (size_t i = 0; i < blocks.sizes.size(); ++i)
      at[i + 1] = at[i + 1] * blocks.sizes[i] + place[i] - blocks.before[i];
    return at;
  };
  return {node.builder().reindex(node.input(0), shape, source, zero_of(node.declared_input(0)))};
}

Values batch_to_space(Node& node) {
  const Shape from = node.shape(node.input(0));
  const Blocks blocks = blocks_of(node, from.size());
  const Index count = element_count(blocks.sizes);
  node.builder().require(-(from[0] % count), {{"a batch of ", " does not split into blocks of ", ""}},
                         {from[0], count});
  Shape shape = from;
  shape[0] = from[0] / count;
  for (size_t i = 0; i < blocks.sizes.size(); ++i)
    shape[i + 1] = from[i + 1] * blocks.sizes[i] - blocks.before[i] - blocks.after[i];
  return {node.builder().reindex(node.input(0), shape, [&](Coordinates at) {
    Coordinates place;
    for (size_t i = 0; i < blocks.sizes.size(); ++i) {
      place.push_back((at[i + 1] + blocks.before[i]) % blocks.sizes[i]);
      at[i + 1] = (at[i + 1] + blocks.before[i]) / blocks.sizes[i];
    }
    at[0] += flatten(place, blocks.sizes) * shape[0];
    return at;
  })};
}

Values shape_of(Node& node) {
  return {node.cast(borrow(node, "Shape", {node.input(0)}), node.result_type())};
}

Values rank_of(Node& node) {
  return {node.builder().scalar(static_cast<double>(node.shape(node.input(0)).size()), node.result_type())};
}

Values fill(Node& node) {
  return {node.builder().broadcast(node.builder().reshape(node.input(1), {}), node.sizes(0, "dims"))};
}

Values zeros_like(Node& node) {
  graph::Builder& builder = node.builder();
  return {builder.broadcast(builder.scalar(zero_of(node.declared_result()), node.result_type()),
                            node.shape(node.input(0)))};
}

Values broadcast_args(Node& node) {
  const Index length = max(shape_of_rank(node, node.input(0), 1, "shape")[0],
                           shape_of_rank(node, node.input(1), 1, "shape")[0]);
  const auto padded = [&](ValueId shape) {
    return node.builder().pad(shape, {length - node.shape(shape)[0]}, {0}, 1);
  };
  return {node.map({padded(node.input(0)), padded(node.input(1))}, [](const Scalars& x) {
    return select(equal(x[0], graph::literal(1, x[0].dtype)), x[1], x[0]);
  })};
}

// `matrices`, with each row of `diagonals` along its main diagonal.
Values with_diagonal(Node& node, ValueId matrices, ValueId diagonals) {
  graph::Builder& builder = node.builder();
  const Shape shape = node.shape(matrices);
  if (shape.size() < 2) refuse(Fault::model, "expected matrices, but found the shape {}", shape);
  const Index length = min(shape.end()[-2], shape.back());
  diagonals = shaped(node, diagonals, joined({shape.begin(), shape.end() - 2}, {length}), "diagonal");
  const ValueId spread = builder.reindex(diagonals, shape, [&](Coordinates at) {
    at.pop_back();
    at.back() = min(at.back(), length - 1);
    return at;
  });
  const ValueId above = diagonal_offsets(node, shape);
  return {node.map({above, spread, matrices}, [](const Scalars& x) {
    return select(equal(x[0], graph::literal(0, DType::i64)), x[1], x[2]);
  })};
}

Values matrix_diag(Node& node) {
  const Shape shape = node.shape(node.input(0));
  if (shape.empty()) refuse(Fault::model, "expected diagonals, but found a scalar");
  return with_diagonal(node, zeros(node, joined(shape, {shape.back()}), node.dtype(node.input(0))),
                       node.input(0));
}

Values matrix_set_diag(Node& node) { return with_diagonal(node, node.input(0), node.input(1)); }

}  // namespace

std::vector<Operator> shape_operators() {
  constexpr std::string_view constant_axes = "The axes must be constant.";
  constexpr std::string_view constant_blocks = "The blocks' shape must be constant.";
  return {
      moving("BATCH_TO_SPACE_ND", batch_to_space, constant_blocks),
      {"BROADCAST_ARGS", broadcast_args},
      moving("BROADCAST_TO", with_inputs("Expand")),
      moving("CONCATENATION", concatenation),
      moving("EXPAND_DIMS", with_inputs("Unsqueeze"), constant_axes),
      {"FILL", fill},
      {"MATRIX_DIAG", matrix_diag},
      {"MATRIX_SET_DIAG", matrix_set_diag},
      moving("PACK", pack),
      {"RANGE", with_inputs("Range")},
      {"RANK", rank_of},
      moving("RESHAPE", reshape),
      moving("REVERSE_V2", reverse, constant_axes),
      {"SHAPE", shape_of},
      moving("SPACE_TO_BATCH_ND", space_to_batch, constant_blocks),
      moving("SQUEEZE", squeeze),
      moving("TILE", with_inputs("Tile")),
      moving("TRANSPOSE", transpose, constant_axes),
      moving("UNPACK", unpack),
      {"ZEROS_LIKE", zeros_like},
  };
}

}  // namespace strop::import::tflite
