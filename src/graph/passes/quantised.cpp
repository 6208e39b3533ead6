#include "graph/passes/quantised.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "graph/elements.hpp"

namespace strop::graph {
namespace {

// Zero points and scales are read whenever a map is looked at. Nothing larger is taken for one.
constexpr size_t most_parameter_bytes = 1U << 18U;
constexpr double unbounded = std::numeric_limits<double>::infinity();

// Null unless `scalar` applies `op`.
const std::vector<Scalar>* operands_if(const Scalar& scalar, ScalarOp op) {
  const auto* form = scalar.as<Scalar::Apply>();
  return form != nullptr && form->op == op ? &form->operands : nullptr;
}

// NOLINTBEGIN(bugprone-return-const-ref-from-parameter): it is only given parts of a graph
const Scalar& before_cast(const Scalar& scalar) {
  const std::vector<Scalar>* operands = operands_if(scalar, ScalarOp::cast);
  return operands != nullptr ? operands->front() : scalar;
}
// NOLINTEND(bugprone-return-const-ref-from-parameter)

// The constant that all of a value's elements come from, if there is one.
const Tensor* constant_behind(const Graph& graph, ValueId value) {
  while (const auto* reindex = graph[value].as<Reindex>()) {
    if (reindex->fill) return nullptr;
    value = graph[value].inputs[0];
  }
  const auto* constant = graph[value].as<Constant>();
  return constant != nullptr && constant->tensor.bytes.size() > 0 ? &constant->tensor : nullptr;
}

std::vector<double> parameters_in(const Graph& graph, ValueId value) {
  const Tensor* tensor = constant_behind(graph, value);
  const bool is_small = tensor != nullptr && tensor->bytes.size() <= most_parameter_bytes;
  return is_small ? to_doubles(*tensor) : std::vector<double>{};
}

std::optional<double> same_everywhere(const Graph& graph, const Node& map, const Scalar& scalar) {
  if (const auto* number = scalar.as<Scalar::Literal>()) return number->value;
  const std::optional<ValueId> input = input_named(map, scalar);
  const std::vector<double> all = input ? parameters_in(graph, *input) : std::vector<double>{};
  if (all.empty() || std::ranges::count(all, all[0]) != std::ssize(all)) return std::nullopt;
  return all[0];
}

// A whole number of about a code's size, which may be a widened code.
std::optional<int64_t> known_code(const Graph& graph, const Node& map, const Scalar& scalar) {
  const Scalar& inner = before_cast(scalar);
  const std::optional<double> number = same_everywhere(graph, map, is_code(inner.dtype) ? inner : scalar);
  if (!number || std::abs(*number) > 255 || *number != std::round(*number)) return std::nullopt;
  return static_cast<int64_t>(*number);
}

double greatest_size(const Graph& graph, ValueId value, int depth);

// Infinite where it could be a NaN.
double greatest_size(const Graph& graph, const Node& map, const Scalar& scalar, int depth) {
  if (!is_float(scalar.dtype)) return std::ldexp(1, 8 * static_cast<int>(size_of(scalar.dtype)));
  if (scalar.dtype != DType::f32) return unbounded;
  if (const std::optional<ValueId> input = input_named(map, scalar))
    return greatest_size(graph, *input, depth);
  double size = unbounded;
  if (const auto* number = scalar.as<Scalar::Literal>()) size = std::abs(number->value);
  if (const auto* form = scalar.as<Scalar::Apply>()) {
    const auto of = [&](size_t i) { return greatest_size(graph, map, form->operands[i], depth); };
    switch (form->op) {
      case ScalarOp::cast: size = of(0); break;
      case ScalarOp::add:
      case ScalarOp::subtract:
      case ScalarOp::min:
      case ScalarOp::max: size = of(0) + of(1); break;
      case ScalarOp::multiply: size = of(0) * of(1); break;
      case ScalarOp::divide: {
        // Denormal divisors count as 0 in a run.
        const double divisor = std::abs(same_everywhere(graph, map, form->operands[1]).value_or(0));
        if (divisor >= std::numeric_limits<float>::min() && divisor < unbounded) size = of(0) / divisor;
        break;
      }
      default: break;
    }
  }
  return size < 1e37 ? size : unbounded;
}

double greatest_size(const Graph& graph, ValueId value, int depth) {
  const Node& node = graph[value];
  if (depth == 0) return unbounded;
  if (const auto* map = node.as<Map>()) return greatest_size(graph, node, map->body, depth - 1);
  const bool sums_codes = node.is<Convolution>() && centred_operand(graph, node.inputs[0]);
  const std::vector<double> all = parameters_in(graph, sums_codes ? node.inputs[1] : value);
  double total = 0;
  for (const double number : all) total += std::abs(number);
  return all.empty() || std::isnan(total) ? unbounded : total * (sums_codes ? 1024 : 1);
}

// Blocks of a known length are what the compiler vectorises.
template <class T>
Interval range_as(const Bytes& bytes) {
  constexpr size_t block = 256;
  T least = std::numeric_limits<T>::max();
  T greatest = std::numeric_limits<T>::min();
  const auto take = [&](size_t position) {
    T element{};
    std::memcpy(&element, bytes.data() + position * sizeof(T), sizeof(T));
    least = std::min(least, element);
    greatest = std::max(greatest, element);
  };
  const size_t count = bytes.size() / sizeof(T);
  for (size_t first = 0; first + block <= count; first += block) {
    for (size_t i = 0; i < block; ++i) take(first + i);
  }
  for (size_t position = count - count % block; position < count; ++position) take(position);
  return {least, greatest};
}

}  // namespace

std::optional<Centring> centring_of(const Graph& graph, const Node& node) {
  const auto* map = node.as<Map>();
  if (map == nullptr) return std::nullopt;
  const Scalar& whole = map->body.dtype == DType::f32 ? before_cast(map->body) : map->body;
  if (whole.dtype != DType::i32) return std::nullopt;
  const std::vector<Scalar>* sides = operands_if(whole, ScalarOp::subtract);
  const std::optional<ValueId> codes =
      input_named(node, before_cast(sides != nullptr ? sides->front() : whole));
  if (!codes || !is_code(graph[*codes].type.dtype) || graph[*codes].type.shape != node.type.shape)
    return std::nullopt;
  if (sides == nullptr) return Centring{*codes};
  if (const std::optional<int64_t> known = known_code(graph, node, sides->back()))
    return Centring{*codes, std::nullopt, *known};
  const std::optional<ValueId> zero = input_named(node, before_cast(sides->back()));
  return zero && is_code(graph[*zero].type.dtype) ? std::optional(Centring{*codes, zero}) : std::nullopt;
}

std::optional<CentredOperand> centred_operand(const Graph& graph, ValueId value) {
  Coordinates at = axis_variables(graph[value].type.shape);
  while (const auto* reindex = graph[value].as<Reindex>()) {
    if (reindex->fill) return std::nullopt;
    at = map_through(reindex->source, graph[value].type.shape, at);
    value = graph[value].inputs[0];
  }
  const std::optional<Centring> centring = centring_of(graph, graph[value]);
  return centring ? std::optional(CentredOperand{*centring, std::move(at)}) : std::nullopt;
}

std::optional<Requantisation> requantisation_of(const Graph& graph, const Node& node) {
  const auto* map = node.as<Map>();
  if (map == nullptr || !is_code(node.type.dtype)) return std::nullopt;
  const Scalar* real = &before_cast(map->body);
  if (real->dtype != DType::f32) return std::nullopt;
  Requantisation found{.allowed = code_range(node.type.dtype)};
  for (const ScalarOp limit : {ScalarOp::min, ScalarOp::max, ScalarOp::min}) {
    const std::vector<Scalar>* sides = operands_if(*real, limit);
    if (sides == nullptr) continue;
    const std::optional<int64_t> end = known_code(graph, node, sides->back());
    if (!end) return std::nullopt;
    if (limit == ScalarOp::min) found.allowed.max = std::min(found.allowed.max, *end);
    if (limit == ScalarOp::max) found.allowed.min = std::max(found.allowed.min, *end);
    real = &sides->front();
  }
  if (const std::vector<Scalar>* sides = operands_if(*real, ScalarOp::add)) {
    const std::optional<int64_t> known = known_code(graph, node, sides->back());
    found.known_zero = known.value_or(0);
    if (!known) found.zero = &before_cast(sides->back());
    real = &sides->front();
  }
  const std::vector<Scalar>* rounded = operands_if(*real, ScalarOp::round);
  if (rounded == nullptr || found.allowed.min > found.allowed.max ||
      (found.zero != nullptr && !is_code(found.zero->dtype)))
    return std::nullopt;
  constexpr int most_maps = 4;
  found.steps = &rounded->front();
  found.may_be_nan = std::isinf(greatest_size(graph, node, *found.steps, most_maps));
  return found;
}

Interval range_of(const Tensor& integers) {
  if (integers.dtype == DType::i32) return range_as<int32_t>(integers.bytes);
  return integers.dtype == DType::i8 ? range_as<int8_t>(integers.bytes) : range_as<uint8_t>(integers.bytes);
}

Interval range_of(const Graph& graph, const Centring& centring) {
  const auto range = [&](ValueId value) {
    const Tensor* constant = constant_behind(graph, value);
    return constant != nullptr ? range_of(*constant) : code_range(graph[value].type.dtype);
  };
  const Interval codes = range(centring.codes);
  const Interval zero =
      centring.zero ? range(*centring.zero) : Interval{centring.known_zero, centring.known_zero};
  return {codes.min - zero.max, codes.max - zero.min};
}

}  // namespace strop::graph
