#pragma once

#include <optional>

#include "graph/graph.hpp"

namespace strop::graph {

/// The map between two shapes with the same number of elements, in row-major order.
Reindex reshaping(const Shape& from, const Shape& to);

/// `first` takes `from` to `middle`, and `second` takes that to `to`. Gives nothing where one map cannot say
/// which elements are filled.
std::optional<Reindex> compose(const Reindex& first, const Reindex& second, const Shape& from,
                               const Shape& middle, const Shape& to);

/// True only if the result is visibly the input.
bool is_identity(const Reindex& reindex, const Shape& from, const Shape& to);

}  // namespace strop::graph
