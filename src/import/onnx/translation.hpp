#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "graph/builder.hpp"
#include "import/onnx/tensors.hpp"
#include "import/size_values.hpp"

namespace strop::import::onnx {

using graph::Scalar;
using graph::ValueId;
using Values = std::vector<ValueId>;
using Operands = std::vector<std::optional<ValueId>>;
using Scalars = std::vector<Scalar>;
using Integers = std::vector<int64_t>;

/// A sequence, or an optional that is empty. They exist only while a model is translated. An optional that
/// holds something is that thing.
struct Container {
  bool is_sequence = true;
  Values elements;
  /// Instead of `elements`, where only the run knows their number: all of them, stacked along a first axis.
  std::optional<ValueId> rows;
  /// In the body of such a loop, the loop's operand that `elements` are appended to. It cannot be read there.
  const ValueId* continues = nullptr;

  [[nodiscard]] bool is_listed() const { return is_sequence && !rows && continues == nullptr; }
};

/// A graph that nodes are translated into: the model's, or a body within it.
struct Translation {
  explicit Translation(TensorReader& reader) : tensors(reader) {}
  /// A body of a node that `around` is about to get.
  explicit Translation(Translation* around)
      : tensors(around->tensors),
        builder(graph, around->builder.names()),
        outer(around),
        assumed(around->assumed) {
    builder.set_source(around->builder.source());
  }
  Translation(const Translation&) = delete;
  Translation& operator=(const Translation&) = delete;

  /// This graph's value for one of `owner`, which is this translation or one around it.
  ValueId capture(const Translation& owner, ValueId value);
  /// A further input of this body, which the node around it gives `operand`.
  ValueId add_input(ValueId operand, TensorType type);
  /// A value that stands for the container, and that no node may read.
  ValueId add(Container container);
  /// A boolean of one element as 0 or 1. Where sizes do not decide it, it is bound in the run.
  Index condition(ValueId value);
  /// A node's result as later nodes should see it. Refuses one with a size that can be negative.
  ValueId settled(ValueId result);

  TensorReader& tensors;
  graph::Graph graph;
  graph::Builder builder{graph};
  graph::KnownValues known{graph};
  SizeValues sizes{graph, known};
  std::set<Index, IndexOrder> checked_sizes;  ///< known not to be negative
  std::map<ValueId, Container> containers;
  std::map<ValueId, Index> bound_conditions;

  Translation* outer = nullptr;
  Values operands;  ///< for each of a body's inputs, the value of `outer` that it is given
  std::map<ValueId, ValueId> captured;  ///< by the value of `outer`
  std::vector<Index> assumed;           ///< conditions that are 1 wherever the next node runs
};

}  // namespace strop::import::onnx
