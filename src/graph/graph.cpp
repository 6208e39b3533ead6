#include "graph/graph.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/overloaded.hpp"

namespace strop::graph {
namespace {

// The extremes of 64-bit integers round up to a power of two, which saturates back to them.
double extreme_of(DType dtype, bool highest) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  if (is_float(dtype)) return highest ? infinity : -infinity;
  const int bits = dtype == DType::boolean ? 1 : 8 * static_cast<int>(size_of(dtype));
  if (!is_signed_integer(dtype)) return highest ? std::ldexp(1.0, bits) - 1 : 0;
  return highest ? std::ldexp(1.0, bits - 1) - 1 : -std::ldexp(1.0, bits - 1);
}

std::string window_text(const Window& window) {
  std::vector<std::string> axes;
  for (const WindowAxis& axis : window) {
    std::string text = format("{}", axis.size);
    if (axis.stride != 1) text += format(" stride {}", axis.stride);
    if (axis.dilation != 1) text += format(" dilation {}", axis.dilation);
    if (axis.padding != 0) text += format(" padding {}", axis.padding);
    axes.push_back(std::move(text));
  }
  return join(axes, ", ");
}

std::string attributes_of(const Operation& operation) {
  return std::visit(
      Overloaded{
          [](const Input&) { return std::string(); },
          [](const Constant&) { return std::string(); },
          [](const Map& map) { return to_string(map.body); },
          [](const Reindex& reindex) {
            return join(reindex.source, ", ") + (reindex.fill ? format("; fill {}", *reindex.fill) : "");
          },
          [](const Concat& concat) { return format("axis {}", concat.axis); },
          [](const Reduce& reduce) {
            return strop::format("{}; axes {}", combiner_of(reduce.reduction), join(reduce.axes, ", "));
          },
          [](const WindowReduce& pool) {
            return strop::format("{}; {}", combiner_of(pool.reduction), window_text(pool.window));
          },
          [](const MatMul&) { return std::string(); },
          [](const Convolution& convolution) {
            return window_text(convolution.window) +
                   (convolution.groups == 1 ? "" : format("; groups {}", convolution.groups));
          },
      },
      operation);
}

}  // namespace

Coordinates axis_variables(const Shape& shape) {
  Coordinates variables;
  for (const Index& extent : shape) {
    const int64_t last = std::max<int64_t>(extent.bounds().max, 1) - 1;
    variables.push_back(Index::variable(format("i{}", variables.size()), {0, last}));
  }
  return variables;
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
  std::vector<int> counts;
  for (const std::vector<ValueId>& users : users_of(graph)) counts.push_back(static_cast<int>(users.size()));
  for (const NamedValue& output : graph.outputs) ++counts[output.value];
  return counts;
}

double identity_of(Reduction reduction, DType dtype) {
  return reduction == Reduction::sum ? 0 : extreme_of(dtype, reduction == Reduction::min);
}

ScalarOp combiner_of(Reduction reduction) {
  switch (reduction) {
    case Reduction::sum: return ScalarOp::add;
    case Reduction::min: return ScalarOp::min;
    case Reduction::max: return ScalarOp::max;
  }
  bug("unknown reduction");
}

std::string name_of(const Operation& operation) {
  return std::visit(Overloaded{
                        [](const Input&) { return "input"; },
                        [](const Constant&) { return "constant"; },
                        [](const Map&) { return "map"; },
                        [](const Reindex&) { return "reindex"; },
                        [](const Concat&) { return "concat"; },
                        [](const Reduce&) { return "reduce"; },
                        [](const WindowReduce&) { return "pool"; },
                        [](const MatMul&) { return "matmul"; },
                        [](const Convolution&) { return "convolution"; },
                    },
                    operation);
}

std::string to_string(const Operation& operation) {
  const std::string attributes = attributes_of(operation);
  return attributes.empty() ? name_of(operation) : strop::format("{}[{}]", name_of(operation), attributes);
}

std::string to_string(const Graph& graph) {
  std::string text;
  for (ValueId value = 0; value < graph.nodes.size(); ++value) {
    const Node& node = graph[value];
    text += strop::format("%{}: {} = {}", value, node.type, node.operation);
    if (!node.inputs.empty()) text += strop::format("(%{})", join(node.inputs, ", %"));
    if (!node.sources.empty()) text += strop::format("  # {}", join(node.sources, ", "));
    text += '\n';
  }
  for (const NamedValue& output : graph.outputs) {
    text += strop::format("output '{}' = %{}\n", output.name, output.value);
  }
  return text;
}

}  // namespace strop::graph
