// Operators that read or write the elements that a tensor of indices names, or that find such indices.
#include <algorithm>
#include <limits>

#include "import/onnx/operators/operands.hpp"
#include "import/tflite/codes.hpp"
#include "import/tflite/operators.hpp"

namespace strop::import::tflite {
namespace {

using onnx::between;
using onnx::joined;

// The first `batch` axes of the indices run along with the data's.
Values gather(Node& node) {
  graph::Builder& builder = node.builder();
  const auto& options = node.options<schema::GatherOptions>();
  const ValueId data = node.input(0);
  if (options.batch_dims() == 0)
    return {borrow(node, "Gather", {data, node.input(1)}, {{"axis", options.axis()}})};
  const Shape from = node.shape(data);
  const Shape given = node.shape(node.input(1));
  const size_t axis = axis_in(options.axis(), from.size());
  const size_t batch =
      options.batch_dims() == std::ssize(given) ? given.size() : axis_in(options.batch_dims(), given.size());
  if (batch > axis) refuse(Fault::model, "its {} batch axes must come before its axis {}", batch, axis);
  const Shape taken = between(given, batch, given.size());
  const Shape inner = between(from, axis + 1, from.size());
  const ValueId indices = shaped(node, node.input(1), joined(between(from, 0, batch), taken), "indices");
  const Shape spread =
      joined(joined(between(from, 0, batch), Shape(axis - batch, 1)), taken, Shape(inner.size(), 1));
  return {builder.gather(data, {axis}, {builder.reshape(indices, spread)},
                         joined(between(from, 0, axis), taken, inner), [&](const Coordinates& at) {
                           return joined(between(at, 0, axis), {0},
                                         between(at, axis + taken.size(), at.size()));
                         })};
}

Values gather_nd(Node& node) { return {borrow(node, "GatherND", {node.input(0), node.input(1)})}; }

// Only the rows that are taken are dequantised.
Values embedding_lookup(Node& node) {
  graph::Builder& builder = node.builder();
  const ValueId ids = node.input(0);
  const ValueId rows = builder.take(node.input(1), ids, 0);
  const std::optional<Codes> codes = codes_of(node.declared_input(1));
  if (!codes || !is_float(node.result_type())) return {node.cast(rows, node.result_type())};
  if (codes->scales.size() > 1 && codes->axis != 0) return {builder.take(real_weights(node, 1), ids, 0)};
  ValueId scales = along_axis(builder, codes->scales, DType::f32, 0, node.shape(node.input(1)).size());
  if (codes->scales.size() > 1) scales = builder.take(scales, ids, 0);
  // The codes are signed and symmetric, whichever type the file gives them.
  return {node.map({rows, scales},
                   [](const Scalars& x) { return cast(reinterpret(x[0], DType::i8), DType::f32) * x[1]; })};
}

Values scatter_nd(Node& node) {
  const ValueId updates = node.input(1);
  const ValueId empty = zeros(node, node.sizes(2, "shape"), node.dtype(updates));
  return {borrow(node, "ScatterND", {empty, node.input(0), updates}, {{"reduction", "add"}})};
}

Values sparse_to_dense(Node& node) {
  graph::Builder& builder = node.builder();
  Shape given = node.shape(node.input(0));
  if (given.size() < 2) given = {element_count(given), 1};
  const ValueId empty = builder.broadcast(builder.reshape(node.input(3), {}), node.sizes(1, "output_shape"));
  return {
      borrow(node, "ScatterND",
             {empty, builder.reshape(node.input(0), given), builder.broadcast(node.input(2), {given[0]})})};
}

// A negative segment drops its row, which goes to one more that is cut off.
ValueId by_segments(Node& node, graph::Reduction reduction, const Index& count) {
  graph::Builder& builder = node.builder();
  const ValueId data = node.input(0);
  const Shape shape = node.shape(data);
  const size_t rank = node.shape(node.input(1)).size();
  if (rank > shape.size()) refuse(Fault::model, "segments of rank {} do not fit the shape {}", rank, shape);
  builder.require(count, {{"the number of segments is ", ""}}, {count});
  const Shape inner = between(shape, rank, shape.size());
  const ValueId segments =
      builder.reshape(shaped(node, node.input(1), between(shape, 0, rank), "segment_ids"),
                      joined(between(shape, 0, rank), Shape(inner.size(), 1)));
  const ValueId rows = node.map({segments}, [&](const Scalars& x) {
    const Scalar segment = cast(x[0], DType::i64);
    const Scalar spare = graph::size_value(count, DType::i64);
    // One that is too large lands past the spare row, and so is reported.
    return select(less(segment, graph::literal(0, DType::i64)), spare,
                  select(less(segment, spare), segment, segment + 1));
  });
  const DType dtype = node.dtype(data);
  constexpr double greatest = std::numeric_limits<float>::max();
  const double start = std::clamp(identity_of(reduction, dtype), -greatest, greatest);
  const ValueId all = builder.scatter(
      builder.broadcast(builder.scalar(start, dtype), joined({count + 1}, inner)), data, {0}, {rows},
      [&](const Coordinates& at) { return joined({0}, between(at, rank, at.size())); }, reduction);
  return builder.slice(all, 0, {0, count});
}

template <graph::Reduction reduction>
Values unsorted_segments(Node& node) {
  return {by_segments(node, reduction, node.as_size(node.input(2), "segments"))};
}

Values segment_sum(Node& node) {
  shape_of_rank(node, node.input(1), 1, "segment_ids");
  const ValueId count =
      node.map({node.builder().reduce(node.input(1), graph::Reduction::max, {0})},
               [](const Scalars& x) { return max(x[0], graph::literal(-1, x[0].dtype)) + 1; });
  return {by_segments(node, graph::Reduction::sum, node.as_size(count, "segments"))};
}

// A negative index is nowhere on.
Values one_hot(Node& node) {
  graph::Builder& builder = node.builder();
  Shape shape = node.shape(node.input(0));
  const size_t axis = axis_in(node.options<schema::OneHotOptions>().axis(), shape.size() + 1);
  const Index depth = node.as_size(node.input(1), "depth", element_count(shape).bounds().max);
  shape.insert(shape.begin() + static_cast<ptrdiff_t>(axis), 1);
  const ValueId indices = builder.reshape(node.input(0), shape);
  shape[axis] = depth;
  return {node.map({indices, builder.positions(shape, axis), builder.reshape(node.input(2), {}),
                    builder.reshape(node.input(3), {})},
                   [](const Scalars& x) { return select(equal(cast(x[0], DType::i64), x[1]), x[2], x[3]); })};
}

Values reverse_sequence(Node& node) {
  const auto& options = node.options<schema::ReverseSequenceOptions>();
  return {borrow(node, "ReverseSequence", {node.input(0), node.input(1)},
                 {{"batch_axis", options.batch_dim()}, {"time_axis", options.seq_dim()}})};
}

Values top_k(Node& node) {
  const Values results = borrow_all(node, "TopK", {node.input(0), node.input(1)}, {}, 2);
  return {results[0], node.cast(results[1], node.result_type(1))};
}

Values where(Node& node) {
  const ValueId coordinates = node.builder().transpose(borrow(node, "NonZero", {node.input(0)}), {1, 0});
  return {node.cast(coordinates, node.result_type())};
}

Values unique(Node& node) {
  const Values results = borrow_all(node, "Unique", {node.input(0)}, {{"sorted", 0}}, 3);
  return {results[0], node.cast(results[2], node.result_type(1))};
}

}  // namespace

std::vector<Operator> indexing_operators() {
  using graph::Reduction;
  return {
      {"EMBEDDING_LOOKUP", embedding_lookup},
      moving("GATHER", gather),
      moving("GATHER_ND", gather_nd),
      {"ONE_HOT", one_hot},
      moving("REVERSE_SEQUENCE", reverse_sequence),
      {"SCATTER_ND", scatter_nd},
      {"SEGMENT_SUM", segment_sum},
      {"SPARSE_TO_DENSE", sparse_to_dense},
      {"TOPK_V2", top_k},
      {"UNIQUE", unique},
      {"UNSORTED_SEGMENT_MAX", unsorted_segments<Reduction::max>},
      {"UNSORTED_SEGMENT_MIN", unsorted_segments<Reduction::min>},
      {"UNSORTED_SEGMENT_PROD", unsorted_segments<Reduction::product>},
      {"UNSORTED_SEGMENT_SUM", unsorted_segments<Reduction::sum>},
      {"WHERE", where},
  };
}

}  // namespace strop::import::tflite
