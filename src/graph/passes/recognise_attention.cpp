// Follows each matrix product forwards through maps and reindexing to a softmax, and that to a second
// product. All of it is then written over the axes of the second product's left operand, [batch..., M, N],
// which undoes any folding of heads into the batch on the way. Whatever else the maps read is a mask. Each
// stretch has a greatest length, so the pass is linear.
#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "graph/elements.hpp"
#include "graph/passes/pattern.hpp"
#include "graph/passes/recognise.hpp"
#include "graph/passes/simplify.hpp"
#include "graph/reindexing.hpp"

namespace strop::graph {
namespace {

constexpr size_t longest_stretch = 24;
// Values with several users are written out for each, so an expression could double at every step.
constexpr int largest_expression = 256;

// The values from `start` on that lead to `end` and nowhere else.
struct Stretch {
  ValueId start = 0;
  std::set<ValueId> members;
  ValueId end = 0;
};

// Scores are mostly divided by a number, and that would take as long as their exponential does.
Scalar without_division(Scalar scalar) {
  const auto& [op, operands] = std::get<Scalar::Apply>(scalar.form);
  if (op != ScalarOp::divide || scalar.dtype != DType::f32) return scalar;
  const auto* divisor = operands[1].as<Scalar::Literal>();
  if (divisor == nullptr || divisor->value == 0 || !std::isnormal(static_cast<float>(1 / divisor->value)))
    return scalar;
  return operands[0] * (1 / divisor->value);
}

// The number that a small constant holds everywhere.
std::optional<double> only_number_in(const Node& node) {
  constexpr int64_t most_elements = 1 << 16;
  const auto* constant = node.as<Constant>();
  if (constant == nullptr || size_of(node.type.dtype) > 4) return std::nullopt;
  const int64_t count = element_count(constant->tensor.extents);
  if (count == 0 || count > most_elements) return std::nullopt;
  const std::vector<double> numbers = to_doubles(constant->tensor);
  return std::ranges::count(numbers, numbers[0]) == count ? std::optional(numbers[0]) : std::nullopt;
}

// Adds the coordinates at which a term reads values that are not the same everywhere. Exporters spread a mask
// of keys over the queries with a constant that is all true.
void collect_reads(const Graph& graph, const Term& term, int& steps_left, Coordinates& reads) {
  if (term.part != nullptr) {
    const auto* form = term.part->as<Scalar::Apply>();
    if (form == nullptr) return;
    for (const Scalar& part : form->operands)
      collect_reads(graph, term_in(graph, term.node, part, term.at), steps_left, reads);
  } else if (const std::optional<Term> inner = steps_left-- > 0 ? step_into(graph, term) : std::nullopt) {
    collect_reads(graph, *inner, steps_left, reads);
  } else if (!only_number_in(graph[term.node])) {
    reads.insert(reads.end(), term.at.begin(), term.at.end());
    reads.emplace_back(0);
  }
}

Coordinates reads_of(const Graph& graph, const Term& term) {
  int steps = 8;
  Coordinates reads;
  collect_reads(graph, term, steps, reads);
  return reads;
}

// Writes stretches as scalar expressions, whose operand 0 is the start and whose others are `masks`.
class Expansion {
 public:
  explicit Expansion(const Graph& graph) : graph_(graph) {}

  struct Expanded {
    Scalar expression;
    Coordinates start_at;
  };

  // Gives nothing unless each element comes from one element of the start.
  std::optional<Expanded> expand(const Stretch& stretch, const Term& last) {
    start_at_.reset();
    std::optional<Scalar> expression = scalar_of(stretch, last);
    if (!expression || !start_at_) return std::nullopt;
    return Expanded{std::move(*expression), *start_at_};
  }

  [[nodiscard]] const std::vector<Term>& masks() const { return masks_; }

 private:
  std::optional<Scalar> scalar_of(const Stretch& stretch, const Term& term) {
    if (++size_ > largest_expression) return std::nullopt;
    if (term.part != nullptr) {
      const auto* form = term.part->as<Scalar::Apply>();
      if (form == nullptr) return *term.part;
      Scalar::Apply apply{form->op, {}};
      for (const Scalar& part : form->operands) {
        std::optional<Scalar> one = scalar_of(stretch, term_in(graph_, term.node, part, term.at));
        if (!one) return std::nullopt;
        apply.operands.push_back(std::move(*one));
      }
      return without_division({term.part->dtype, std::move(apply)});
    }
    if (term.node == stretch.start) {
      if (start_at_ && *start_at_ != term.at) return std::nullopt;
      start_at_ = term.at;
      return operand(0, DType::f32);
    }
    if (stretch.members.contains(term.node)) return scalar_of(stretch, *step_into(graph_, term));
    if (const std::optional<double> number = number_of(graph_, term)) return literal(*number, DType::f32);
    if (reads_of(graph_, term).empty()) {
      const std::optional<double> number = only_number_in(graph_[term.node]);
      return number ? literal(*number, graph_[term.node].type.dtype)
                    : scalar_of(stretch, *step_into(graph_, term));
    }

    const auto is_same = [&](const Term& mask) { return mask.node == term.node && mask.at == term.at; };
    const auto position = std::ranges::find_if(masks_, is_same) - masks_.begin();
    if (position == std::ssize(masks_)) masks_.push_back(term);
    return operand(static_cast<int>(position) + 1, graph_[term.node].type.dtype);
  }

