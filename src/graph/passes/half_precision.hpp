#pragma once

#include "graph/graph.hpp"

namespace strop::graph {

/// Makes all arithmetic on f16 and bf16 arithmetic on f32, without rounding in between. Half types remain
/// where elements are only moved, at the graph's and its bodies' boundaries, and where a cast asks for them.
/// A value keeps its origin though it is widened. Bodies are left as they are.
Graph widen_half_precision(Graph graph);

/// Lets an f32 contraction take half-precision constants as its right operand without their widening cast,
/// so that they can be packed. No other pass expects operands of two types, so this one comes last.
Graph read_half_weights_directly(Graph graph);

}  // namespace strop::graph
