// A function ends in some part of a map's body: the scale and bias after a normalisation may share its last
// map. That part is replaced, and what only it needed is dropped. Patterns have a fixed depth, so the pass is
// linear.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>
#include <variant>

#include "graph/passes/pattern.hpp"
#include "graph/passes/recognise.hpp"
#include "graph/passes/simplify.hpp"
#include "graph/reindexing.hpp"

namespace strop::graph {
namespace {

using namespace patterns;

Pattern plus(const Pattern& a, const Pattern& b) { return call(ScalarOp::add, {a, b}); }
Pattern minus(const Pattern& a, const Pattern& b) { return call(ScalarOp::subtract, {a, b}); }
Pattern times(const Pattern& a, const Pattern& b) { return call(ScalarOp::multiply, {a, b}); }
Pattern power(const Pattern& a, double exponent) { return call(ScalarOp::power, {a, number(exponent)}); }
Pattern square(const Pattern& a) { return either({times(a, a), power(a, 2)}); }
Pattern inverse(const Pattern& a) { return either({call(ScalarOp::divide, {number(1), a}), power(a, -1)}); }

// The divisor says more than the dividend, so it is matched first where the order is free.
Pattern over(const Pattern& a, const Pattern& b) {
  return either({call(ScalarOp::divide, {a, b}), times(inverse(b), a)});
}

Pattern over_root(const Pattern& a, const Pattern& variance) {
  const Pattern padded = either({plus(variance, epsilon()), variance});
  return either({over(a, either({call(ScalarOp::sqrt, {padded}), power(padded, 0.5)})),
                 times(either({power(padded, -0.5), call(ScalarOp::sqrt, {inverse(padded)})}), a)});
}

Pattern softmax(bool logarithm) {
  const Pattern shifted = minus(subject(), reduced(Reduction::max, subject()));
  const Pattern powers = call(ScalarOp::exp, {shifted});
  const Pattern total = reduced(Reduction::sum, powers);
  if (!logarithm) return over(powers, total);
  const Pattern ones = call(ScalarOp::floor, {powers});
  const Pattern rest =
      plus(reduced(Reduction::sum, minus(powers, ones)), minus(reduced(Reduction::sum, ones), number(1)));
  return minus(shifted, either({call(ScalarOp::log, {total}), call(ScalarOp::log1p, {rest})}));
}

Pattern centred_norm() {
  const Pattern average = mean(subject());
  const Pattern centred = minus(subject(), average);
  const Pattern by_moments = minus(mean(square(subject())), square(average));
  return over_root(centred,
                   either({mean(square(centred)), by_moments, call(ScalarOp::max, {by_moments, number(0)})}));
}

constexpr double erf_slope = 1 / std::numbers::sqrt2;
constexpr double tanh_slope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr double tanh_cubic = 0.044715;

// x × (1 + curve) / 2
Pattern gelu(const Pattern& curve) {
  const Pattern gate = plus(curve, number(1));
  const auto half = [](const Pattern& a) {
    return either({times(number(0.5), a), call(ScalarOp::divide, {a, number(2)})});
  };
  return either({half(times(gate, subject())), times(gate, half(subject())), times(half(gate), subject())});
}

Pattern erf_curve() {
  return call(ScalarOp::erf, {either({call(ScalarOp::divide, {subject(), number(std::numbers::sqrt2)}),
                                      times(number(erf_slope), subject())})});
}

Pattern tanh_curve() {
  const Pattern x = subject();
  const Pattern slope = number(tanh_slope);
  const auto squared = [&](double factor) {
    return either({times(number(factor), square(x)), times(times(number(factor), x), x)});
  };
  const Pattern cubic = either(
      {times(number(tanh_cubic), either({times(square(x), x), power(x, 3)})), times(squared(tanh_cubic), x)});
  return call(ScalarOp::tanh, {either({times(slope, plus(cubic, x)),
                                       times(plus(squared(tanh_cubic), number(1)), times(slope, x)),
                                       times(plus(squared(tanh_slope * tanh_cubic), slope), x)})});
}

Scalar gelu_by_erf(const Scalar& x) { return x * 0.5 * (apply(ScalarOp::erf, {x * erf_slope}) + 1); }

// (1 + tanh(u)) / 2 is sigmoid(2u), which takes half the work.
Scalar gelu_by_tanh(const Scalar& x) {
  return x * apply(ScalarOp::sigmoid, {x * (x * x * (2 * tanh_slope * tanh_cubic) + 2 * tanh_slope)});
}

Scalar swish(const Scalar& x) { return x * apply(ScalarOp::sigmoid, {x}); }

// Older exporters write these two with a division.
Pattern raised_relu6() {
  return call(ScalarOp::min, {call(ScalarOp::max, {plus(subject(), number(3)), number(0)}), number(6)});
}
Pattern sixth(const Pattern& a) { return call(ScalarOp::divide, {a, number(6)}); }
Scalar hard_sigmoid(const Scalar& x) { return clamp(x * (1.0 / 6) + 0.5, 0, 1); }
Scalar hard_swish(const Scalar& x) { return x * hard_sigmoid(x); }

using Formula = Scalar (*)(const Scalar&);

struct Rule {
  Pattern pattern;
  std::variant<Softmax, Normalize, Formula> meaning;  ///< the match gives the axes and the epsilon
};

const std::vector<Rule>& rules() {
  static const std::vector<Rule> all{
      {softmax(false), Softmax{}},
      {softmax(true), Softmax{.logarithm = true}},
      {centred_norm(), Normalize{}},
      {over_root(subject(), mean(square(subject()))), Normalize{.centred = false}},
      {gelu(erf_curve()), gelu_by_erf},
      {gelu(tanh_curve()), gelu_by_tanh},
      {times(call(ScalarOp::sigmoid, {subject()}), subject()), swish},
      {sixth(raised_relu6()), hard_sigmoid},
      {sixth(times(raised_relu6(), subject())), hard_swish}};
  return all;
}

bool reads_operand(const Scalar& scalar, int position) {
  if (const auto* form = scalar.as<Scalar::Operand>()) return form->position == position;
  const auto* form = scalar.as<Scalar::Apply>();
  return form != nullptr && std::ranges::any_of(form->operands, [&](const Scalar& part) {
           return reads_operand(part, position);
         });
}

Scalar replaced(const Scalar& scalar, const Scalar& part, const Scalar& replacement) {
  if (scalar == part) return replacement;
  const auto* form = scalar.as<Scalar::Apply>();
  if (form == nullptr) return scalar;
  Scalar::Apply result{form->op, {}};
  for (const Scalar& operand : form->operands)
    result.operands.push_back(replaced(operand, part, replacement));
  return {scalar.dtype, std::move(result)};
}

class FunctionRecogniser {
 public:
  explicit FunctionRecogniser(const Graph& graph)
      : graph_(graph), uses_(use_counts(graph)), rewriter_(graph) {}

