#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "graph/passes/layout.hpp"

namespace strop::graph {

/// What one kernel computes. Values before the anchor that are not stored are computed inside its loads.
struct Group {
  /// The node that decides which generators apply. Where all of the group is fusible, its last.
  ValueId anchor = 0;
  /// The maps and one-to-one reindexing that are applied, in this order, inside the anchor's stores.
  std::vector<ValueId> epilogue;
  /// The group that gives the anchor its first operand, if that is never stored but only passes through a
  /// tile. Its epilogue has only maps. Under a reduction on the CPU, its result is stored as well.
  std::shared_ptr<const Group> inner;

  [[nodiscard]] ValueId result() const { return epilogue.empty() ? anchor : epilogue.back(); }
};

/// Where a stored value lies that is not dense in memory of its own. All of it counts elements.
struct Placement {
  ValueId whole = 0;  ///< the value that owns the memory, which may be this one
  /// Where the pointer that kernels are given points, so that those which differ only in this are alike.
  int64_t start = 0;
  Index offset;  ///< of the first element, from there
  Shape strides;
  int64_t room = 0;  ///< from `start`, at the upper bound of every symbol
};

struct FusedGraph : LaidOutGraph {
  /// In the order of execution. Each stores its result, and perhaps its inner group's.
  std::vector<Group> groups;
  /// For each `If` and `Loop`, its `bodies_of`. Whoever fuses a graph fuses these too.
  std::map<ValueId, std::vector<FusedGraph>> bodies;
  /// The f32 values that lie in memory, or in the tile of an inner group, as f16.
  std::set<ValueId> halved;
  /// A concat whose operands all lie inside it is stored, but has no group.
  std::map<ValueId, Placement> placements;

  /// Of any stored value, whether it has one of the `placements` or not.
  [[nodiscard]] Placement placement_of(ValueId value) const;
  /// Whether a concat's operand lies where the concat would copy it.
  [[nodiscard]] bool is_in_place(ValueId concat, size_t operand) const;

  [[nodiscard]] TensorType stored_type(ValueId value) const {
    return {halved.contains(value) ? DType::f16 : graph[value].type.dtype, graph[value].type.shape};
  }
};

FusedGraph fuse(LaidOutGraph laid_out);

/// True of the operations that a load or store callback can absorb.
bool is_fusible(const Node& node);

/// Adds `value` and all that a load of it passes through, as far as the stored values and with them. It stops
/// at those that `loaded` has already.
void collect_loaded(const FusedGraph& fused, ValueId value, std::set<ValueId>& loaded);

/// The source nodes that a group computes, in order.
std::vector<std::string> sources_of(const FusedGraph& fused, const Group& group);

/// The graph, then each group with its result's layout.
std::string to_string(const FusedGraph& fused);

}  // namespace strop::graph
