// One axis is resized after another. Where the scale is a ratio of integers, so is each coordinate, and it is
// rounded exactly.
#include "import/onnx/operators/resampling.hpp"

#include <algorithm>
#include <utility>

#include "import/onnx/operators/interpolation.hpp"
#include "import/onnx/operators/operands.hpp"

namespace strop::import::onnx::resampling {
namespace {

using graph::literal;
using graph::size_value;

// Where result `x` lies in the input. Nothing where that is not a ratio of integers.
std::optional<Ratio> exact_coordinate(const Axis& axis, Mapping mapping, const Index& x) {
  if (!axis.crop.empty()) return std::nullopt;
  if (mapping == Mapping::corners || mapping == Mapping::crop) {
    const Index alone = mapping == Mapping::crop ? clamp(2 - axis.to, 0, 1) : 0;
    if (axis.from == axis.to) return Ratio{x, 1};
    return Ratio{(x + alone) * (axis.from - 1), max(axis.to - 1, 1) + alone};
  }
  const auto* scale = std::get_if<Ratio>(&axis.scale);
  if (scale == nullptr) return std::nullopt;
  const auto& [over, under] = *scale;
  if (mapping == Mapping::asymmetric) return Ratio{x * under, over};
  Index doubled = (2 * x + 1) * under - (mapping == Mapping::tensorflow ? 0 : over);
  if (mapping == Mapping::symmetric) doubled += axis.from * over - axis.to * under;
  // An only result lies at 0 anyway if nothing is scaled.
  if (mapping == Mapping::pytorch && over != under) doubled *= clamp(axis.to - 1, 0, 1);
  return Ratio{doubled, 2 * over};
}

ValueId scale_of(Node& node, const Axis& axis, DType dtype) {
  const auto* ratio = std::get_if<Ratio>(&axis.scale);
  if (ratio == nullptr) return node.cast(std::get<ValueId>(axis.scale), dtype);
  return node.map(
      {}, [&](const Scalars&) { return size_value(ratio->over, dtype) / size_value(ratio->under, dtype); });
}

// A vector of where each result lies in the input.
ValueId source_coordinates(Node& node, const Axis& axis, const Method& method) {
  graph::Builder& builder = node.builder();
  if (const std::optional<Ratio> first = exact_coordinate(axis, method.mapping, 0)) {
    const ValueId over = builder.iota({axis.to}, [&](const Coordinates& at) {
      return exact_coordinate(axis, method.mapping, at[0])->over;
    });
    return node.map({over}, [&](const Scalars& x) {
      return cast(x[0], DType::f64) / size_value(first->under, DType::f64);
    });
  }
  const DType dtype = method.filter == Filter::nearest && axis.crop.empty() ? DType::f32 : DType::f64;
  const ValueId positions = node.cast(builder.positions({axis.to}, 0), dtype);
  const Scalar from = size_value(axis.from, dtype);
  const Scalar to = size_value(axis.to, dtype);
  const Scalar are_several = less(literal(1, dtype), to);
  if (!axis.crop.empty()) {
    return node.map({positions, axis.crop[0], axis.crop[1]}, [&](const Scalars& x) {
      return select(are_several, x[1] * (from - 1) + x[0] * (x[2] - x[1]) * (from - 1) / (to - 1),
                    (x[1] + x[2]) * (from - 1) * 0.5);
    });
  }
  return node.map({positions, scale_of(node, axis, dtype)}, [&](const Scalars& x) {
    const Scalar centre = (x[0] + 0.5) / x[1];
    switch (method.mapping) {
      case Mapping::asymmetric: return x[0] / x[1];
      case Mapping::tensorflow: return (x[0] + 0.5) / x[1];
      case Mapping::symmetric: return (from - to / x[1]) * 0.5 + centre - 0.5;
      case Mapping::pytorch: return select(are_several, centre - 0.5, literal(0, dtype));
      default: return centre - 0.5;
    }
  });
}

Index rounded(const Ratio& x, Rounding rounding) {
  if (rounding == Rounding::down) return x.over / x.under;
  if (rounding == Rounding::up) return ceil_divide(x.over, x.under);
  return (2 * x.over + x.under - (rounding == Rounding::half_down ? 1 : 0)) / (2 * x.under);
}

ValueId nearest(Node& node, ValueId input, const Axis& axis, const Method& method) {
  if (!exact_coordinate(axis, method.mapping, 0)) {
    const ValueId coordinates = source_coordinates(node, axis, method);
    const DType dtype = node.dtype(coordinates);
    const ValueId positions = node.map({coordinates, scale_of(node, axis, dtype)}, [&](const Scalars& x) {
      const Scalars by_rounding{ceiling_of(x[0] - 0.5), floor_of(x[0] + 0.5), floor_of(x[0]),
                                ceiling_of(x[0]),
                                select(less(x[1], literal(1, dtype)), ceiling_of(x[0]), floor_of(x[0]))};
      return position_up_to(by_rounding[static_cast<size_t>(method.rounding)], axis.from - 1);
    });
    return node.builder().take(input, positions, axis.position);
  }
  Rounding rounding = method.rounding;
  if (rounding == Rounding::by_direction) {
    const auto& [over, under] = std::get<Ratio>(axis.scale);
    rounding = always_at_most(under, over) ? Rounding::down : Rounding::up;
  }
  const auto source = [&](const Index& x) {
    return rounded(*exact_coordinate(axis, method.mapping, x), rounding);
  };
  Shape shape = node.shape(input);
  shape[axis.position] = axis.to;
  return node.builder().reindex(input, shape, [&](Coordinates at) {
    Index& x = at[axis.position];
    x = always_at_most(source(axis.to - 1), axis.from - 1) ? source(x) : min(source(x), axis.from - 1);
    x = max(x, 0);
    return at;
  });
}

// How far the filter reaches to either side.
Index radius_of(const Axis& axis, const Method& method) {
  const int64_t plain = method.filter == Filter::linear ? 1 : 2;
  if (!method.antialiases) return plain;
  if (const auto* ratio = std::get_if<Ratio>(&axis.scale))
    return max(ceil_divide(plain * ratio->under, ratio->over), plain);
  return max(ceil_divide(plain * axis.from, max(axis.to, 1)), plain);
}

// The positions and the weights, each [taps, results].
std::pair<ValueId, ValueId> weighted_taps(Node& node, const Axis& axis, const Method& method) {
  const Index radius = radius_of(axis, method);
  const ValueId coordinates = source_coordinates(node, axis, method);
  const ValueId offsets =
      node.builder().iota({2 * radius, 1}, [&](const Coordinates& at) { return at[0] + 1 - radius; });
  const ValueId places = node.map({coordinates, offsets},
                                  [](const Scalars& x) { return floor_of(x[0]) + cast(x[1], DType::f64); });
  const ValueId distances =
      node.map({places, coordinates, scale_of(node, axis, DType::f64)}, [&](const Scalars& x) {
        const Scalar distance = graph::apply(ScalarOp::abs, {x[0] - x[1]});
        return method.antialiases ? distance * min(x[2], literal(1, DType::f64)) : distance;
      });
  ValueId weights = node.map({distances, places}, [&](const Scalars& x) {
    const Scalar zero = literal(0, DType::f64);
    const Scalar weight =
        method.filter == Filter::linear ? linear_weight(x[0]) : cubic_weight(x[0], method.cubic_slope);
    const Scalar is_outside = less(x[1], zero) | less(size_value(axis.from - 1, DType::f64), x[1]);
    return method.excludes_outside ? select(is_outside, zero, weight) : Scalar(weight);
  });
  if (method.antialiases || method.excludes_outside) {
    weights =
        combine(node, ScalarOp::divide, weights, node.builder().reduce(weights, graph::Reduction::sum, {0}));
  }
  return {node.map({places}, [&](const Scalars& x) { return position_up_to(x[0], axis.from - 1); }), weights};
}

// A vector, or each row of a matrix, lying along one axis of a tensor of `rank`.
ValueId along(Node& node, ValueId value, size_t axis, size_t rank) {
  Shape shape = node.shape(value);
  shape.resize(shape.size() + rank - axis - 1, 1);
  return node.builder().reshape(value, shape);
}

ValueId interpolate(Node& node, ValueId input, const Axis& axis, const Method& method) {
  graph::Builder& builder = node.builder();
  Shape shape = node.shape(input);
  shape[axis.position] = axis.to;
  const auto [positions, wide_weights] = weighted_taps(node, axis, method);
  const ValueId weights = node.cast(wide_weights, node.dtype(input));
  const Index taps = node.shape(positions)[0];

  constexpr int64_t most_unrolled = 4;
  if (!taps.is_constant() || taps.value() > most_unrolled) {
    const ValueId terms = combine(node, ScalarOp::multiply, builder.take(input, positions, axis.position),
                                  along(node, weights, axis.position, shape.size()));
    return builder.reshape(builder.reduce(terms, graph::Reduction::sum, {axis.position}), shape);
  }
  Values factors;
  for (int64_t tap = 0; tap < taps.value(); ++tap) {
    const auto row = [&](const Coordinates& at) { return Coordinates{tap, at[0]}; };
    factors.push_back(builder.take(input, builder.reindex(positions, {axis.to}, row), axis.position));
    factors.push_back(along(node, builder.reindex(weights, {axis.to}, row), axis.position, shape.size()));
  }
  return node.map(factors, [](const Scalars& x) {
    Scalar sum = x[0] * x[1];
    for (size_t i = 2; i < x.size(); i += 2) sum = sum + x[i] * x[i + 1];
    return sum;
  });
}

bool changes_nothing(const Axis& axis) {
  const auto* scale = std::get_if<Ratio>(&axis.scale);
  return axis.from == axis.to &&
         (axis.from == 1 || (axis.crop.empty() && scale != nullptr && scale->over == scale->under));
}

}  // namespace

ValueId resized(Node& node, std::vector<Axis> axes, const Method& method) {
  std::erase_if(axes, changes_nothing);
  ValueId result = node.input(0);
  if (axes.empty()) return result;
  // The tensors on the way stay small, and so does the costly pass along the last axis.
  std::ranges::sort(axes, {}, [](const Axis& axis) {
    const auto position = static_cast<int64_t>(axis.position);
    return axis.to.bounds().max < axis.from.bounds().max ? std::pair{0, position} : std::pair{1, -position};
  });
  const DType dtype = node.dtype(result);
  const bool is_nearest = method.filter == Filter::nearest;
  if (!is_nearest) result = node.cast(result, interpolated_as(dtype));
  for (const Axis& axis : axes) {
    node.builder().require(axis.from - min(axis.to, 1), {{"an empty axis cannot be resized to ", ""}},
                           {axis.to});
    result = is_nearest ? nearest(node, result, axis, method) : interpolate(node, result, axis, method);
  }
  for (const Axis& axis : axes) {
    if (axis.crop.empty()) continue;
    const ValueId coordinates =
        along(node, source_coordinates(node, axis, method), axis.position, node.shape(result).size());
    result = node.map({result, coordinates}, [&](const Scalars& x) {
      return select(less(x[1], literal(0, DType::f64)) | less(size_value(axis.from - 1, DType::f64), x[1]),
                    literal(method.outside, x[0].dtype), x[0]);
    });
  }
  if (!is_nearest && !is_float(dtype))
    result = node.map({result}, [](const Scalars& x) { return graph::apply(ScalarOp::round, {x[0]}); });
  return node.cast(result, dtype);
}

}  // namespace strop::import::onnx::resampling
