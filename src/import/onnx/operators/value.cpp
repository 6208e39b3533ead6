// Operators that make a value, or pass one on.
#include <algorithm>

#include "graph/elements.hpp"
#include "import/onnx/operators.hpp"
#include "import/onnx/operators/operands.hpp"

namespace strop::import::onnx {
namespace {

graph::Tensor constant_value(Node& node) {
  if (const auto tensor = node.tensor("value")) return *tensor;
  if (const auto tensor = node.tensor("sparse_value")) return *tensor;
  if (const auto real = node.real("value_float")) return graph::from_doubles(DType::f32, {}, {*real});
  if (const auto reals = node.reals("value_floats"))
    return graph::from_doubles(DType::f32, {std::ssize(*reals)}, *reals);
  if (const auto integer = node.integer("value_int")) return integer_tensor({}, Integers{*integer});
  if (const auto integers = node.integers("value_ints"))
    return integer_tensor({std::ssize(*integers)}, *integers);
  node.check_all_read();
  refuse(Fault::model, "it has no value");
}

Values constant(Node& node) { return {node.builder().constant(constant_value(node))}; }

Values constant_of_shape(Node& node) {
  graph::Builder& builder = node.builder();
  const ValueId value = builder.constant(node.tensor("value").value_or(graph::Tensor::zeros(DType::f32, {})));
  return {builder.broadcast(builder.reshape(value, {}), node.sizes(0, "shape"))};
}

Values shape(Node& node) {
  const Shape all = node.shape(node.input(0));
  const int64_t rank = std::ssize(all);
  const auto position = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const int64_t start = position(node.integer("start").value_or(0));
  const int64_t end = std::max(position(node.integer("end").value_or(rank)), start);
  const Shape sizes(all.begin() + start, all.begin() + end);

  if (!is_static(sizes)) return {size_list(node, sizes)};
  return {node.builder().constant(integer_tensor({end - start}, to_extents(sizes)))};
}

Values size(Node& node) { return {node.size_value(element_count(node.shape(node.input(0))))}; }

ValueId scalar_input(Node& node, size_t position) { return node.builder().reshape(node.input(position), {}); }

// ceil((limit - start) / delta), or anything below 1 where the range is empty.
Scalar range_length(const Scalars& x, bool has_unit_steps) {
  const DType wide = is_float(x[0].dtype) ? DType::f64 : DType::i64;
  Scalar span = cast(x[1], wide) - cast(x[0], wide);
  const Scalar delta = cast(x[2], wide);
  if (wide == DType::f64) return cast(-graph::apply(ScalarOp::floor, {-(span / delta)}), DType::i64);
  if (has_unit_steps) return span;
  // Without a sign, the sum cannot overflow.
  const Scalar zero = graph::literal(0, wide);
  const Scalar ahead = cast(max(select(less(delta, zero), -span, span), zero), DType::u64);
  const Scalar pace = cast(graph::apply(ScalarOp::abs, {delta}), DType::u64);
  return cast((ahead + pace - 1) / pace, DType::i64);
}

Values range(Node& node) {
  const Values inputs{scalar_input(node, 0), scalar_input(node, 1), scalar_input(node, 2)};
  const DType dtype = node.dtype(inputs[0]);
  if (node.dtype(inputs[1]) != dtype || node.dtype(inputs[2]) != dtype || dtype == DType::boolean) {
    refuse(Fault::model, "its start, limit and delta must be numbers of one type");
  }
  const std::optional<double> step = node.single_number(inputs[2]);
  if (step == 0.0) refuse(Fault::model, "its delta is 0");
  const ValueId length = node.map(inputs, [&](const Scalars& x) { return range_length(x, step == 1.0); });
  const Shape shape = node.size_values().bind(node.builder(), length, "length", {{.saturates = true}}, 1);

  const DType stash = dtype_of(node.integer("stash_type").value_or(1), "its stash_type");
  const DType exact = !is_float(dtype) ? DType::i64 : size_of(dtype) == 2 ? stash : dtype;
  const SizeValues::Elements start = node.size_values().elements(inputs[0]);
  const SizeValues::Elements delta = node.size_values().elements(inputs[2]);
  if (start && delta) {
    const auto value = [&](const Coordinates& at) { return start->front() + at[0] * delta->front(); };
    return {node.cast(node.builder().iota(shape, value), dtype)};
  }
  return {node.map({inputs[0], node.builder().positions(shape, 0), inputs[2]}, [&](const Scalars& x) {
    return cast(cast(x[0], exact) + cast(x[1], exact) * cast(x[2], exact), dtype);
  })};
}

Values eye_like(Node& node) {
  const ValueId input = node.input(0);
  const Shape shape = node.shape(input);
  if (shape.size() != 2) refuse(Fault::model, "expected a matrix, but found the shape {}", shape);
  const std::optional<int64_t> named = node.integer("dtype");
  const DType dtype = named ? dtype_of(*named, "its result") : node.dtype(input);
  const Scalar k = graph::size_value(node.integer("k").value_or(0), DType::i64);
  return {node.map({diagonal_offsets(node, shape)},
                   [&](const Scalars& x) { return cast(equal(x[0], k), dtype); })};
}

Values trilu(Node& node) {
  const ValueId input = node.input(0);
  const Shape shape = node.shape(input);
  if (shape.size() < 2) refuse(Fault::model, "expected matrices, but found the shape {}", shape);
  const bool upper = node.flag("upper", true);
  const ValueId k = node.optional_input(1) ? scalar_input(node, 1) : node.size_value(0);
  return {node.map({input, diagonal_offsets(node, shape), k}, [&](const Scalars& x) {
    return select(upper ? less(x[1], x[2]) : less(x[2], x[1]), graph::literal(0, x[0].dtype), x[0]);
  })};
}

Values one_hot(Node& node) {
  graph::Builder& builder = node.builder();
  const ValueId indices = node.input(0);
  Shape shape = node.shape(indices);
  const size_t axis = axis_in(node.integer("axis").value_or(-1), shape.size() + 1);
  const Index depth =
      node.as_size(node.cast(scalar_input(node, 1), DType::i64), "depth", element_count(shape).bounds().max);
  shape.insert(shape.begin() + static_cast<ptrdiff_t>(axis), 1);
  const ValueId spread = builder.reshape(node.cast(indices, DType::i64), shape);
  shape[axis] = depth;
  const ValueId pair = builder.reshape(node.input(2), {2});
  const bool counts_from_end = node.opset() >= 11 && node.dtype(indices) != DType::u64;
  const Values inputs{spread, builder.positions(shape, axis), builder.slice(pair, 0, {0, 1}),
                      builder.slice(pair, 0, {1, 1})};
  return {node.map(inputs, [&](const Scalars& x) {
    const Scalar from_end = x[1] - graph::size_value(depth, DType::i64);
    return select(counts_from_end ? equal(x[0], x[1]) | equal(x[0], from_end) : equal(x[0], x[1]), x[3],
                  x[2]);
  })};
}

Values identity(Node& node) { return {required(node.input_of_any_kind(0), "input")}; }

Values require_condition(Node& node) {
  const Index holds = node.translation().condition(node.input(1));
  node.builder().require(holds - 1, {{std::string(required(node.text("message"), "message"))}});
  return {node.input(0)};
}

Values dropout(Node& node) {
  node.ignore("ratio");
  node.ignore("seed");
  node.optional_input(1);  // the ratio matters only in training
  if (node.constant_number(2, "training_mode").value_or(0) != 0 && node.constant_number(1, "ratio") != 0.0) {
    refuse(Fault::unsupported, "training mode is not supported. Export the model in evaluation mode");
  }
  const ValueId input = node.input(0);
  const DType mask_type = node.opset() < 10 ? node.dtype(input) : DType::boolean;
  const ValueId kept = node.builder().constant(graph::from_doubles(mask_type, {}, {1}));
  return {input, node.builder().broadcast(kept, node.shape(input))};
}

}  // namespace

std::vector<Operator> value_operators() {
  return {
      {"Constant", constant},
      {"ConstantOfShape", constant_of_shape},
      {"Dropout", dropout, "Training mode is refused."},
      {"EyeLike", eye_like},
      {"Identity", identity},
      {"OneHot", one_hot},
      {"Range", range},
      {"Shape", shape},
      {"Size", size},
      {"Trilu", trilu},
      {"strop.Require", require_condition,
       "Passes on its first input. Where its second, one boolean, is false, the run ends with `message`."},
  };
}

}  // namespace strop::import::onnx
