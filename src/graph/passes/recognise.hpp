#pragma once

#include "graph/graph.hpp"

// These passes find the named operations in their decomposed forms. They expect no dead values, and leave
// none.
namespace strop::graph {

/// Finds `Softmax` and `Normalize`, unless something else reads one of their reductions. Each GELU becomes
/// one map, in its cheapest form.
Graph recognise_functions(const Graph& graph);

/// Finds `Attention` around a `Softmax`, unless something else reads the scores or the weights.
Graph recognise_attention(const Graph& graph);

}  // namespace strop::graph
