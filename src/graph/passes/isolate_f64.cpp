#include "graph/passes/isolate_f64.hpp"

#include <algorithm>
#include <optional>
#include <set>

#include "base/half.hpp"

namespace strop::graph {
namespace {

bool computes_f64(const Scalar& scalar) {
  const auto* apply = scalar.as<Scalar::Apply>();
  return scalar.dtype == DType::f64 ||
         (apply != nullptr && std::ranges::any_of(apply->operands, computes_f64));
}

// The same in f32. Nothing where that would not do: of f64 operands, of bits, or of sizes, which must be
// exact.
std::optional<Scalar> without_f64(Scalar scalar) {
  auto* apply = std::get_if<Scalar::Apply>(&scalar.form);
  if (!computes_f64(scalar)) return scalar;
  if (apply == nullptr ? !std::holds_alternative<Scalar::Literal>(scalar.form)
                       : apply->op == ScalarOp::reinterpret)
    return std::nullopt;
  if (scalar.dtype == DType::f64) scalar.dtype = DType::f32;
  if (apply == nullptr) return scalar;
  for (Scalar& operand : apply->operands) {
    std::optional<Scalar> narrow = without_f64(operand);
    if (!narrow) return std::nullopt;
    operand = std::move(*narrow);
  }
  return scalar;
}

// A function of f32, such as the tangent, uses f64 only to round its last places better.
void do_without_f64(Graph& graph) {
  for (Node& node : graph.nodes) {
    auto* map = std::get_if<Map>(&node.operation);
    const auto is_single = [](const Node& each) { return working_type(each.type.dtype) == DType::f32; };
    if (map == nullptr || node.inputs.empty() || !is_single(node) || !is_single(graph[node.inputs[0]]))
      continue;
    map->body = without_f64(map->body).value_or(map->body);
  }
}

}  // namespace

FusedGraph isolate_f64(FusedGraph fused) {
  do_without_f64(fused.graph);
  std::set<ValueId> anchored;
  for (const Group& group : fused.groups) {
    if (is_fusible(fused.graph[group.anchor])) continue;
    anchored.insert(group.anchor);
    anchored.insert(group.epilogue.begin(), group.epilogue.end());
  }
  const std::vector<bool> stored_before = fused.stored;
  const auto store_unless_f64 = [&](ValueId value) {
    if (fused.graph[value].type.dtype != DType::f64) fused.stored[value] = true;
  };
  for (ValueId value = 0; value < fused.graph.nodes.size(); ++value) {
    const auto* map = fused.graph[value].as<Map>();
    if (map == nullptr || !computes_f64(map->body)) continue;
    store_unless_f64(value);
    for (const ValueId input : fused.graph[value].inputs) {
      if (anchored.contains(input)) store_unless_f64(input);
    }
  }
  if (fused.stored != stored_before) {
    FusedGraph again = fuse({fused.graph, fused.orders, fused.stored});
    fused.stored = std::move(again.stored);
    fused.groups = std::move(again.groups);
  }
  for (auto& [value, bodies] : fused.bodies) {
    for (FusedGraph& body : bodies) body = isolate_f64(std::move(body));
  }
  return fused;
}

}  // namespace strop::graph
