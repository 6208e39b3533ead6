#include "graph/graph.hpp"

#include <algorithm>
#include <utility>

#include "base/text.hpp"

namespace strop::graph {

Coordinates axis_variables(const Shape& shape) {
  Coordinates variables;
  for (const Index& extent : shape) {
    const int64_t last = std::max<int64_t>(extent.bounds().max, 1) - 1;
    variables.push_back(Index::variable(format("i{}", variables.size()), {0, last}));
  }
  return variables;
}

Coordinates map_through(const Coordinates& map, const Shape& domain, const Coordinates& at) {
  const Coordinates axes = axis_variables(domain);
  Coordinates mapped;
  for (const Index& coordinate : map) mapped.push_back(substitute(coordinate, axes, at));
  return mapped;
}

size_t axis_of_variable(const Index::Atom& variable) { return std::stoul(variable.name.substr(1)); }

bool varies_with(const Coordinates& coordinates, const Index& variable) {
  return std::ranges::any_of(coordinates, [&](const Index& each) { return depends_on(each, variable); });
}

std::optional<ValueId> input_named(const Node& map, const Scalar& part) {
  const auto* form = part.as<Scalar::Operand>();
  return form != nullptr ? std::optional(map.inputs.at(static_cast<size_t>(form->position))) : std::nullopt;
}

std::vector<std::vector<ValueId>> users_of(const Graph& graph) {
  std::vector<std::vector<ValueId>> users(graph.nodes.size());
  for (ValueId user = 0; user < graph.nodes.size(); ++user) {
    for (ValueId input : graph[user].inputs) {
      if (users[input].empty() || users[input].back() != user) users[input].push_back(user);
    }
  }
  return users;
}

std::vector<int> use_counts(const Graph& graph) {
  std::vector<int> counts(graph.nodes.size());
  std::vector<std::optional<ValueId>> last_user(graph.nodes.size());
  for (ValueId user = 0; user < graph.nodes.size(); ++user) {
    for (ValueId input : graph[user].inputs) {
      if (std::exchange(last_user[input], user) != user) ++counts[input];
    }
  }
  for (const NamedValue& output : graph.outputs) ++counts[output.value];
  return counts;
}

std::string to_string(const Graph& graph) {
  std::string text;
  for (ValueId value = 0; value < graph.nodes.size(); ++value) {
    const Node& node = graph[value];
    text += strop::format("%{}: {} = {}", value, node.type, node.operation);
    if (!node.inputs.empty()) text += strop::format("(%{})", join(node.inputs, ", %"));
    if (!node.sources.empty()) text += strop::format("  # {}", visible(join(node.sources, ", ")));
    text += '\n';
  }
  for (const NamedValue& output : graph.outputs) {
    text += strop::format("output '{}' = %{}\n", visible(output.name), output.value);
  }
  for (const SizeAssignment& assignment : graph.assignments) text += strop::format("then {}\n", assignment);
  return text;
}

}  // namespace strop::graph
