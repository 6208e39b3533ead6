#include "graph/passes/pattern.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "graph/elements.hpp"

namespace strop::graph {
namespace {

// The limit keeps a long chain of copies from being walked again from each of its users.
Term innermost(const Graph& graph, Term term) {
  constexpr int most_steps = 8;
  for (int step = 0; step < most_steps && term.part == nullptr; ++step) {
    std::optional<Term> inner = step_into(graph, term);
    if (!inner) break;
    term = std::move(*inner);
  }
  return term;
}

template <class Form>
const Form* form_of(const Term& term) {
  return term.part != nullptr && term.part->dtype == DType::f32 ? std::get_if<Form>(&term.part->form)
                                                                : nullptr;
}

bool are_same(const Graph& graph, const Term& first, const Term& second) {
  const Term a = innermost(graph, first);
  const Term b = innermost(graph, second);
  return a.node == b.node && a.at == b.at &&
         (a.part == b.part || (a.part != nullptr && b.part != nullptr && *a.part == *b.part));
}

// Undoes what a failed attempt has found.
bool attempt(Match& match, const std::function<bool()>& matches) {
  Match::Found before = match.found;
  if (matches()) return true;
  match.found = std::move(before);
  return false;
}

// Follows a `reduced` pattern.
Index reduced_count(const Match& match) {
  Index count = 1;
  for (size_t axis : std::get<Reduce>(match.graph[match.found.reductions[0]].operation).axes)
    count *= match.domain[axis];
  return count;
}

}  // namespace

Term term_in(const Graph& graph, ValueId map, const Scalar& part, Coordinates at) {
  const std::optional<ValueId> input = input_named(graph[map], part);
  if (!input) return {map, &part, std::move(at)};
  for (size_t axis = 0; axis < at.size(); ++axis) {
    if (graph[*input].type.shape[axis] == 1) at[axis] = 0;
  }
  return {*input, nullptr, std::move(at)};
}

std::optional<Term> step_into(const Graph& graph, const Term& term) {
  const Node& node = graph[term.node];
  if (const auto* map = node.as<Map>()) return term_in(graph, term.node, map->body, term.at);
  const auto* reindex = node.as<Reindex>();
  if (reindex == nullptr || reindex->fill) return std::nullopt;
  return Term{node.inputs[0], nullptr, map_through(reindex->source, node.type.shape, term.at)};
}

std::optional<double> number_of(const Graph& graph, const Term& term) {
  const Term inner = innermost(graph, term);
  if (const auto* literal = form_of<Scalar::Literal>(inner)) return static_cast<float>(literal->value);
  const auto* constant = graph[inner.node].as<Constant>();
  if (constant == nullptr || constant->tensor.dtype != DType::f32 ||
      element_count(constant->tensor.extents) != 1)
    return std::nullopt;
  return to_doubles(constant->tensor)[0];
}

namespace patterns {

Pattern subject() {
  return [](const Term& term, Match& match) {
    std::optional<Term>& known = match.found.subject;
    if (known && !are_same(match.graph, *known, term)) return false;
    if (!known) known = term;
    return true;
  };
}

Pattern epsilon() {
  return [](const Term& term, Match& match) {
    const std::optional<double> found = number_of(match.graph, term);
    match.found.epsilon = found.value_or(0);
    return found.has_value();
  };
}

Pattern number(double value) {
  return [value](const Term& term, Match& match) {
    constexpr double tolerance = 3e-7;
    const std::optional<double> found = number_of(match.graph, term);
    return found &&
           std::abs(*found - value) <= (value == std::round(value) ? 0 : tolerance * std::abs(value));
  };
}

Pattern call(ScalarOp op, std::vector<Pattern> operands) {
  return [op, operands = std::move(operands)](const Term& term, Match& match) {
    const Term inner = innermost(match.graph, term);
    const auto* apply = form_of<Scalar::Apply>(inner);
    if (apply == nullptr || apply->op != op) return false;
    const auto in_order = [&](size_t swap) {
      for (size_t i = 0; i < operands.size(); ++i) {
        if (!operands[i](term_in(match.graph, inner.node, apply->operands[i ^ swap], inner.at), match))
          return false;
      }
      return true;
    };
    const bool commutes = op == ScalarOp::add || op == ScalarOp::multiply || op == ScalarOp::max;
    return attempt(match, [&] { return in_order(0); }) || (commutes && in_order(1));
  };
}

Pattern either(std::vector<Pattern> alternatives) {
  return [alternatives = std::move(alternatives)](const Term& term, Match& match) {
    return std::ranges::any_of(
        alternatives, [&](const Pattern& one) { return attempt(match, [&] { return one(term, match); }); });
  };
}

Pattern reduced(Reduction reduction, Pattern operand) {
  return [reduction, operand = std::move(operand)](const Term& term, Match& match) {
    const Graph& graph = match.graph;
    const Term inner = innermost(graph, term);
    const Node& node = graph[inner.node];
    const auto* reduce = node.as<Reduce>();
    if (reduce == nullptr || reduce->reduction != reduction ||
        graph[node.inputs[0]].type != TensorType{DType::f32, match.domain}) {
      return false;
    }
    std::vector<ValueId>& reductions = match.found.reductions;
    if (!reductions.empty() && std::get<Reduce>(graph[reductions[0]].operation).axes != reduce->axes)
      return false;
    reductions.push_back(inner.node);

    const Coordinates axes = axis_variables(match.domain);
    Coordinates own_row = axes;
    for (size_t axis : reduce->axes) own_row[axis] = 0;
    return inner.at == own_row && operand({node.inputs[0], nullptr, axes}, match);
  };
}

Pattern mean(const Pattern& operand) {
  const Pattern count = [](const Term& term, Match& match) {
    const Index wanted = reduced_count(match);
    if (wanted.is_constant()) return number_of(match.graph, term) == static_cast<float>(wanted.value());
    const auto* size = form_of<Scalar::Size>(innermost(match.graph, term));
    return size != nullptr && size->value == wanted;
  };
  const Pattern inverse_count = [](const Term& term, Match& match) {
    const Index wanted = reduced_count(match);
    return wanted.is_constant() && number(1 / static_cast<double>(wanted.value()))(term, match);
  };
  const Pattern sum = reduced(Reduction::sum, operand);
  return either({call(ScalarOp::divide, {sum, count}), call(ScalarOp::multiply, {sum, inverse_count})});
}

}  // namespace patterns

std::vector<ValueId> freed_values(const Graph& graph, const std::vector<int>& uses, ValueId root,
                                  const std::vector<ValueId>& kept) {
  std::vector<ValueId> freed{root};
  std::map<ValueId, int> released;
  for (size_t next = 0; next < freed.size(); ++next) {
    const std::vector<ValueId>& inputs = graph[freed[next]].inputs;
    for (ValueId input : std::set(inputs.begin(), inputs.end())) {
      if (std::ranges::count(kept, input) == 0 && ++released[input] == uses[input]) freed.push_back(input);
    }
  }
  freed.erase(freed.begin());
  std::ranges::sort(freed);
  return freed;
}

}  // namespace strop::graph
