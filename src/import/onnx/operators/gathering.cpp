// Operators that read or write the elements that a tensor of indices names.
#include <algorithm>

#include "import/onnx/operators.hpp"
#include "import/onnx/operators/operands.hpp"

namespace strop::import::onnx {
namespace {

using graph::Reduction;
using graph::SliceAxis;

// An index as a position from the start, if it always lies within the axis.
std::optional<Index> position_within(const Index& index, const Index& extent) {
  const auto [low, high] = index.bounds();
  if (low < -extent.bounds().max || high >= extent.bounds().max) return std::nullopt;
  Index position = high < 0 ? index + extent : index;
  if (!always_at_most(0, position) || !always_at_most(position + 1, extent)) return std::nullopt;
  return position;
}

// Indices as a few runs with even steps, each of which is a slice.
std::optional<std::vector<SliceAxis>> runs_of(const std::vector<Index>& indices, const Index& extent) {
  constexpr size_t most_runs = 8;
  std::vector<SliceAxis> runs;
  Index previous;
  for (const Index& index : indices) {
    const std::optional<Index> position = position_within(index, extent);
    if (!position && index.is_constant() && extent.is_constant()) {
      refuse(Fault::model, "the index {} lies outside an axis of {}", index, extent);
    }
    if (!position || runs.size() > most_runs) return std::nullopt;
    const Index step = *position - previous;
    if (!runs.empty() && step.is_constant() && (runs.back().count == 1 || runs.back().step == step.value())) {
      runs.back().count += 1;
      runs.back().step = step.value();
    } else {
      runs.push_back({*position, 1});
    }
    previous = *position;
  }
  if (runs.empty()) runs.push_back({0, 0});
  return runs;
}

Values gather(Node& node) {
  graph::Builder& builder = node.builder();
  const ValueId data = node.input(0);
  const ValueId indices = node.input(1);
  const Shape from = node.shape(data);
  const Shape taken = node.shape(indices);
  const size_t axis = axis_in(node.integer("axis").value_or(0), from.size());
  const Shape shape = joined(between(from, 0, axis), taken, between(from, axis + 1, from.size()));

  const std::optional<Index> formula = node.size_values().formula(indices);
  if (const std::optional<Index> position = formula ? position_within(*formula, from[axis]) : std::nullopt) {
    return {builder.reindex(data, shape, [&](const Coordinates& at) {
      const size_t end = axis + taken.size();
      const Index along = substitute(*position, graph::axis_variables(taken), between(at, axis, end));
      return joined(between(at, 0, axis), {along}, between(at, end, at.size()));
    })};
  }
  const SizeValues::Elements elements = node.size_values().elements(indices);
  const auto runs = elements ? runs_of(*elements, from[axis]) : std::nullopt;
  if (!runs) return {builder.take(data, indices, axis)};
  Values pieces;
  for (const SliceAxis& run : *runs) pieces.push_back(builder.slice(data, axis, run));
  return {builder.reshape(builder.concat(pieces, axis), shape)};
}

Values gather_elements(Node& node) {
  const ValueId data = node.input(0);
  const size_t axis = axis_in(node.integer("axis").value_or(0), node.shape(data).size());
  return {node.builder().take_along(data, node.input(1), axis)};
}

// Which element of the data each point of `domain` stands for; see `graph::Lookup`.
struct Addressing {
  Shape domain;
  std::vector<size_t> axes;
  Values indices;
  graph::Builder::CoordinateMap fixed = [](const Coordinates& at) { return at; };
};

// The last axis of `indices` holds coordinates along the data's axes after the first `batch`.
Addressing by_tuples(Node& node, ValueId data, ValueId indices, int64_t batch_dims) {
  graph::Builder& builder = node.builder();
  const Shape from = node.shape(data);
  Shape given = node.shape(indices);
  if (!given.empty() && !given.back().is_constant()) {
    refuse(Fault::unsupported, "the last size of its indices decides a rank, so it must be fixed, but is {}",
           given.back());
  }
  if (batch_dims < 0 || batch_dims >= std::ssize(given) ||
      given.back().value() > std::ssize(from) - batch_dims) {
    refuse(Fault::model, "the indices {} do not fit the data {} with {} batch axes", builder.type(indices),
           builder.type(data), batch_dims);
  }
  const auto batch = static_cast<size_t>(batch_dims);
  const auto length = static_cast<size_t>(given.back().value());
  const size_t outer = given.size() - 1;
  std::copy_n(from.begin(), batch, given.begin());
  indices = builder.with_shape(indices, given, "the batch sizes of data and indices");

  const Shape inner = between(from, batch + length, from.size());
  Addressing addressing{joined(between(given, 0, outer), inner), axes_between(batch, batch + length)};
  for (size_t i = 0; i < length; ++i) {
    addressing.indices.push_back(builder.reshape(builder.slice(indices, outer, {static_cast<int64_t>(i), 1}),
                                                 joined(between(given, 0, outer), Shape(inner.size(), 1))));
  }
  addressing.fixed = [=](const Coordinates& at) {
    return joined(between(at, 0, batch), Coordinates(length, 0), between(at, outer, at.size()));
  };
  return addressing;
}

ValueId read(Node& node, ValueId data, const Addressing& from) {
  return node.builder().gather(data, from.axes, from.indices, from.domain, from.fixed);
}

ValueId write(Node& node, ValueId data, ValueId updates, const Addressing& to,
              std::optional<Reduction> reduction) {
  updates =
      node.builder().with_shape(updates, to.domain, "the shapes of the updates and of what they update");
  return node.builder().scatter(data, updates, to.axes, to.indices, to.fixed, reduction);
}

Values gather_nd(Node& node) {
  const ValueId data = node.input(0);
  return {read(node, data, by_tuples(node, data, node.input(1), node.integer("batch_dims").value_or(0)))};
}

// The mean of each element and its updates. Integers are divided before they are added, which cannot
// overflow, and the result rounds down.
ValueId write_mean(Node& node, ValueId data, ValueId updates, const Addressing& to) {
  graph::Builder& builder = node.builder();
  const DType dtype = node.dtype(data);
  if (dtype == DType::boolean) refuse(Fault::model, "booleans have no mean");
  const DType wide = is_float(dtype) ? DType::f64 : dtype == DType::u64 ? DType::u64 : DType::i64;
  const ValueId one = builder.scalar(1, wide);
  const ValueId counts = write(node, builder.broadcast(one, node.shape(data)),
                               builder.broadcast(one, to.domain), to, Reduction::sum);
  data = node.cast(data, wide);
  updates = builder.with_shape(node.cast(updates, wide), to.domain, "the shapes of updates and indices");
  if (is_float(dtype)) {
    return node.map({write(node, data, updates, to, Reduction::sum), counts},
                    [&](const Scalars& x) { return cast(x[0] / x[1], dtype); });
  }
  const ValueId shares = read(node, counts, to);
  const auto sum_of = [&](ScalarOp op) {
    const auto body = [&](const Scalars& x) { return graph::apply(op, x); };
    return write(node, node.map({data, counts}, body), node.map({updates, shares}, body), to, Reduction::sum);
  };
  return node.map({sum_of(ScalarOp::divide), sum_of(ScalarOp::remainder), counts}, [&](const Scalars& x) {
    const Scalar rest = graph::apply(ScalarOp::remainder, {x[1], x[2]});
    return cast(x[0] + x[1] / x[2] - cast(less(rest, graph::literal(0, wide)), wide), dtype);
  });
}

Values update(Node& node, ValueId data, ValueId updates, const Addressing& to) {
  const std::string_view name = node.text("reduction").value_or("none");
  // Booleans add as "or" and multiply as "and".
  const bool is_logic = node.dtype(data) == DType::boolean;
  if (name == "none") return {write(node, data, updates, to, std::nullopt)};
  if (name == "max" || (is_logic && name == "add")) return {write(node, data, updates, to, Reduction::max)};
  if (name == "min" || (is_logic && name == "mul")) return {write(node, data, updates, to, Reduction::min)};
  if (name == "add") return {write(node, data, updates, to, Reduction::sum)};
  if (name == "mul") return {write(node, data, updates, to, Reduction::product)};
  if (name == "mean") return {write_mean(node, data, updates, to)};
  refuse(Fault::model, "expected the reduction 'none', 'add', 'mul', 'max', 'min' or 'mean', but found '{}'",
         name);
}

void require_room(Node& node, const Shape& data, const Shape& updates) {
  for (size_t axis = 0; axis < data.size(); ++axis) {
    node.builder().require(
        data[axis] - updates[axis],
        {{format("along axis {} there are ", axis), " updates, but the data has the size ", ""}},
        {updates[axis], data[axis]});
  }
}

void check_same_rank(const Shape& data, const Shape& updates) {
  if (data.size() == updates.size()) return;
  refuse(Fault::model, "the data and its updates must have one rank, but have the shapes {} and {}", data,
         updates);
}

Values scatter_elements(Node& node) {
  const ValueId data = node.input(0);
  const ValueId indices = node.input(1);
  Shape room = node.shape(data);
  const Shape domain = node.shape(indices);
  check_same_rank(room, domain);
  const size_t axis = axis_in(node.integer("axis").value_or(0), room.size());
  room[axis] = domain[axis];
  require_room(node, room, domain);
  return update(node, data, node.input(2), {domain, {axis}, {indices}});
}

Values scatter_nd(Node& node) {
  const ValueId data = node.input(0);
  return update(node, data, node.input(2), by_tuples(node, data, node.input(1), 0));
}

// One number for each batch, with the rank of `shape`.
ValueId along_batch(Node& node, ValueId numbers, const Shape& shape, size_t axis, std::string_view what) {
  if (is_float(node.dtype(numbers))) refuse(Fault::model, "{} must be integers", what);
  Shape spread(shape.size(), 1);
  spread[axis] = shape[axis];
  numbers =
      node.builder().with_shape(numbers, {shape[axis]}, format("the batch size and the number of {}", what));
  return node.builder().reshape(node.cast(numbers, DType::i64), spread);
}

Values tensor_scatter(Node& node) {
  const ValueId cache = node.input(0);
  const ValueId updates = node.input(1);
  const Shape room = node.shape(cache);
  check_same_rank(room, node.shape(updates));
  const size_t axis = axis_in(node.integer("axis").value_or(-2), room.size());
  if (axis == 0) refuse(Fault::model, "its axis cannot be 0, which is the batch");
  const std::string_view mode = node.text("mode").value_or("linear");
  if (mode != "linear" && mode != "circular") {
    refuse(Fault::model, "expected the mode 'linear' or 'circular', but found '{}'", mode);
  }
  Shape domain = room;
  domain[axis] = node.shape(updates)[axis];
  require_room(node, room, domain);

  ValueId positions = node.builder().positions(domain, axis);
  if (const std::optional<ValueId> starts = node.optional_input(2)) {
    positions =
        node.map({along_batch(node, *starts, domain, 0, "write indices"), positions}, [&](const Scalars& x) {
          if (mode == "linear") return x[0] + x[1];
          const Scalar length = graph::size_value(max(room[axis], 1), DType::i64);
          return graph::apply(ScalarOp::remainder,
                              {graph::apply(ScalarOp::remainder, {x[0], length}) + x[1], length});
        });
  }
  return {write(node, cache, updates, {domain, {axis}, {positions}}, std::nullopt)};
}

Values reverse_sequence(Node& node) {
  const ValueId input = node.input(0);
  const Shape shape = node.shape(input);
  const std::vector<size_t> axes =
      axes_in({node.integer("batch_axis").value_or(1), node.integer("time_axis").value_or(0)}, shape.size());
  const size_t time = axes[1];
  const ValueId lengths = along_batch(node, node.input(1), shape, axes[0], "sequence lengths");
  const ValueId positions = node.map({lengths, node.builder().positions(shape, time)}, [&](const Scalars& x) {
    // A negative length becomes an index before the start, and so is reported.
    const Scalar before_start = x[0] - graph::size_value(shape[time], DType::i64);
    return select(less(x[0], graph::literal(0, DType::i64)), before_start,
                  select(less(x[1], x[0]), x[0] - x[1] - 1, x[1]));
  });
  return {read(node, input, {shape, {time}, {positions}})};
}

}  // namespace

std::vector<Operator> gathering_operators() {
  return {
      {"Gather", gather},
      {"GatherElements", gather_elements},
      {"GatherND", gather_nd},
      {"ReverseSequence", reverse_sequence},
      {"Scatter", scatter_elements},
      {"ScatterElements", scatter_elements},
      {"ScatterND", scatter_nd},
      {"TensorScatter", tensor_scatter},
  };
}

}  // namespace strop::import::onnx
