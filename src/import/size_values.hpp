#pragma once

#include <optional>
#include <vector>

#include "graph/known_values.hpp"

namespace strop::import {

/// The elements of integer tensors that depend on shapes but on no input's contents, as expressions over the
/// symbols. It follows the graph's own operations, so no operator needs a second, symbolic translation.
/// The graph may grow between calls.
class SizeValues {
 public:
  using Elements = std::optional<std::vector<Index>>;

  SizeValues(const graph::Graph& graph, graph::KnownValues& known) : graph_(graph), known_(known) {}

  /// In row-major order. Nothing where the value is not such a tensor.
  Elements elements(graph::ValueId value);

 private:
  Elements of_visited(graph::ValueId value);
  Elements derive(const graph::Node& node);

  const graph::Graph& graph_;
  graph::KnownValues& known_;
  std::vector<Elements> derived_;  ///< for the values that are not simply known
};

/// Whether a size is 0 or more throughout its symbols' ranges. Where the bounds cannot tell, as for `n - n /
/// 2`, it tries every value, and gives false if there are too many.
bool is_never_negative(const Index& size);

}  // namespace strop::import
