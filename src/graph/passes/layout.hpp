#pragma once

#include <vector>

#include "graph/graph.hpp"

namespace strop::graph {

/// A layout: a tensor's axes from the outermost in memory to the innermost.
using AxisOrder = std::vector<size_t>;

AxisOrder row_major(size_t rank);
AxisOrder channels_last(size_t rank);
/// The innermost axis whose extent is not 1, or failing that the innermost. The rank is at least 1.
size_t innermost_axis(const Shape& shape, const AxisOrder& order);
/// In elements, of a dense tensor.
Shape strides_of(const Shape& shape, const AxisOrder& order);
Index offset_of(const Coordinates& at, const Shape& strides);

/// True of the values that lie in memory, row-major, without a kernel of their own.
bool is_given(const Node& node);

struct LaidOutGraph {
  Graph graph;
  /// For each value, its layout in memory, or the one in which it is cheapest to read if it is never stored.
  std::vector<AxisOrder> orders;
  /// The values that must be stored. Fusion adds to them.
  std::vector<bool> stored;
};

/// Convolution and pooling work channels last, and other values follow their operands. Copies are inserted
/// where that meets a layout that is given: inputs and outputs are row-major, those of bodies too. Afterwards
/// every output is a value of its own that some kernel computes.
LaidOutGraph choose_layouts(const Graph& graph);

}  // namespace strop::graph
