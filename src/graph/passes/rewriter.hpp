#pragma once

#include <optional>
#include <string>
#include <vector>

#include "graph/graph.hpp"

namespace strop::graph {

/// Builds a new graph from an old one, whose values a pass visits in order and keeps, replaces or skips.
class Rewriter {
 public:
  explicit Rewriter(const Graph& old) : old_(old), moved_(old.nodes.size()) {
    graph_.nodes.reserve(old.nodes.size());
  }

  /// The new graph so far.
  [[nodiscard]] const Graph& graph() const { return graph_; }
  /// What an old value became.
  [[nodiscard]] ValueId moved(ValueId old) const;
  /// A copy of an old node that reads the new values.
  [[nodiscard]] Node translated(ValueId old) const;

  /// Appends a node that reads new values. It has no origin until it replaces an old value.
  ValueId add(Node node);
  ValueId add_constant(Tensor tensor, std::vector<std::string> sources = {});
  void keep(ValueId old);
  /// From now on `value` stands for `old`, and counts its sources among its own.
  void replace(ValueId old, ValueId value);
  /// Records that `value` also does the work of these source nodes.
  void credit(ValueId value, const std::vector<std::string>& sources);

  /// Every input and output must have been kept or replaced.
  Graph finish();

 private:
  const Graph& old_;
  Graph graph_;
  std::vector<std::optional<ValueId>> moved_;
};

}  // namespace strop::graph
