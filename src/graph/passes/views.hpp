#pragma once

#include "graph/passes/fuse.hpp"

// For processors: passes that leave values where they lie, rather than copy them.
namespace strop::graph {

/// The rewrites are the same for every processor, so they judge vectors by the widest.
inline constexpr int widest_vector = 16;

/// Rewrites a graph and its bodies by the passes below, and fuses them anew. A concat that `place_values` can
/// make a view of is then stored as it is, and the maps after it run in their users' loads.
FusedGraph fuse_for_views(FusedGraph fused);

/// Gives a graph and its bodies their `placements`, and drops the groups of the concats that then have
/// nothing to copy. It comes last, since it goes by which values are stored. A vector has `lanes` of f32.
FusedGraph place_values(FusedGraph fused, int lanes);

/// Where a convolution reads shuffled channels, moves the shuffle into its filters.
Graph fold_channel_shuffles(const Graph& graph);

/// Sums of pixels commute with a pointwise convolution, which has less to do after them. It leaves dead
/// values.
Graph pool_before_products(const Graph& graph);

/// Leaves out the taps of a transposed convolution that are 0 for whole phases. It leaves dead values.
Graph split_phases(const Graph& graph);

/// Whether `offset`, which is written over the axes of `shape`, is contiguous within each vector of `lanes`
/// along `axis`.
bool is_contiguous_along(const Index& offset, const Shape& shape, size_t axis, int lanes);

/// Whether a node is a reindexing that leaves every axis but `axis` as it is.
bool moves_only_along(const Graph& graph, const Node& node, size_t axis);

}  // namespace strop::graph
