#pragma once

#include <optional>
#include <vector>

#include "graph/graph.hpp"

namespace strop::graph {

/// The values that depend on no input and no symbol, each computed when it is first asked for.
/// The graph may grow between calls.
class KnownValues {
 public:
  explicit KnownValues(const Graph& graph) : graph_(graph) {}

  /// False also for a value that is too large to be worth computing while compiling.
  bool is_known(ValueId value);
  /// Of a known value. It may not be aligned.
  Tensor tensor(ValueId value);

 private:
  const Graph& graph_;
  std::vector<bool> known_;
  std::vector<std::optional<Tensor>> tensors_;
};

}  // namespace strop::graph
