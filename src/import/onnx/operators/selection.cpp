// The operators that choose or order elements by their values, and those that accumulate along an axis.
#include <algorithm>
#include <functional>
#include <limits>
#include <utility>

#include "graph/elements.hpp"
#include "import/onnx/bodies.hpp"
#include "import/onnx/operators.hpp"

namespace strop::import::onnx {
namespace {

using graph::Builder;
using graph::Reduction;

constexpr double infinity = std::numeric_limits<double>::infinity();

ValueId flattened(Builder& b, ValueId value) { return b.reshape(value, {element_count(b.shape(value))}); }

// The elements move up by `distance` along the axis, and `fill` takes the first places.
ValueId shifted(Builder& b, ValueId value, size_t axis, int64_t distance, double fill) {
  const auto source = [&](Coordinates at) {
    at[axis] += -distance;
    return at;
  };
  return b.reindex(value, b.shape(value), source, fill);
}

// The positions of the true elements of a vector. A constant one gives a static shape.
ValueId true_positions(Node& node, ValueId mask) {
  Builder& b = node.builder();
  if (!node.is_constant(mask)) return b.compact(mask);
  const std::vector<double> flags = to_doubles(node.translation().known.tensor(mask));
  const int64_t count = std::ssize(flags) - std::ranges::count(flags, 0);
  return b.add(graph::Compact{count}, {mask}, {DType::i64, {count}});
}

// For each axis of `shape`, the coordinates of row-major positions in it.
Values coordinates_of(Node& node, ValueId positions, const Shape& shape) {
  Values coordinates;
  Shape inner = shape;
  for (const Index& extent : shape) {
    const bool is_outermost = element_count(inner) == element_count(shape);
    inner.erase(inner.begin());
    const Index stride = element_count(inner);
    if (is_outermost && stride == 1) {
      coordinates.push_back(positions);
      continue;
    }
    coordinates.push_back(node.builder().map({positions}, [&](const Scalars& x) {
      const Scalar whole = x[0] / graph::size_value(stride, DType::i64);
      return graph::apply(ScalarOp::remainder, {whole, graph::size_value(extent, DType::i64)});
    }));
  }
  return coordinates;
}

Values top_k(Node& node) {
  Builder& b = node.builder();
  const ValueId input = node.input(0);
  const size_t rank = node.shape(input).size();
  const size_t axis = axis_in(node.integer("axis").value_or(-1), rank);
  const Index count = node.opset() < 10
                          ? required(node.integer("k"), "k")
                          : node.single_size(1, "K", {.most = node.shape(input)[axis].bounds().max});
  const bool largest = node.flag("largest", true);
  node.ignore("sorted");
  const ValueId order =
      b.move_axis(b.sort(b.move_axis(input, axis, rank - 1), largest, count), rank - 1, axis);
  return {b.take_along(input, order, axis), order};
}

Values non_zero(Node& node) {
  Builder& b = node.builder();
  const ValueId input = node.input(0);
  const Shape shape = node.shape(input);
  const ValueId positions = true_positions(node, flattened(b, b.cast(input, DType::boolean)));
  if (shape.empty()) return {b.iota({0, b.shape(positions)[0]}, [](const Coordinates&) { return 0; })};
  return {stack(b, coordinates_of(node, positions, shape), 0)};
}

Values compress(Node& node) {
  Builder& b = node.builder();
  const std::optional<int64_t> axis = node.integer("axis");
  const ValueId input = axis ? node.input(0) : flattened(b, node.input(0));
  const ValueId condition = node.input(1);
  if (node.dtype(condition) != DType::boolean || node.shape(condition).size() != 1) {
    refuse(Fault::model, "its 'condition' must be a vector of booleans, but is {}", b.type(condition));
  }
  return {
      b.take(input, true_positions(node, condition), axis_in(axis.value_or(0), node.shape(input).size()))};
}

// The rows of a matrix, each sorted and divided into groups of equal elements.
struct Groups {
  ValueId order;   // the positions in ascending order
  ValueId begins;  // whether each of those is the first of its group
  ValueId ranks;   // the group of each element, where it lies in the row
};

Groups group_rows(Builder& b, ValueId rows) {
  const Shape shape = b.shape(rows);
  const ValueId order = b.sort(rows, false, shape[1]);
  const ValueId sorted = b.take_along(rows, order, 1);
  const ValueId begins =
      b.map({sorted, shifted(b, sorted, 1, 1, 0), b.positions(shape, 1)}, [](const Scalars& x) {
        const Scalar both_nan = !(equal(x[0], x[0]) | equal(x[1], x[1]));
        return equal(x[2], graph::literal(0, DType::i64)) | !(equal(x[0], x[1]) | both_nan);
      });
  const ValueId counted = b.scan(b.cast(begins, DType::i64), Reduction::sum, 1);
  const ValueId groups = b.map({counted}, [](const Scalars& x) { return x[0] - 1; });
  return {order, begins, b.scatter(groups, groups, {1}, {order}, std::identity{}, std::nullopt)};
}

// The same for whole columns, compared from the top down. Each round joins the ranks of two rows in one key.
Groups group_columns(Builder& b, ValueId matrix) {
  const Index columns = b.shape(matrix)[1];
  Groups groups = group_rows(b, b.reindex(matrix, {max(b.shape(matrix)[0], 1), columns}, std::identity{}, 0));
  while (b.shape(groups.ranks)[0] != 1) {
    const Shape halved{ceil_divide(b.shape(groups.ranks)[0], 2), columns};
    const auto every_other = [&](int64_t first) {
      const auto source = [&](const Coordinates& at) { return Coordinates{2 * at[0] + first, at[1]}; };
      return b.reindex(groups.ranks, halved, source, 0);
    };
    groups = group_rows(b, b.map({every_other(0), every_other(1)}, [&](const Scalars& x) {
      return x[0] * graph::size_value(columns, DType::i64) + x[1];
    }));
  }
  return {flattened(b, groups.order), flattened(b, groups.begins), flattened(b, groups.ranks)};
}

Values unique(Node& node) {
  Builder& b = node.builder();
  const std::optional<int64_t> named = node.integer("axis");
  const ValueId input = named ? node.input(0) : flattened(b, node.input(0));
  Shape rest = node.shape(input);
  const size_t axis = axis_in(named.value_or(0), rest.size());
  const Index length = std::exchange(rest[axis], 1);
  const Groups groups =
      group_columns(b, b.reshape(b.move_axis(input, axis, rest.size() - 1), {element_count(rest), length}));

  ValueId first = b.take(groups.order, true_positions(node, groups.begins), 0);
  ValueId inverse = groups.ranks;
  const Index count = b.shape(first)[0];
  if (!node.flag("sorted", true)) {
    const ValueId as_met = b.sort(first, false, count);
    first = b.take(first, as_met, 0);
    inverse = b.take(b.sort(as_met, false, count), inverse, 0);
  }
  const ValueId zeros = b.iota({count}, [](const Coordinates&) { return 0; });
  const ValueId ones = b.iota({length}, [](const Coordinates&) { return 1; });
  return {b.take(input, first, axis), first, inverse,
          b.scatter(zeros, ones, {0}, {inverse}, std::identity{}, Reduction::sum)};
}

ValueId corners_of(Node& node, ValueId boxes) {
  Builder& b = node.builder();
  const Shape shape = b.shape(boxes);
  const auto pair_from = [&](int64_t first) {
    return b.reindex(boxes, shape,
                     [&](const Coordinates& at) { return Coordinates{at[0], at[1], first + at[2] % 2}; });
  };
  const ValueId halves = b.constant(graph::from_doubles(node.dtype(boxes), {4}, {-0.5, -0.5, 0.5, 0.5}));
  return b.map({pair_from(0), pair_from(2), halves}, [](const Scalars& x) { return x[0] + x[1] * x[2]; });
}

// Exporters write the greatest i64 for no limit, so it is cut to the number of boxes before it is a size.
Index most_boxes(Node& node, const Index& boxes) {
  constexpr std::string_view role = "max_output_boxes_per_class";
  const std::optional<ValueId> given = node.optional_input(2);
  if (!given) return 0;
  const int64_t bound = std::max<int64_t>(boxes.bounds().max, 0);
  const SizeValues::Elements known =
      node.is_constant(*given) ? node.size_values().elements(*given) : std::nullopt;
  if (known && known->size() == 1) return std::clamp<int64_t>(known->front().value(), 0, bound);
  const ValueId cut =
      node.map({*given}, [&](const Scalars& x) { return clamp(x[0], 0, static_cast<double>(bound)); });
  return node.builder().bind_size(cut, role, {0, bound});
}

Values non_max_suppression(Node& node) {
  Builder& b = node.builder();
  ValueId boxes = node.input(0);
  ValueId scores = node.input(1);
  const Shape shape = b.shape(boxes);
  if (shape.size() != 3)
    refuse(Fault::model, "expected boxes [batch, count, 4], but found {}", b.type(boxes));
  boxes = b.with_shape(boxes, {shape[0], shape[1], 4}, "the numbers that describe a box");
  const int64_t centred = node.integer("center_point_box").value_or(0);
  if (centred != 0 && centred != 1)
    refuse(Fault::model, "'center_point_box' must be 0 or 1, but is {}", centred);
  if (centred == 1) boxes = corners_of(node, boxes);

  const std::optional<ValueId> overlap_limit = node.optional_input(3);
  const std::optional<ValueId> score_limit = node.optional_input(4);
  if (!score_limit) {
    // Then even a score of minus infinity counts.
    scores = b.map({scores}, [](const Scalars& x) {
      return max(x[0], graph::literal(std::numeric_limits<float>::lowest(), x[0].dtype));
    });
  }
  const ValueId overlap = overlap_limit ? *overlap_limit : b.scalar(0, DType::f32);
  const ValueId least = score_limit ? *score_limit : b.scalar(-infinity, DType::f32);
  const ValueId kept = b.suppress(boxes, scores, overlap, least, most_boxes(node, shape[1]));

  const ValueId slots = flattened(b, kept);
  const ValueId used = true_positions(
      node, b.map({slots}, [](const Scalars& x) { return less(graph::literal(-1, DType::i64), x[0]); }));
  Values columns = coordinates_of(node, used, b.shape(kept));
  columns.back() = b.take(slots, used, 0);
  return {stack(b, std::move(columns), 1)};
}

template <Reduction reduction>
Values cumulative(Node& node) {
  Builder& b = node.builder();
  ValueId value = node.input(0);
  const Shape shape = b.shape(value);
  const size_t axis = axis_in(node.constant_integer(1, "axis"), shape.size());
  const bool reverse = node.flag("reverse");
  const auto turned = [&](ValueId x) {
    return reverse ? b.slice(x, axis, {shape[axis] - 1, shape[axis], -1}) : x;
  };
  value = turned(value);
  if (node.flag("exclusive")) {
    value = shifted(b, value, axis, 1, identity_of(reduction, node.dtype(value)));
  }
  return {turned(b.scan(value, reduction, axis))};
}

Scalar log_add_exp(const Scalars& x) {
  const Scalar high = max(x[0], x[1]);
  // The difference of two equal infinities would be NaN.
  const Scalar gap = select(equal(x[0], x[1]), graph::literal(0, high.dtype), min(x[0], x[1]) - high);
  return high + graph::apply(ScalarOp::log1p, {graph::apply(ScalarOp::exp, {gap})});
}

// Each round doubles the number of elements that a position covers. No one offset would suit every prefix.
Values log_cum_sum_exp(Node& node) {
  Builder& b = node.builder();
  const ValueId input = node.input(0);
  const DType dtype = node.dtype(input);
  if (!is_float(dtype)) refuse(Fault::model, "expected floating-point numbers, but found {}", b.type(input));
  const Shape shape = b.shape(input);
  const size_t axis = axis_in(node.integer("axis").value_or(0), shape.size());
  ValueId value = b.cast(input, dtype == DType::f64 ? dtype : DType::f32);
  for (int64_t covered = 1; covered < shape[axis].bounds().max; covered *= 2) {
    value = b.map({value, shifted(b, value, axis, covered, -infinity)}, log_add_exp);
  }
  return {b.cast(value, dtype)};
}

}  // namespace

std::vector<Operator> selection_operators() {
  return {
      {"Compress", compress},
      {"CumProd", cumulative<Reduction::product>, "The axis must be constant."},
      {"CumSum", cumulative<Reduction::sum>, "The axis must be constant."},
      {"LogCumSumExp", log_cum_sum_exp},
      {"NonMaxSuppression", non_max_suppression},
      {"NonZero", non_zero},
      {"TopK", top_k},
      {"Unique", unique, "All NaNs count as one value."},
  };
}

}  // namespace strop::import::onnx