  Graph run() {
    for (ValueId value = 0; value < graph_.nodes.size(); ++value) {
      const Node& node = graph_[value];
      const auto* map = node.as<Map>();
      if (map == nullptr || largest_byte_count(node.type) == 0 ||
          !search({value, &map->body, axis_variables(node.type.shape)})) {
        rewriter_.keep(value);
      }
    }
    return remove_dead_values(rewriter_.finish());
  }

 private:
  bool search(const Term& term) {
    const auto* form = term.part->as<Scalar::Apply>();
    if (form == nullptr) return false;
    if (form->op == ScalarOp::multiply || form->op == ScalarOp::divide || form->op == ScalarOp::subtract) {
      for (const Rule& rule : rules()) {
        Match match{graph_, graph_[term.node].type.shape};
        if (rule.pattern(term, match) && rewrite(term, rule, match.found)) return true;
      }
    }
    return std::ranges::any_of(form->operands,
                               [&](const Scalar& part) { return search({term.node, &part, term.at}); });
  }

  bool rewrite(const Term& term, const Rule& rule, const Match::Found& found) {
    const Node& map = graph_[term.node];
    const Term& subject = *found.subject;
    const TensorType type{DType::f32, map.type.shape};
    if (subject.part != nullptr || subject.at != term.at || graph_[subject.node].type != type) return false;

    // The subject, or the operation on it, is one more operand of the map. Those that are left unread go.
    const Formula* formula = std::get_if<Formula>(&rule.meaning);
    const Scalar added = operand(static_cast<int>(map.inputs.size()), DType::f32);
    const Scalar body = replaced(std::get<Map>(map.operation).body, *term.part,
                                 formula != nullptr ? (*formula)(added) : added);
    std::vector<ValueId> inputs;
    std::vector<Scalar> renumbered;
    for (ValueId input : map.inputs) {
      const bool is_read = reads_operand(body, static_cast<int>(renumbered.size()));
      renumbered.push_back(operand(static_cast<int>(inputs.size()), graph_[input].type.dtype));
      if (is_read) inputs.push_back(input);
    }
    renumbered.push_back(operand(static_cast<int>(inputs.size()), DType::f32));
    inputs.push_back(subject.node);

    const std::vector<ValueId> freed = freed_values(graph_, uses_, term.node, inputs);
    const auto is_freed = [&](ValueId value) { return std::ranges::binary_search(freed, value); };
    const auto is_kept_or_freed = [&](ValueId input) {
      return is_freed(input) || std::ranges::count(inputs, input) > 0 || !graph_[input].is<Map>();
    };
    if (formula != nullptr ? !std::ranges::all_of(map.inputs, is_kept_or_freed)
                           : !std::ranges::all_of(found.reductions, is_freed)) {
      return false;
    }

    for (ValueId& input : inputs) input = rewriter_.moved(input);
    if (formula == nullptr) {
      const std::optional<ValueId> named = add_named(rule, found, inputs.back(), type);
      if (!named) return false;
      inputs.back() = *named;
    }
    const ValueId result =
        body == added ? inputs.back() : rewriter_.add({Map{substitute(body, renumbered)}, inputs, map.type});
    for (ValueId value : freed)
      rewriter_.credit(formula != nullptr ? result : inputs.back(), graph_[value].sources);
    rewriter_.replace(term.node, result);
    return true;
  }

