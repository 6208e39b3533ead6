// Symbols for the sizes that only the run knows.
#include <algorithm>
#include <cmath>

#include "import/size_values.hpp"

namespace strop::import {
namespace {

using graph::Scalar;
using graph::ValueId;

// Memory is planned at the bounds, so these keep one tensor to a few tens of megabytes.
constexpr double planned_elements = 0x1p24;
constexpr int64_t longest_default = 4096;
constexpr int64_t shortest_default = 8;

int64_t to_integer(double number) { return static_cast<int64_t>(std::clamp(number, -0x1p62, 0x1p62)); }

Scalar limited(Scalar size, const SizeLimit& limit) {
  if (size.dtype == DType::u64) size = min(size, graph::literal(0x1p62, DType::u64));
  size = max(cast(size, DType::i64), graph::size_value(limit.least, DType::i64));
  return limit.most ? min(size, graph::size_value(*limit.most, DType::i64)) : size;
}

Index limited(const Index& size, const SizeLimit& limit) {
  if (size.is_constant())
    return std::max(std::min(size.value(), limit.most.value_or(INT64_MAX)), limit.least);
  return max(limit.most ? min(size, *limit.most) : size, limit.least);
}

}  // namespace

void check_integers(const TensorType& type, std::string_view role) {
  if (is_float(type.dtype)) refuse(Fault::model, "its '{}' must be integers, but is {}", role, type);
}

int64_t default_size_limit(size_t count, int64_t scale) {
  const double room = planned_elements / static_cast<double>(std::max<int64_t>(scale, 1));
  const double each = std::pow(room, 1 / static_cast<double>(std::max<size_t>(count, 1)));
  return std::clamp<int64_t>(std::llround(each), shortest_default, longest_default);
}

std::vector<Index> SizeValues::bind(graph::Builder& builder, ValueId value, std::string_view role,
                                    const std::vector<SizeLimit>& limits, int64_t scale) {
  check_integers(builder.type(value), role);
  const std::vector<std::optional<Index>> known = known_elements(value);
  const auto limit_at = [&](size_t position) { return limits.at(limits.size() == 1 ? 0 : position); };
  size_t unbounded = 0;
  double others = 1;
  for (size_t i = 0; i < known.size(); ++i) {
    if (known[i]) others *= static_cast<double>(std::max<int64_t>(known[i]->bounds().max, 1));
    if (!known[i] && !limit_at(i).most) ++unbounded;
  }
  const int64_t fallback = default_size_limit(unbounded, std::max(scale, to_integer(others)));

  std::vector<Index> sizes;
  for (size_t i = 0; i < known.size(); ++i) {
    const SizeLimit limit = limit_at(i);
    const Index size = known[i] ? *known[i]
                                : bind_one(builder, {value, static_cast<int64_t>(i)},
                                           known.size() == 1 ? std::string(role) : format("{}.{}", role, i),
                                           limit, fallback);
    sizes.push_back(limit.saturates ? limited(size, limit) : size);
  }
  return sizes;
}

Index SizeValues::bind_one(graph::Builder& builder, Place place, std::string_view role,
                           const SizeLimit& limit, int64_t fallback) {
  const Number number = element(place.value, place.position).value_or(Number{0, 1, place});
  if (!number.base) return number.value;
  const ValueRange range = ranges_.of(number.base->value);
  const Interval implied{to_integer(range.low + static_cast<double>(number.value.bounds().min)),
                         to_integer(range.high + static_cast<double>(number.value.bounds().max))};

  const Interval allowed{limit.least, limit.most.value_or(INT64_MAX)};
  const bool clamps = limit.saturates && (implied.min < allowed.min || implied.max > allowed.max);
  const std::optional<Interval> clamp = clamps ? std::optional(allowed) : std::nullopt;
  for (auto [next, end] = bindings_.equal_range(*number.base); next != end; ++next) {
    if (next->second.offset == number.value && next->second.clamp == clamp) return next->second.symbol;
  }

  Interval bounds{std::max(implied.min, allowed.min), std::min(implied.max, allowed.max)};
  if (!limit.most && static_cast<double>(bounds.max) > planned_elements) {
    bounds.max = std::max<int64_t>(bounds.min, 0) + fallback;
  }
  bounds.min = std::min(bounds.min, allowed.max);
  bounds.max = std::max(bounds.max, bounds.min);

  const Coordinates at = unflatten(place.position, builder.shape(place.value));
  ValueId size = builder.reindex(place.value, {}, [&](const Coordinates&) { return Coordinates(at); });
  if (clamps) size = builder.map({size}, [&](const std::vector<Scalar>& x) { return limited(x[0], limit); });
  Index symbol = builder.bind_size(size, role, bounds);
  bindings_.emplace(*number.base, Binding{number.value, symbol, clamp});
  return symbol;
}

}  // namespace strop::import
