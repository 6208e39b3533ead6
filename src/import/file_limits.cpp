#include "import/file_limits.hpp"

#include <utility>

#include "base/limits.hpp"

namespace strop::import {

void check_depth(int depth) {
  if (depth <= limits::nesting) return;
  refuse(Fault::unsupported, "its subgraphs and functions are nested more than {} deep, which is the limit",
         limits::nesting);
}

void check_node_count(size_t count) {
  if (std::cmp_greater(count, limits::nodes))
    refuse(Fault::unsupported, "it has more than {} nodes, which is the limit", limits::nodes);
}

void check_expansion(int64_t added_nodes) {
  if (added_nodes <= limits::expanded_nodes) return;
  refuse(Fault::unsupported,
         "its functions, branches and loops expand to more than {} nodes, which is the limit",
         limits::expanded_nodes);
}

void check_densified(int64_t bytes) {
  if (bytes <= limits::densified_bytes) return;
  refuse(Fault::unsupported, "a sparse tensor would take {} bytes as a dense one, and the limit is {}", bytes,
         limits::densified_bytes);
}

}  // namespace strop::import
