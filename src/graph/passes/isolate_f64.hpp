#pragma once

#include "graph/passes/fuse.hpp"

namespace strop::graph {

/// For a GPU that leaves f64 to the host: stores what leaves a map in f64, and what enters one from an
/// anchor, so that no work in another type goes along.
FusedGraph isolate_f64(FusedGraph fused);

}  // namespace strop::graph
