#include "graph/builder.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/arithmetic.hpp"
#include "graph/reindexing.hpp"

namespace strop::graph {
namespace {

// Axes of extent 0 count as 1 here, so that strides cannot overflow either.
void check_extents(const TensorType& type) {
  constexpr size_t highest_rank = 64;
  if (type.shape.size() > highest_rank) {
    refuse(Fault::unsupported, "a tensor has {} axes, but {} is the most", type.shape.size(), highest_rank);
  }
  int64_t bytes = size_of(type.dtype);
  for (const Index& extent : type.shape) {
    if (extent.bounds().max < 0) refuse(Fault::model, "the shape {} has a negative size", type.shape);
    bytes = checked_multiply(bytes, std::max<int64_t>(extent.bounds().max, 1));
  }
}

Shape with_rank(Shape shape, size_t rank) {
  shape.insert(shape.begin(), rank - shape.size(), 1);
  return shape;
}

void check_same_dtype(const TensorType& a, const TensorType& b) {
  if (a.dtype != b.dtype) refuse(Fault::model, "expected operands of one type, but found {} and {}", a, b);
}

void check_window(const Shape& input, const Window& window, const Shape& spatial) {
  if (window.empty() || input.size() != window.size() + 2 || spatial.size() != window.size()) {
    refuse(Fault::model, "a window over {} axes needs an input of rank {}, but found the shape {}",
           window.size(), window.size() + 2, input);
  }
  for (const WindowAxis& axis : window) {
    if (axis.size >= 1 && axis.stride >= 1 && axis.dilation >= 1) continue;
    refuse(Fault::model, "a window's size, stride and dilation must be positive, but are {}, {} and {}",
           axis.size, axis.stride, axis.dilation);
  }
}

Shape windowed_shape(const Index& batch, const Index& channels, Shape spatial) {
  spatial.insert(spatial.begin(), {batch, channels});
  return spatial;
}

DType accumulator_for(DType dtype) { return is_float(dtype) && dtype != DType::f64 ? DType::f32 : dtype; }

}  // namespace

Shape broadcast_together(const Shape& a, const Shape& b) {
  const size_t rank = std::max(a.size(), b.size());
  Shape result = with_rank(a, rank);
  const Shape other = with_rank(b, rank);
  for (size_t axis = 0; axis < rank; ++axis) {
    if (result[axis] == 1) result[axis] = other[axis];
    if (other[axis] == 1 || other[axis] == result[axis]) continue;
    if (!result[axis].is_constant() || !other[axis].is_constant()) {
      refuse(Fault::unsupported,
             "the shapes {} and {} may not broadcast: {} need not be {}. Give these dimensions fixed sizes, "
             "or one name in the model",
             a, b, result[axis], other[axis]);
    }
    refuse(Fault::model, "the shapes {} and {} do not broadcast: {} is not {}", a, b, result[axis],
           other[axis]);
  }
  return result;
}

ValueId Builder::add(Operation operation, std::vector<ValueId> inputs, TensorType type) {
  check_extents(type);
  Node node{std::move(operation), std::move(inputs), std::move(type), {}};
  if (!source_.empty()) node.sources.push_back(source_);
  graph_.nodes.push_back(std::move(node));
  return graph_.nodes.size() - 1;
}

ValueId Builder::input(std::string name, TensorType type) {
  for (const Index& extent : type.shape) {
    if (extent.is_constant() || std::ranges::find(graph_.symbols, extent) != graph_.symbols.end()) continue;
    const Index::Atom* atom = extent.as_atom();
    if (atom != nullptr && atom->kind == Index::Kind::symbol) graph_.symbols.push_back(extent);
  }
  const ValueId value = add(Input{}, {}, std::move(type));
  graph_.inputs.push_back({std::move(name), value});
  return value;
}

void Builder::output(std::string name, ValueId value) { graph_.outputs.push_back({std::move(name), value}); }

ValueId Builder::constant(Tensor tensor) {
  TensorType result{tensor.dtype, to_shape(tensor.extents)};
  ensure(std::cmp_equal(tensor.bytes.size(), largest_byte_count(result)),
         "a constant's bytes do not fit its shape");
  return add(Constant{std::move(tensor)}, {}, std::move(result));
}

ValueId Builder::map(std::vector<ValueId> inputs,
                     const std::function<Scalar(const std::vector<Scalar>&)>& body) {
  Shape result;
  std::vector<Scalar> operands;
  for (ValueId value : inputs) {
    result = broadcast_together(result, shape(value));
    operands.push_back(operand(static_cast<int>(operands.size()), type(value).dtype));
  }
  for (ValueId& value : inputs) value = reshape(value, with_rank(shape(value), result.size()));
  Scalar scalar = body(operands);
  const DType dtype = scalar.dtype;
  return add(Map{std::move(scalar)}, std::move(inputs), {dtype, std::move(result)});
}

ValueId Builder::reshape(ValueId input, Shape shape) {
  const TensorType from = type(input);
  if (from.shape == shape) return input;
  check_extents({from.dtype, shape});
  if (element_count(from.shape) != element_count(shape)) {
    refuse(Fault::model, "the shape {} has {} elements, so it cannot become {}, which has {}", from.shape,
           element_count(from.shape), shape, element_count(shape));
  }
  Reindex reindex = reshaping(from.shape, shape);
  return add(std::move(reindex), {input}, {from.dtype, std::move(shape)});
}

ValueId Builder::transpose(ValueId input, const std::vector<size_t>& permutation) {
  const TensorType from = type(input);
  std::vector<size_t> axes(from.shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  if (!std::ranges::is_permutation(permutation, axes)) {
    refuse(Fault::model, "[{}] is not a permutation of the axes of {}", join(permutation, ", "), from);
  }
  if (permutation == axes) return input;
  const Coordinates from_variables = axis_variables(from.shape);
  Shape result;
  Coordinates destination;
  for (size_t axis : permutation) {
    result.push_back(from.shape[axis]);
    destination.push_back(from_variables[axis]);
  }
  const Coordinates variables = axis_variables(result);
  Coordinates source(axes.size());
  for (size_t axis : axes) source[permutation[axis]] = variables[axis];
  return add(Reindex{std::move(source), std::nullopt, std::move(destination)}, {input}, {from.dtype, result});
}

ValueId Builder::broadcast(ValueId input, Shape shape) {
  const TensorType from = type(input);
  if (broadcast_together(from.shape, shape) != shape) {
    refuse(Fault::model, "the shape {} does not broadcast to {}", from.shape, shape);
  }
  if (with_rank(from.shape, shape.size()) == shape) return reshape(input, std::move(shape));
  const Coordinates variables = axis_variables(shape);
  const size_t added = shape.size() - from.shape.size();
  Coordinates source;
  for (size_t axis = 0; axis < from.shape.size(); ++axis) {
    source.push_back(from.shape[axis] == 1 ? Index(0) : variables[added + axis]);
  }
  return add(Reindex{std::move(source)}, {input}, {from.dtype, std::move(shape)});
}

ValueId Builder::slice(ValueId input, const std::vector<SliceAxis>& axes) {
  const TensorType from = type(input);
  if (axes.size() != from.shape.size())
    refuse(Fault::model, "a slice of {} axes does not fit {}", axes.size(), from);
  Shape result;
  for (const SliceAxis& axis : axes) result.push_back(axis.count);
  const Coordinates variables = axis_variables(result);
  Reindex reindex;
  for (size_t i = 0; i < axes.size(); ++i) {
    const auto& [start, count, step] = axes[i];
    const auto outside = [&](const Index& position) {
      return always_at_most(position, -1) || always_at_most(from.shape[i], position);
    };
    if (always_at_most(1, count) && (outside(start) || outside(start + (count - 1) * step))) {
      refuse(Fault::model, "{} elements from {} in steps of {} do not lie within axis {} of {}", count, start,
             step, i, from);
    }
    reindex.source.push_back(start + variables[i] * step);
  }
  if (is_identity(reindex, from.shape, result)) return input;
  return add(std::move(reindex), {input}, {from.dtype, std::move(result)});
}

ValueId Builder::pad(ValueId input, const Shape& before, const Shape& after, double fill) {
  TensorType result = type(input);
  if (before.size() != result.shape.size() || after.size() != result.shape.size()) {
    refuse(Fault::model, "padding for {} axes does not fit {}", before.size(), result);
  }
  for (size_t axis = 0; axis < before.size(); ++axis) result.shape[axis] += before[axis] + after[axis];
  Reindex reindex{axis_variables(result.shape), fill};
  for (size_t axis = 0; axis < before.size(); ++axis) reindex.source[axis] += -before[axis];
  if (is_identity(reindex, shape(input), result.shape)) return input;
  return add(std::move(reindex), {input}, std::move(result));
}

ValueId Builder::concat(std::vector<ValueId> inputs, size_t axis) {
  if (inputs.empty()) refuse(Fault::model, "there is nothing to concatenate");
  const TensorType first = type(inputs[0]);
  if (axis >= first.shape.size()) refuse(Fault::model, "{} has no axis {}", first, axis);
  TensorType result = first;
  result.shape[axis] = 0;
  for (ValueId value : inputs) {
    TensorType piece = type(value);
    if (piece.shape.size() == first.shape.size()) {
      result.shape[axis] += std::exchange(piece.shape[axis], first.shape[axis]);
    }
    if (piece != first)
      refuse(Fault::model, "{} and {} cannot be joined along axis {}", first, type(value), axis);
  }
  if (inputs.size() == 1) return inputs[0];
  return add(Concat{axis}, std::move(inputs), std::move(result));
}

ValueId Builder::reduce(ValueId input, Reduction reduction, std::vector<size_t> axes) {
  TensorType result = type(input);
  std::ranges::sort(axes);
  axes.erase(std::unique(axes.begin(), axes.end()), axes.end());
  if (axes.empty()) return input;
  if (axes.back() >= result.shape.size()) refuse(Fault::model, "{} has no axis {}", result, axes.back());
  for (size_t axis : axes) result.shape[axis] = 1;
  return add(Reduce{reduction, std::move(axes)}, {input}, std::move(result));
}

ValueId Builder::window_reduce(ValueId input, Reduction reduction, Window window, const Shape& spatial) {
  const TensorType from = type(input);
  check_window(from.shape, window, spatial);
  return add(WindowReduce{reduction, std::move(window)}, {input},
             {from.dtype, windowed_shape(from.shape[0], from.shape[1], spatial)});
}

ValueId Builder::convolution(ValueId input, ValueId filters, Window window, int64_t groups,
                             const Shape& spatial) {
  const TensorType from = type(input);
  const TensorType weights = type(filters);
  check_same_dtype(from, weights);
  check_window(from.shape, window, spatial);
  if (!is_static(weights.shape))
    refuse(Fault::unsupported, "the filters {} must have a fixed shape", weights);
  const Extents extents = to_extents(weights.shape);
  if (extents.size() != from.shape.size() ||
      !std::ranges::equal(std::span(extents).subspan(2), window, {}, {}, &WindowAxis::size)) {
    refuse(Fault::model, "the filters {} do not have the size of the window", weights);
  }
  if (groups < 1 || extents[0] % groups != 0) {
    refuse(Fault::model, "{} filters cannot form {} groups", extents[0], groups);
  }
  if (from.shape[1] != checked_multiply(extents[1], groups)) {
    refuse(Fault::model, "the filters {} expect {} channels, but the input {} has {}", weights,
           extents[1] * groups, from, from.shape[1]);
  }
  return add(Convolution{std::move(window), groups, accumulator_for(from.dtype)}, {input, filters},
             {from.dtype, windowed_shape(from.shape[0], extents[0], spatial)});
}

ValueId Builder::matmul(ValueId left, ValueId right) {
  const TensorType a = type(left);
  const TensorType b = type(right);
  check_same_dtype(a, b);
  if (a.shape.size() < 2 || b.shape.size() < 2 || a.shape.back() != b.shape.end()[-2]) {
    refuse(Fault::model, "the matrices {} and {} cannot be multiplied", a, b);
  }
  Shape result =
      broadcast_together({a.shape.begin(), a.shape.end() - 2}, {b.shape.begin(), b.shape.end() - 2});
  result.insert(result.end(), {a.shape.end()[-2], b.shape.back()});
  std::vector<ValueId> inputs{reshape(left, with_rank(a.shape, result.size())),
                              reshape(right, with_rank(b.shape, result.size()))};
  return add(MatMul{accumulator_for(a.dtype)}, std::move(inputs), {a.dtype, std::move(result)});
}

}  // namespace strop::graph
