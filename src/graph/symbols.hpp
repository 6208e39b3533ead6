#pragma once

#include <set>
#include <vector>

#include "graph/graph.hpp"

// Nodes depend on one another through symbols as well as through their inputs.
namespace strop::graph {

using SymbolSet = std::set<Index, IndexOrder>;

void add_symbols_in(const Index& index, SymbolSet& symbols);
/// Those in its type, its attributes and its bodies.
SymbolSet symbols_used_by(const Node& node);
/// Those that it gives a value for the nodes after it.
std::vector<Index> symbols_bound_by(const Node& node);

}  // namespace strop::graph
