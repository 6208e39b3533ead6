#pragma once

#include "graph/graph.hpp"

// What the reference interpreter and generated code both say when a run cannot go on.
namespace strop::graph {

/// Begins the sentence with the source node, where there is one.
Failure blame(const std::vector<std::string>& sources, Failure failure);
[[noreturn]] void refuse_run(const Node& node, const Failure& failure, const Extents& numbers = {});

/// Its numbers are the index and the axis's size.
Failure index_out_of_range(size_t axis);
Failure division_by_zero();
/// Its number is the size.
Failure size_out_of_range(const Index& symbol);

}  // namespace strop::graph
