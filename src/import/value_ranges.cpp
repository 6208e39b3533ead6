#include "import/value_ranges.hpp"

#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <limits>

#include "base/overloaded.hpp"
#include "graph/elements.hpp"

namespace strop::import {
namespace {

using graph::Reduction;
using graph::Scalar;
using Ranges = std::vector<ValueRange>;

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr ValueRange anything{-infinity, infinity};

ValueRange range_of(const Index& index) {
  return {static_cast<double>(index.bounds().min), static_cast<double>(index.bounds().max)};
}

ValueRange hull(ValueRange a, ValueRange b) { return {std::min(a.low, b.low), std::max(a.high, b.high)}; }

ValueRange hull(std::initializer_list<double> ends) {
  if (std::ranges::any_of(ends, [](double end) { return std::isnan(end); })) return anything;
  return {std::min(ends), std::max(ends)};
}

ValueRange product(ValueRange a, ValueRange b) {
  const auto times = [](double x, double y) { return x == 0 || y == 0 ? 0 : x * y; };
  return hull({times(a.low, b.low), times(a.low, b.high), times(a.high, b.low), times(a.high, b.high)});
}

double magnitude(ValueRange a) { return std::max(-a.low, a.high); }

ValueRange quotient(ValueRange a, ValueRange b, DType dtype) {
  if (!is_float(dtype) && b.low == 0) b.low = 1;
  if (b.low <= 0 && b.high >= 0) return is_float(dtype) ? anything : ValueRange{-magnitude(a), magnitude(a)};
  return hull({a.low / b.low, a.low / b.high, a.high / b.low, a.high / b.high});
}

ValueRange as_type(ValueRange range, DType dtype) {
  if (is_float(dtype)) {
    graph::narrow(dtype, std::span(&range.low, 1));
    graph::narrow(dtype, std::span(&range.high, 1));
    return range;
  }
  const ValueRange whole{identity_of(Reduction::max, dtype), identity_of(Reduction::min, dtype)};
  const bool may_wrap = size_of(dtype) < 4 && (range.low < whole.low || range.high > whole.high);
  if (may_wrap) return whole;
  return {std::clamp(std::trunc(range.low), whole.low, whole.high),
          std::clamp(std::trunc(range.high), whole.low, whole.high)};
}

ValueRange result_of(ScalarOp op, const Ranges& x, DType dtype) {
  const ValueRange a = x.front();
  const ValueRange b = x.back();
  switch (op) {
    case ScalarOp::add: return hull({a.low + b.low, a.high + b.high});
    case ScalarOp::subtract: return hull({a.low - b.high, a.high - b.low});
    case ScalarOp::multiply: return product(a, b);
    case ScalarOp::divide: return quotient(a, b, dtype);
    case ScalarOp::remainder: {
      const double reach = magnitude(b) - (is_float(dtype) ? 0 : 1);
      return hull({std::max(std::min(a.low, 0.0), -reach), std::min(std::max(a.high, 0.0), reach)});
    }
    case ScalarOp::min: return {std::min(a.low, b.low), std::min(a.high, b.high)};
    case ScalarOp::max: return {std::max(a.low, b.low), std::max(a.high, b.high)};
    case ScalarOp::negate: return {-a.high, -a.low};
    case ScalarOp::abs: return {std::max({a.low, -a.high, 0.0}), magnitude(a)};
    case ScalarOp::select: return hull(x[1], x[2]);
    case ScalarOp::cast: return dtype == DType::boolean ? anything : a;
    case ScalarOp::floor: return {std::floor(a.low), std::floor(a.high)};
    case ScalarOp::round: return {std::floor(a.low), std::ceil(a.high)};
    case ScalarOp::sqrt: return hull({std::sqrt(std::max(a.low, 0.0)), std::sqrt(a.high)});
    case ScalarOp::sigmoid: return {0, 1};
    case ScalarOp::sin:
    case ScalarOp::cos:
    case ScalarOp::tanh:
    case ScalarOp::erf: return {-1, 1};
    default: return anything;
  }
}

ValueRange range_of(const Scalar& scalar, const Ranges& operands) {
  const ValueRange range = std::visit(
      Overloaded{
          [&](const Scalar::Operand& form) { return operands.at(static_cast<size_t>(form.position)); },
          [](const Scalar::Literal& form) { return hull({form.value}); },
          [](const Scalar::Size& form) { return range_of(form.value); },
          [&](const Scalar::Apply& form) {
            Ranges parts;
            for (const Scalar& part : form.operands) parts.push_back(range_of(part, operands));
            return result_of(form.op, parts, scalar.dtype);
          },
      },
      scalar.form);
  return as_type(range, scalar.dtype);
}

// Of anything from `counts.low` to `counts.high` elements.
ValueRange reduced(Reduction reduction, ValueRange each, ValueRange counts) {
  if (reduction == Reduction::sum) return product(each, counts);
  if (reduction != Reduction::product) return each;
  const double reach = std::pow(std::max(magnitude(each), 1.0), counts.high);
  return {each.low >= 0 ? 0 : -reach, reach};
}

ValueRange range_of(const graph::Graph& graph, const graph::Node& node, const Ranges& x) {
  const auto extent = [&](size_t axis) { return range_of(graph[node.inputs[0]].type.shape.at(axis)); };
  const auto positions_along = [&](size_t axis, double first) {
    return ValueRange{first, std::max(extent(axis).high - 1, first)};
  };
  return std::visit(
      Overloaded{
          [](const graph::Iota& iota) { return range_of(iota.value); },
          [&](const graph::Map& map) { return range_of(map.body, x); },
          [&](const graph::Reindex& reindex) {
            return reindex.fill ? hull(x[0], hull({*reindex.fill})) : x[0];
          },
          [&](const graph::Concat&) {
            ValueRange all = x[0];
            for (const ValueRange piece : x) all = hull(all, piece);
            return all;
          },
          [&](const graph::Gather&) { return x[0]; },
          [&](const graph::Scatter& scatter) { return scatter.reduction ? anything : hull(x[0], x[1]); },
          [&](const graph::Reduce& reduce) {
            ValueRange counts{1, 1};
            for (const size_t axis : reduce.axes) counts = product(counts, extent(axis));
            return reduced(reduce.reduction, x[0], counts);
          },
          [&](const graph::Scan& scan) {
            return reduced(scan.reduction, x[0], hull({1, extent(scan.axis).high}));
          },
          [&](const graph::Sort&) { return positions_along(node.type.shape.size() - 1, 0); },
          [&](const graph::Suppress&) { return positions_along(1, -1); },
          [&](const graph::Compact&) { return positions_along(0, 0); },
          [](const graph::BindSize& bind) { return range_of(bind.symbol); },
          [](const auto&) { return anything; },
      },
      node.operation);
}

}  // namespace

ValueRange ValueRanges::of(graph::ValueId value) {
  while (ranges_.size() <= value) {
    const graph::ValueId next = ranges_.size();
    ranges_.push_back(as_type(derive(next), graph_[next].type.dtype));
  }
  return ranges_[value];
}

ValueRange ValueRanges::derive(graph::ValueId value) {
  // Weights bound no size, and reading them all would be slow.
  constexpr int64_t most_elements = 4096;
  const graph::Node& node = graph_[value];
  const auto* constant = node.as<graph::Constant>();
  if (constant != nullptr && element_count(node.type.shape).value() <= most_elements) {
    const std::vector<double> numbers = to_doubles(constant->tensor);
    ValueRange all = numbers.empty() ? ValueRange{} : hull({numbers[0]});
    for (const double number : numbers) all = hull(all, hull({number}));
    return all;
  }
  Ranges inputs;
  for (const graph::ValueId input : node.inputs) inputs.push_back(ranges_[input]);
  return range_of(graph_, node, inputs);
}

}  // namespace strop::import
