#pragma once

#include <cstddef>
#include <cstdint>

// Each refuses a model that asks for more than base/limits.hpp allows, and names the limit.
namespace strop::import {

/// Of subgraphs and calls within one another, which are translated by recursion.
void check_depth(int depth);
void check_node_count(size_t count);
void check_expansion(int64_t added_nodes);
/// A few bytes can describe a sparse tensor of any size.
void check_densified(int64_t bytes);

}  // namespace strop::import
