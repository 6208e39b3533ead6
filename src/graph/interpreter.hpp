#pragma once

#include <map>
#include <string>
#include <vector>

#include "graph/graph.hpp"

namespace strop::graph {

/// The reference: plain loops with sums in double precision, for checking kernels and folding constants.
/// The inputs, in the graph's order, bind its symbols. Outputs are aligned.
std::vector<Tensor> interpret(const Graph& graph, const std::vector<Tensor>& inputs);

/// The value of each symbol, by name.
using Bindings = std::map<std::string, int64_t>;

Extents extents_of(const Shape& shape, const Bindings& bindings);

/// Gives a value to the symbol of a `Compact` or a `BindSize`, and does nothing for other nodes.
void bind_sizes(const Node& node, const std::vector<Tensor>& inputs, Bindings& bindings);

/// One node's value, from those of its inputs. It may share their memory, and so may not be aligned.
/// Control flow needs `interpret`.
Tensor interpret_node(const Node& node, const std::vector<Tensor>& inputs, const Bindings& bindings = {});

}  // namespace strop::graph