  const Graph& graph_;
  std::vector<Term> masks_;
  std::optional<Coordinates> start_at_;
  int size_ = 0;
};

// Whether `at` runs along the whole of `axis` as the domain's last axis does, and along nothing else.
bool follows_keys(const Shape& shape, const Coordinates& at, size_t axis, const Shape& domain) {
  const Index key = axis_variables(domain).back();
  for (size_t other = 0; other < at.size(); ++other) {
    if (other != axis && depends_on(at[other], key)) return false;
  }
  return at[axis] == key && shape[axis] == domain.back();
}

class AttentionRecogniser {
 public:
  explicit AttentionRecogniser(const Graph& graph)
      : graph_(graph), users_(users_of(graph)), uses_(use_counts(graph)), rewriter_(graph) {}

  Graph run() {
    // For a second product, the stretches from each product that could be the first.
    std::map<ValueId, std::vector<std::pair<Stretch, Stretch>>> candidates;
    for (ValueId value = 0; value < graph_.nodes.size(); ++value) {
      const auto rewrites = [&](const auto& both) { return rewrite(both.first, both.second); };
      if (candidates.contains(value) && std::ranges::any_of(candidates[value], rewrites)) continue;
      rewriter_.keep(value);
      const std::optional<Stretch> scores = is_product(value) ? stretch_from(value) : std::nullopt;
      if (!scores) continue;
      const auto* softmax = graph_[scores->end].as<Softmax>();
      if (softmax == nullptr || softmax->logarithm) continue;
      const std::optional<Stretch> weights = stretch_from(scores->end);
      if (weights && is_product(weights->end)) candidates[weights->end].emplace_back(*scores, *weights);
    }
    return merge_reindexing(rewriter_.finish());
  }

 private:
  [[nodiscard]] bool is_product(ValueId value) const {
    const Node& node = graph_[value];
    const auto* product = node.as<MatMul>();
    return product != nullptr && product->accumulator == DType::f32 &&
           std::ranges::all_of(node.inputs, [&](ValueId input) {
             return graph_[input].type.dtype == DType::f32 && largest_byte_count(graph_[input].type) > 0;
           });
  }

  [[nodiscard]] std::optional<Stretch> stretch_from(ValueId start) const {
    Stretch stretch{start};
    const Index count = element_count(graph_[start].type.shape);
    for (std::set<ValueId> waiting{start}; !waiting.empty() && stretch.members.size() < longest_stretch;) {
      const ValueId value = waiting.extract(waiting.begin()).value();
      const Node& node = graph_[value];
      const auto* reindex = node.as<Reindex>();
      if (value != start && !node.is<Map>() && (reindex == nullptr || reindex->fill)) {
        stretch.end = value;
        return waiting.empty() ? std::optional(stretch) : std::nullopt;
      }
      const bool is_output = uses_[value] != std::ssize(users_[value]);
      if (is_output || users_[value].size() > longest_stretch || element_count(node.type.shape) != count)
        break;
      stretch.members.insert(value);
      waiting.insert(users_[value].begin(), users_[value].end());
    }
    return std::nullopt;
  }

  // `term` as a tensor over the axes of `shape`. From `first_whole` on, no axis broadcasts.
  ValueId add_operand(const Term& term, Shape shape, size_t first_whole) {
    const Coordinates axes = axis_variables(shape);
    for (size_t axis = 0; axis < first_whole; ++axis) {
      if (!axes[axis].is_constant() && !varies_with(term.at, axes[axis])) shape[axis] = 1;
    }
    const TensorType& from = graph_[term.node].type;
    const ValueId value = rewriter_.moved(term.node);
    if (is_identity({term.at}, from.shape, shape)) return value;
    // As a reshape, it can still be applied while its input is stored.
    const bool may_reshape = element_count(from.shape) == element_count(shape);
    Reindex reindex = may_reshape ? reshaping(from.shape, shape) : Reindex{};
    if (!may_reshape || reindex.source != term.at) reindex = {term.at};
    return rewriter_.add({std::move(reindex), {value}, {from.dtype, std::move(shape)}});
  }

