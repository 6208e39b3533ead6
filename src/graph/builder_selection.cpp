// The builder's operations that choose elements by the values of tensors.
#include <algorithm>

#include "graph/builder.hpp"

namespace strop::graph {
namespace {

template <class T>
void splice(std::vector<T>& items, size_t first, size_t count, const std::vector<T>& replacement) {
  const auto begin = items.begin() + static_cast<ptrdiff_t>(first);
  items.insert(items.erase(begin, begin + static_cast<ptrdiff_t>(count)), replacement.begin(),
               replacement.end());
}

// An index beyond the greatest i64 must not wrap round to one that counts from the end.
Scalar as_position(const Scalar& index) {
  constexpr double beyond_any_size = 0x1p62;
  return cast(index.dtype == DType::u64 ? min(index, literal(beyond_any_size, DType::u64)) : index,
              DType::i64);
}

// Whether two values are one, or the same casts and reshapes of one.
bool are_alike(const Graph& graph, ValueId a, ValueId b) {
  while (a != b) {
    const Node& x = graph[a];
    const Node& y = graph[b];
    const auto both = [](const auto* p, const auto* q) { return p != nullptr && q != nullptr && *p == *q; };
    if (x.inputs.size() != 1 || y.inputs.size() != 1 || x.type != y.type) return false;
    if (!both(x.as<Reindex>(), y.as<Reindex>()) && !both(x.as<Map>(), y.as<Map>())) return false;
    a = x.inputs[0];
    b = y.inputs[0];
  }
  return true;
}

}  // namespace

Lookup Builder::lookup(ValueId data, const std::vector<size_t>& axes, std::vector<ValueId>& indices,
                       const Shape& domain, const CoordinateMap& fixed) {
  Lookup result{fixed(axis_variables(domain)), axes};
  ensure(result.fixed.size() == shape(data).size() && axes.size() == indices.size(),
         "a lookup has the wrong number of coordinates");
  for (size_t axis : axes) result.fixed.at(axis) = 0;
  for (ValueId& value : indices) {
    const DType dtype = type(value).dtype;
    if (is_float(dtype) || dtype == DType::boolean) {
      refuse(Fault::model, "indices must be integers, but are {}", type(value));
    }
    if (dtype != DType::i64)
      value = map({value}, [](const std::vector<Scalar>& x) { return as_position(x[0]); });
    value = align(value, domain);
  }
  return result;
}

ValueId Builder::gather(ValueId data, const std::vector<size_t>& axes, std::vector<ValueId> indices,
                        Shape shape, const CoordinateMap& fixed) {
  Gather operation{lookup(data, axes, indices, shape, fixed)};
  indices.insert(indices.begin(), data);
  return add(std::move(operation), std::move(indices), {type(data).dtype, std::move(shape)});
}

ValueId Builder::take(ValueId data, ValueId indices, size_t axis) {
  Shape result = shape(data);
  if (axis >= result.size()) refuse(Fault::model, "{} has no axis {}", type(data), axis);
  const Shape taken = shape(indices);
  Shape spread(result.size(), 1);
  splice(spread, axis, 1, taken);
  splice(result, axis, 1, taken);
  return gather(data, {axis}, {reshape(indices, spread)}, result, [&](Coordinates at) {
    splice(at, axis, taken.size(), {0});
    return at;
  });
}

ValueId Builder::take_along(ValueId data, ValueId indices, size_t axis) {
  const Shape from = shape(data);
  const Shape result = shape(indices);
  if (result.size() != from.size() || axis >= from.size()) {
    refuse(Fault::model, "the indices {} do not fit axis {} of {}", type(indices), axis, type(data));
  }
  for (size_t other = 0; other < from.size(); ++other) {
    if (other == axis) continue;
    require(from[other] - result[other],
            {{format("along axis {} there are ", other), " indices, but the data has the size ", ""}},
            {result[other], from[other]});
  }
  return gather(data, {axis}, {indices}, result, [](const Coordinates& at) { return at; });
}

ValueId Builder::scatter(ValueId data, ValueId updates, const std::vector<size_t>& axes,
                         std::vector<ValueId> indices, const CoordinateMap& fixed,
                         std::optional<Reduction> reduction) {
  if (type(data).dtype != type(updates).dtype) {
    refuse(Fault::model, "the data {} and its updates {} must have one type", type(data), type(updates));
  }
  Scatter operation{lookup(data, axes, indices, shape(updates), fixed), reduction};
  indices.insert(indices.begin(), {data, updates});
  return add(std::move(operation), std::move(indices), type(data));
}

ValueId Builder::sort(ValueId input, bool descending, const Index& count) {
  Shape result = shape(input);
  if (result.empty()) refuse(Fault::model, "a scalar cannot be sorted");
  require(min(count, result.back() - count), {{"", " elements are asked of an axis that has ", ""}},
          {count, result.back()});
  // Memory is planned at the bound, which a count that only the run knows may have far above the row's.
  result.back() = clamp(count, 0, result.back().bounds().max);
  return add(Sort{descending}, {input}, {DType::i64, std::move(result)});
}

ValueId Builder::suppress(ValueId boxes, ValueId scores, ValueId overlap_limit, ValueId score_limit,
                          const Index& most) {
  const Shape scored = shape(scores);
  if (scored.size() != 3 || shape(boxes).size() != 3) {
    refuse(Fault::model,
           "expected boxes [batch, count, 4] and scores [batch, classes, count], but found {} and {}",
           type(boxes), type(scores));
  }
  std::vector<ValueId> inputs{with_shape(boxes, {scored[0], scored[2], 4}, "the sizes of boxes and scores"),
                              scores, reshape(overlap_limit, {}), reshape(score_limit, {})};
  for (ValueId& input : inputs) input = cast(input, DType::f32);
  return add(Suppress{}, std::move(inputs), {DType::i64, {scored[0], scored[1], min(most, scored[2])}});
}

ValueId Builder::compact(ValueId mask) {
  const TensorType from = type(mask);
  ensure(from.dtype == DType::boolean && from.shape.size() == 1, "only a boolean vector is compacted");
  // Exporters repeat the search for each tensor that a mask selects from. Those tensors should share a size.
  for (ValueId value = 0; value < graph_.nodes.size(); ++value) {
    if (graph_[value].is<Compact>() && are_alike(graph_, graph_[value].inputs[0], mask)) return value;
  }
  const Index count = new_symbol("count", {0, from.shape[0].bounds().max});
  return add(Compact{count}, {mask}, {DType::i64, {count}});
}

}  // namespace strop::graph
