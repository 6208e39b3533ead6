#pragma once

#include <vector>

#include "graph/graph.hpp"

namespace strop::graph {

/// The reference: plain loops with sums in double precision, for checking kernels and folding constants.
/// The inputs, in the graph's order, bind its symbols. Outputs are aligned.
std::vector<Tensor> interpret(const Graph& graph, const std::vector<Tensor>& inputs);

}  // namespace strop::graph
