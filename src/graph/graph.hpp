#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "graph/operation.hpp"

namespace strop::graph {

/// The position in `Graph::nodes` of the node that computes a value.
using ValueId = size_t;

struct Node {
  Operation operation;
  std::vector<ValueId> inputs;
  TensorType type;
  /// The names of the source model's nodes that this came from.
  std::vector<std::string> sources;
  /// The value of the imported graph that has the same elements, if there is one.
  std::optional<ValueId> origin;

  template <class T>
  [[nodiscard]] const T* as() const {
    return std::get_if<T>(&operation);
  }
  /// Whether the operation is any of these.
  template <class... Ts>
  [[nodiscard]] bool is() const {
    return (... || std::holds_alternative<Ts>(operation));
  }
};

struct NamedValue {
  std::string name;
  ValueId value = 0;
};

/// A node's inputs come before it. An output may be any value: an input, a constant, or another output's.
struct Graph {
  std::vector<Node> nodes;
  std::vector<NamedValue> inputs;
  std::vector<NamedValue> outputs;
  /// Each is a whole dimension of some input, which binds it. Nodes bind further ones.
  std::vector<Index> symbols;
  /// A body makes these when it ends, all at once.
  std::vector<SizeAssignment> assignments;

  [[nodiscard]] const Node& operator[](ValueId value) const { return nodes.at(value); }
};

/// The variables in which a `Reindex` is written: one for each axis, bounded by its extent.
Coordinates axis_variables(const Shape& shape);
size_t axis_of_variable(const Index::Atom& variable);
/// Where `map`, which is written over the axes of `domain`, takes `at`.
Coordinates map_through(const Coordinates& map, const Shape& domain, const Coordinates& at);

/// Whether any of the coordinates depends on `variable`.
bool varies_with(const Coordinates& coordinates, const Index& variable);

/// The input that a part of a map's body is, if it is just an operand.
std::optional<ValueId> input_named(const Node& map, const Scalar& part);

/// For each value, the nodes that read it, once each and in order.
std::vector<std::vector<ValueId>> users_of(const Graph& graph);

/// For each value, how many nodes and outputs read it.
std::vector<int> use_counts(const Graph& graph);

/// One line for each node.
std::string to_string(const Graph& graph);

}  // namespace strop::graph