  // A mask that several layers share is stored. Each then reads only the part of it that differs.
  [[nodiscard]] Term narrowed(Term mask, const Shape& domain) const {
    if (uses_[mask.node] < 2) return mask;
    const Coordinates reads = reads_of(graph_, mask);
    for (const Index& axis : axis_variables(domain)) {
      if (axis.is_constant() || varies_with(reads, axis)) continue;
      for (Index& coordinate : mask.at) coordinate = substitute(coordinate, {axis}, {0});
    }
    return mask;
  }

  // Takes a number by which the whole factor is multiplied into `scale`. The projections that make queries,
  // keys and values are then alike, and a GPU runs them as one launch.
  [[nodiscard]] Term unscaled(const Term& factor, double& scale) const {
    const auto* map = graph_[factor.node].as<Map>();
    const auto* form = map != nullptr ? map->body.as<Scalar::Apply>() : nullptr;
    if (form == nullptr || form->op != ScalarOp::multiply || uses_[factor.node] != 1) return factor;
    for (const size_t side : {0, 1}) {
      const Term rest = term_in(graph_, factor.node, form->operands[side], factor.at);
      const auto number =
          number_of(graph_, term_in(graph_, factor.node, form->operands[1 - side], factor.at));
      // Far from 1, it may be what keeps the product within range.
      constexpr double least = 1.0 / 64;
      const bool is_near_one = number && *number >= least && *number <= 1;
      if (rest.part != nullptr || !is_near_one) continue;
      scale *= *number;
      return rest;
    }
    return factor;
  }

  // The queries (side 0) or the keys (side 1) of a product that is read at `at`.
  ValueId add_factor(const Node& product, size_t side, Coordinates at, Shape domain, double& scale,
                     std::vector<ValueId>& kept) {
    const Shape& own = graph_[product.inputs[side]].type.shape;
    for (size_t axis = 0; axis + 2 < own.size(); ++axis) {
      if (own[axis] == 1) at[axis] = 0;
    }
    const size_t depth_axis = domain.size() - 1 - side;
    domain[depth_axis] = own[own.size() - 1 - side];
    at[own.size() - 1 - side] = axis_variables(domain)[depth_axis];
    const Term factor = unscaled({product.inputs[side], nullptr, at}, scale);
    kept.push_back(factor.node);
    return add_operand(factor, domain, domain.size() - 2);
  }

  bool rewrite(const Stretch& scores, const Stretch& weights) {
    const Node& first = graph_[scores.start];
    const Node& softmax = graph_[weights.start];
    const Node& second = graph_[weights.end];
    if (weights.members.contains(second.inputs[1])) return false;
    const Shape& domain = graph_[second.inputs[0]].type.shape;
    const Coordinates axes = axis_variables(domain);

    Expansion expansion(graph_);
    const auto weight = expansion.expand(weights, {second.inputs[0], nullptr, axes});
    if (!weight || !follows_keys(softmax.type.shape, weight->start_at,
                                 std::get<Softmax>(softmax.operation).axis, domain)) {
      return false;
    }
    const auto score = expansion.expand(scores, {softmax.inputs[0], nullptr, weight->start_at});
    if (!score) return false;
    const Coordinates& at = score->start_at;
    const Coordinates batch(at.begin(), at.end() - 2);
    if (!follows_keys(first.type.shape, at, at.size() - 1, domain) || varies_with(batch, axes.end()[-2])) {
      return false;
    }
    // The operands must give the result its shape, which they do not if an axis was only a broadcast.
    for (size_t axis = 0; axis + 2 < axes.size(); ++axis) {
      if (!axes[axis].is_constant() && !varies_with(at, axes[axis])) return false;
    }

    double scale = 1;
    std::vector<ValueId> kept{second.inputs[1]};
    std::vector<ValueId> inputs{add_factor(first, 0, at, domain, scale, kept),
                                add_factor(first, 1, at, domain, scale, kept),
                                rewriter_.moved(second.inputs[1])};
    const Scalar product = operand(0, DType::f32);
    std::vector<Scalar> operands{scale == 1 ? product : product * scale};
    for (const Term& mask : expansion.masks()) {
      inputs.push_back(add_operand(narrowed(mask, domain), domain, domain.size()));
      kept.push_back(mask.node);
      operands.push_back(operand(static_cast<int>(operands.size()), graph_[mask.node].type.dtype));
    }
    Attention attention{substitute(score->expression, operands)};
    if (weight->expression != operand(0, DType::f32)) attention.weight = weight->expression;
    const ValueId result = rewriter_.add({std::move(attention), std::move(inputs), second.type});
    for (ValueId value : freed_values(graph_, uses_, weights.end, kept))
      rewriter_.credit(result, graph_[value].sources);
    rewriter_.replace(weights.end, result);
    return true;
  }

  const Graph& graph_;
  std::vector<std::vector<ValueId>> users_;
  std::vector<int> uses_;
  Rewriter rewriter_;
};

}  // namespace

Graph recognise_attention(const Graph& graph) { return AttentionRecogniser(graph).run(); }

}  // namespace strop::graph
