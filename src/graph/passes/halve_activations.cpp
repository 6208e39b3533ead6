// A *layer* is a contraction, a window or attention. A node *passes* its operands on if its result is of
// about their size, and so needs no more of their bits than it keeps itself. A stored value is halved if
//   - a layer or a normalisation computes it, and a layer reads it;
//   - it was passed on from those, and every use of it is passed on to a layer;
//   - it is only a factor of long sums, for which the device rounds it anyway; or
//   - a layer computes it, adding only halved values, for normalisations alone. A stream of residuals that is
//     never normalised can outgrow f16, and stays f32 to its end.
#include "graph/passes/halve_activations.hpp"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <set>

namespace strop::graph {
namespace {

constexpr size_t operands_before_masks = 3;

bool is_layer(const Node& node) { return node.is<Convolution, MatMul, WindowReduce, Attention>(); }

bool is_mild(const Scalar& scalar) {
  constexpr double largest_half = 65504;
  if (scalar.dtype != DType::f32) return false;
  if (const auto* literal = scalar.as<Scalar::Literal>()) return std::abs(literal->value) <= largest_half;
  const auto* apply = scalar.as<Scalar::Apply>();
  if (apply == nullptr) return true;
  const std::vector<Scalar>& x = apply->operands;
  using enum ScalarOp;
  switch (apply->op) {
    case multiply: return x[0] != x[1] && std::ranges::all_of(x, is_mild);
    case divide:
      return is_mild(x[0]) && (std::holds_alternative<Scalar::Literal>(x[1].form) ||
                               std::holds_alternative<Scalar::Size>(x[1].form));
    case select: {
      // A leaky rectifier, whose two sides meet where it chooses.
      const auto* test = x[0].as<Scalar::Apply>();
      return test != nullptr && test->op == less && is_mild(x[1]) && is_mild(x[2]) &&
             std::ranges::count(test->operands, literal(0, DType::f32)) == 1 &&
             (std::ranges::count(test->operands, x[1]) == 1 || std::ranges::count(test->operands, x[2]) == 1);
    }
    case add:
    case subtract:
    case ScalarOp::min:
    case ScalarOp::max:
    case negate:
    case ScalarOp::abs:
    case ScalarOp::tanh:
    case ScalarOp::erf:
    case sigmoid: return std::ranges::all_of(x, is_mild);
    default: return false;
  }
}

bool passes_on(const Node& node) {
  if (node.type.dtype != DType::f32) return false;
  if (const auto* map = node.as<Map>())
    return is_mild(map->body) &&
           std::set(node.inputs.begin(), node.inputs.end()).size() == node.inputs.size();
  if (const auto* reduce = node.as<Reduce>()) return reduce->reduction != Reduction::product;
  if (const auto* reindex = node.as<Reindex>())
    return is_mild(literal(reindex->fill.value_or(0), DType::f32));
  return node.is<Concat, Gather>();
}

class Halver {
 public:
  explicit Halver(FusedGraph& fused) : fused_(fused), graph_(fused.graph), users_(users_of(graph_)) {
    for (const NamedValue& output : graph_.outputs) shared_.insert(output.value);
    for (const auto& [value, bodies] : fused.bodies)
      shared_.insert(graph_[value].inputs.begin(), graph_[value].inputs.end());
  }

  void run(bool rounds_factors) {
    halve_between_layers();
    const std::vector<bool> comes = comes_from_layers();
    const std::vector<bool> goes = goes_to_layers();
    for (const Group& group : fused_.groups) {
      // A scatter works in its result's memory.
      if (graph_[group.anchor].is<Scatter>()) continue;
      const ValueId result = group.result();
      if ((comes[result] && goes[result] && !is_bare_sum(group)) ||
          (rounds_factors && is_only_a_factor(result)))
        halve(result);
    }
    for (const Group& group : fused_.groups) {
      if (is_only_normalised(group)) halve(group.result());
    }
  }

 private:
  void halve(ValueId value) {
    if (graph_[value].type.dtype == DType::f32 && !shared_.contains(value)) fused_.halved.insert(value);
  }

  static bool makes_activations(const Node& node) { return is_layer(node) || node.is<Normalize>(); }

  void halve_between_layers() {
    std::set<ValueId> read_by_layers;
    for (const Group& group : fused_.groups) {
      const Node& anchor = graph_[group.anchor];
      if (!is_layer(anchor)) continue;
      for (const ValueId input : anchor.inputs | std::views::take(operands_before_masks))
        collect_loaded(fused_, input, read_by_layers);
    }
    for (const Group& group : fused_.groups) {
      if (makes_activations(graph_[group.anchor]) && read_by_layers.contains(group.result()))
        halve(group.result());
    }
  }

