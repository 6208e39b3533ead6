// Each half-precision value is computed in one form, narrow or wide. A cast gives the other when it is first
// asked for, and fusion later folds that cast into a load or a store.
#include "graph/passes/half_precision.hpp"

#include <algorithm>
#include <iterator>
#include <map>

#include "base/half.hpp"
#include "graph/passes/rewriter.hpp"
#include "graph/passes/simplify.hpp"

namespace strop::graph {
namespace {

const Scalar::Apply* as_conversion(const Scalar& scalar) {
  const auto* apply = scalar.as<Scalar::Apply>();
  return apply != nullptr && converts(apply->op) ? apply : nullptr;
}

// `operands` have their new types. The result is narrow only if it is a narrow operand or a conversion.
Scalar rewritten(const Scalar& scalar, const std::vector<Scalar>& operands) {
  if (const auto* form = scalar.as<Scalar::Operand>())
    return operands.at(static_cast<size_t>(form->position));
  const auto* form = scalar.as<Scalar::Apply>();
  if (form == nullptr) return {working_type(scalar.dtype), scalar.form};
  std::vector<Scalar> parts;
  for (const Scalar& part : form->operands) {
    const DType dtype = form->op == ScalarOp::reinterpret ? part.dtype : working_type(part.dtype);
    parts.push_back(cast(rewritten(part, operands), dtype));
  }
  if (form->op == ScalarOp::cast) return cast(std::move(parts[0]), scalar.dtype);
  return {converts(form->op) ? scalar.dtype : working_type(scalar.dtype),
          Scalar::Apply{form->op, std::move(parts)}};
}

bool has_halves(const Scalar& scalar) {
  const auto* apply = scalar.as<Scalar::Apply>();
  return is_half(scalar.dtype) ||
         (apply != nullptr &&
          std::ranges::any_of(apply->operands, [](const Scalar& part) { return has_halves(part); }));
}

bool has_halves(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const Node& node) {
    const auto* map = node.as<Map>();
    return is_half(node.type.dtype) || (map != nullptr && has_halves(map->body));
  });
}

class Widening {
 public:
  explicit Widening(const Graph& old) : old_(old) {}

  Graph run() {
    for (const Node& node : old_.nodes) moved_.push_back(translate(node));
    for (const auto& [name, value] : old_.inputs) graph_.inputs.push_back({name, moved_[value]});
    for (const auto& [name, value] : old_.outputs)
      graph_.outputs.push_back({name, in_type(value, old_[value].type.dtype)});
    graph_.symbols = old_.symbols;
    graph_.assignments = old_.assignments;
    return std::move(graph_);
  }

 private:
  ValueId add(Node node) {
    graph_.nodes.push_back(std::move(node));
    return graph_.nodes.size() - 1;
  }

  ValueId in_type(ValueId old, DType dtype) {
    const ValueId value = moved_[old];
    const TensorType type = graph_[value].type;
    if (type.dtype == dtype) return value;
    const auto [other, is_new] = other_forms_.try_emplace(old);
    if (is_new) {
      other->second = add({Map{cast(operand(0, type.dtype), dtype)},
                           {value},
                           {dtype, type.shape},
                           old_[old].sources,
                           old_[old].origin});
    }
    return other->second;
  }

  [[nodiscard]] bool keeps_types(const Node& node) const {
    if (node.is<Result, If, Loop>()) return true;
    if (const auto* map = node.as<Map>()) {
      const Scalar::Apply* conversion = as_conversion(map->body);
      return conversion != nullptr && conversion->op == ScalarOp::reinterpret;
    }
    const auto* scatter = node.as<Scatter>();
    const bool only_moves = node.inputs.empty() || node.is<Reindex, Concat, Gather>() ||
                            (scatter != nullptr && !scatter->reduction);
    return only_moves && std::ranges::all_of(node.inputs, [&](ValueId input) {
             return graph_[moved_[input]].type.dtype == old_[input].type.dtype;
           });
  }

  ValueId translate(Node node) {
    const bool keeps = keeps_types(node);
    std::vector<Scalar> operands;
    for (ValueId& input : node.inputs) {
      const DType dtype = keeps ? old_[input].type.dtype : working_type(old_[input].type.dtype);
      input = in_type(input, dtype);
      operands.push_back(operand(static_cast<int>(operands.size()), dtype));
    }
    if (auto* map = std::get_if<Map>(&node.operation)) {
      const bool converted = as_conversion(map->body) != nullptr;
      map->body = rewritten(map->body, operands);
      node.type.dtype = map->body.dtype;
      if (converted && operands.size() == 1 && map->body == operands[0]) {
        std::ranges::copy(node.sources, std::back_inserter(graph_.nodes[node.inputs[0]].sources));
        return node.inputs[0];
      }
    } else if (!keeps) {
      node.type.dtype = working_type(node.type.dtype);
    }
    return add(std::move(node));
  }

  const Graph& old_;
  Graph graph_;
  std::vector<ValueId> moved_;
  std::map<ValueId, ValueId> other_forms_;
};

// The nodes from `value` back to a half-precision constant, if they only reindex and widen it.
std::vector<ValueId> path_to_half_constant(const Graph& graph, ValueId value) {
  std::vector<ValueId> path{value};
  for (; !graph[value].is<Constant>(); path.push_back(value)) {
    const Node& node = graph[value];
    if (node.inputs.size() != 1) return {};
    value = node.inputs[0];
    const auto* map = node.as<Map>();
    const auto* reindex = node.as<Reindex>();
    const bool widens = map != nullptr && map->body == cast(operand(0, graph[value].type.dtype), DType::f32);
    if (!widens && (reindex == nullptr || reindex->fill)) return {};
  }
  return is_half(graph[value].type.dtype) ? path : std::vector<ValueId>{};
}

// Packed weights are f32, and take twice the memory. In a very large model, those beyond this many bytes stay
// narrow, and are widened in each run.
int64_t packing_allowance(const Graph& graph) {
  int64_t bytes = int64_t{256} << 20U;
  for (const Node& node : graph.nodes) {
    if (node.is<Constant>()) bytes += largest_byte_count(node.type) / 3;
  }
  return bytes;
}

}  // namespace

Graph widen_half_precision(Graph graph) {
  return has_halves(graph) ? Widening(graph).run() : std::move(graph);
}

Graph read_half_weights_directly(Graph graph) {
  if (!has_halves(graph)) return graph;
  Rewriter rewriter(graph);
  int64_t allowance = packing_allowance(graph);
  for (ValueId value = 0; value < graph.nodes.size(); ++value) {
    const Node& node = graph[value];
    std::vector<ValueId> path;
    if (node.is<MatMul, Convolution>() && node.type.dtype == DType::f32)
      path = path_to_half_constant(graph, node.inputs[1]);
    if (path.empty() || allowance <= 0) {
      rewriter.keep(value);
      continue;
    }
    const DType half = graph[path.back()].type.dtype;
    allowance -= largest_byte_count({half, graph[path.front()].type.shape});
    Node contraction = rewriter.translated(value);
    ValueId& weights = contraction.inputs[1];
    weights = rewriter.moved(path.back());
    for (size_t i = path.size() - 1; i-- > 0;) {
      const Node& step = graph[path[i]];
      if (step.is<Reindex>()) weights = rewriter.add({step.operation, {weights}, {half, step.type.shape}});
      std::ranges::copy(step.sources, std::back_inserter(contraction.sources));
    }
    rewriter.replace(value, rewriter.add(std::move(contraction)));
  }
  return remove_dead_values(rewriter.finish());
}

}  // namespace strop::graph