  std::optional<ValueId> add_named(const Rule& rule, const Match::Found& found, ValueId input,
                                   const TensorType& type) {
    const std::vector<size_t>& axes = std::get<Reduce>(graph_[found.reductions[0]].operation).axes;
    if (const auto* norm = std::get_if<Normalize>(&rule.meaning))
      return rewriter_.add({Normalize{axes, found.epsilon, norm->centred}, {input}, type});

    // Several axes in a row count as one.
    if (axes.back() - axes.front() + 1 != axes.size()) return std::nullopt;
    TensorType flat = type;
    for (size_t i = 1; i < axes.size(); ++i) flat.shape[axes[0]] *= std::exchange(flat.shape[axes[i]], 1);
    const auto reshaped = [&](ValueId value, const TensorType& from, const TensorType& to) {
      return from == to ? value : rewriter_.add({reshaping(from.shape, to.shape), {value}, to});
    };
    const Softmax softmax{axes[0], std::get<Softmax>(rule.meaning).logarithm};
    return reshaped(rewriter_.add({softmax, {reshaped(input, type, flat)}, flat}), flat, type);
  }

  const Graph& graph_;
  std::vector<int> uses_;
  Rewriter rewriter_;
};

}  // namespace

Graph recognise_functions(const Graph& graph) { return FunctionRecogniser(graph).run(); }

}  // namespace strop::graph