  // What is passed on may be mixed with numbers that no input changes, such as the weights of a resize.
  [[nodiscard]] std::vector<bool> comes_from_layers() const {
    std::vector<bool> comes(graph_.nodes.size());
    std::vector<bool> is_fixed(graph_.nodes.size());
    for (ValueId value = 0; value < graph_.nodes.size(); ++value) {
      const Node& node = graph_[value];
      is_fixed[value] = !node.is<Input>() &&
                        std::ranges::all_of(node.inputs, [&](ValueId input) { return is_fixed[input]; });
      const auto is_known = [&](ValueId input) {
        return comes[input] || is_fixed[input] || !is_float(graph_[input].type.dtype);
      };
      comes[value] = makes_activations(node) || fused_.halved.contains(value) ||
                     (passes_on(node) && std::ranges::all_of(node.inputs, is_known) &&
                      std::ranges::any_of(node.inputs, [&](ValueId input) { return comes[input]; }));
    }
    return comes;
  }

  [[nodiscard]] std::vector<bool> goes_to_layers() const {
    std::vector<bool> goes(graph_.nodes.size());
    for (ValueId value = graph_.nodes.size(); value-- > 0;) {
      const auto leads_there = [&](ValueId user) {
        const Node& node = graph_[user];
        if (!is_layer(node)) return passes_on(node) && goes[user];
        return std::ranges::count(node.inputs | std::views::drop(operands_before_masks), value) == 0;
      };
      goes[value] = fused_.halved.contains(value) ||
                    (!shared_.contains(value) && std::ranges::all_of(users_[value], leads_there));
    }
    return goes;
  }

  // Only a mean is sure to be no larger than its terms.
  [[nodiscard]] bool is_bare_sum(const Group& group) const {
    const auto* reduce = graph_[group.anchor].as<Reduce>();
    if (reduce == nullptr || reduce->reduction != Reduction::sum) return false;
    return std::ranges::none_of(group.epilogue, [&](ValueId member) {
      const auto* map = graph_[member].as<Map>();
      const auto* apply = map != nullptr ? map->body.as<Scalar::Apply>() : nullptr;
      return apply != nullptr && apply->op == ScalarOp::divide;
    });
  }

  // Short sums are often geometry, such as a rotation of points.
  [[nodiscard]] bool is_long_sum(const Node& node) const {
    constexpr int64_t fewest_terms = 32;
    if (node.is<MatMul>()) return graph_[node.inputs[0]].type.shape.back().bounds().max >= fewest_terms;
    const auto* convolution = node.as<Convolution>();
    if (convolution == nullptr || convolution->groups > 1) return false;
    const Shape& filters = graph_[node.inputs[1]].type.shape;
    return element_count(Shape(filters.begin() + 1, filters.end())).bounds().max >= fewest_terms;
  }

  [[nodiscard]] bool is_only_a_factor(ValueId value) const {
    for (std::vector<ValueId> views{value}; !views.empty();) {
      const ValueId view = views.back();
      views.pop_back();
      if (shared_.contains(view)) return false;
      for (const ValueId user : users_[view]) {
        if (graph_[user].is<Reindex>()) {
          views.push_back(user);
        } else if (!is_long_sum(graph_[user])) {
          return false;
        }
      }
    }
    return true;
  }

  [[nodiscard]] bool is_only_normalised(const Group& group) const {
    const auto normalises = [&](ValueId user) { return graph_[user].is<Normalize>(); };
    if (!is_layer(graph_[group.anchor]) || !std::ranges::all_of(users_[group.result()], normalises))
      return false;
    std::set<ValueId> added{group.anchor};  // whose own operands do not count
    for (const ValueId member : group.epilogue) {
      if (!passes_on(graph_[member])) return false;
      for (const ValueId input : graph_[member].inputs) collect_loaded(fused_, input, added);
    }
    return std::ranges::all_of(added, [&](ValueId value) {
      return value == group.anchor || !fused_.stored[value] || fused_.halved.contains(value) ||
             graph_[value].is<Constant>();
    });
  }

  FusedGraph& fused_;
  const Graph& graph_;
  std::vector<std::vector<ValueId>> users_;
  std::set<ValueId> shared_;  // with code that knows them as f32
};

}  // namespace

FusedGraph halve_activations(FusedGraph fused, bool rounds_factors) {
  Halver(fused).run(rounds_factors);
  for (auto& [value, bodies] : fused.bodies) {
    for (FusedGraph& body : bodies) body = halve_activations(std::move(body), rounds_factors);
  }
  return fused;
}

}  // namespace strop::graph
