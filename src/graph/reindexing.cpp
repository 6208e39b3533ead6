#include "graph/reindexing.hpp"

#include <algorithm>
#include <bit>

namespace strop::graph {
namespace {

template <class T>
std::vector<T> part(const std::vector<T>& items, size_t begin, size_t end) {
  return {items.begin() + static_cast<ptrdiff_t>(begin), items.begin() + static_cast<ptrdiff_t>(end)};
}

// Where the shortest runs of axes with equal products end, for runs that begin at `a_begin` and `b_begin`.
std::pair<size_t, size_t> run_ends(const Shape& a, size_t a_begin, const Shape& b, size_t b_begin) {
  Index a_product = 1;
  for (size_t a_end = a_begin; a_end < a.size();) {
    a_product *= a[a_end++];
    Index b_product = 1;
    if (a_product == b_product) return {a_end, b_begin};
    for (size_t b_end = b_begin; b_end < b.size();) {
      b_product *= b[b_end++];
      if (a_product == b_product) return {a_end, b_end};
    }
  }
  return {a.size(), b.size()};
}

// The coordinates in `wanted` of each element of `given`. Flattening run by run keeps division away from the
// axes that pass through, which the simplifier could not recover where an extent is symbolic.
Coordinates same_position(const Shape& wanted, const Shape& given) {
  const Coordinates variables = axis_variables(given);
  Coordinates result;
  for (size_t begin = 0; result.size() < wanted.size();) {
    const auto [wanted_end, end] = run_ends(wanted, result.size(), given, begin);
    const Index position = flatten(part(variables, begin, end), part(given, begin, end));
    std::ranges::copy(unflatten(position, part(wanted, result.size(), wanted_end)),
                      std::back_inserter(result));
    begin = end;
  }
  return result;
}

bool is_reshape(const Reindex& reindex, const Shape& from, const Shape& to) {
  return !reindex.fill && element_count(from) == element_count(to) &&
         reindex.source == same_position(from, to);
}

// Whether `first` takes every position beyond the ends of one axis of its result to one beyond its input.
bool stays_outside(const Reindex& first, const Shape& from, const Index& variable, const Index& extent) {
  if (variable.is_constant()) return false;
  for (size_t axis = 0; axis < from.size(); ++axis) {
    const Index shift = variable - first.source[axis];
    if (shift.is_constant() && shift.value() >= 0 && always_at_most(from[axis] + shift, extent)) return true;
  }
  return false;
}

bool keeps_fill(const Reindex& first, const Reindex& second, const Shape& from, const Shape& middle,
                const Shape& to) {
  if (!second.fill) return true;
  if (first.fill && std::bit_cast<uint64_t>(*first.fill) != std::bit_cast<uint64_t>(*second.fill))
    return false;
  const Coordinates variables = axis_variables(middle);
  const Coordinates results = axis_variables(to);
  for (size_t axis = 0; axis < middle.size(); ++axis) {
    const Index& position = second.source[axis];
    const bool passes = axis < to.size() && position == results[axis] && to[axis] == middle[axis];
    const bool inside = passes || (always_at_most(0, position) && always_at_most(position + 1, middle[axis]));
    if (!inside && !stays_outside(first, from, variables[axis], middle[axis])) return false;
  }
  return true;
}

}  // namespace

Reindex reshaping(const Shape& from, const Shape& to) {
  return {same_position(from, to), std::nullopt, same_position(to, from)};
}

std::optional<Reindex> compose(const Reindex& first, const Reindex& second, const Shape& from,
                               const Shape& middle, const Shape& to) {
  if (is_reshape(first, from, middle) && is_reshape(second, middle, to)) return reshaping(from, to);
  if (!keeps_fill(first, second, from, middle, to)) return std::nullopt;
  Reindex both{map_through(first.source, middle, second.source), first.fill ? first.fill : second.fill};
  if (first.destination && second.destination) {
    both.destination = map_through(*second.destination, middle, *first.destination);
  }
  return both;
}

bool is_identity(const Reindex& reindex, const Shape& from, const Shape& to) {
  return from == to && reindex.source == axis_variables(to);
}

}  // namespace strop::graph
