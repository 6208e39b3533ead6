// Einstein summation, as a chain of matrix products.
#include <algorithm>
#include <iterator>
#include <limits>
#include <map>
#include <string>
#include <utility>

#include "base/interruption.hpp"
#include "import/onnx/operators.hpp"
#include "import/onnx/operators/operands.hpp"

namespace strop::import::onnx {
namespace {

/// A letter for each axis. Those of an ellipsis are the bytes below 'A', counted from its last axis.
using Labels = std::string;

bool has(const Labels& labels, char label) { return labels.find(label) != Labels::npos; }

Labels among(Labels labels, const Labels& others) {
  std::erase_if(labels, [&](char label) { return !has(others, label); });
  return labels;
}

Labels without(Labels labels, const Labels& others) {
  std::erase_if(labels, [&](char label) { return has(others, label); });
  return labels;
}

Labels ellipsis_labels(size_t count) {
  Labels labels;
  while (count-- > 0) labels.push_back(static_cast<char>(count));
  return labels;
}

constexpr std::string_view ellipsis = "...";

Labels parse_term(std::string term, size_t ellipsis_rank) {
  const size_t at = term.find(ellipsis);
  if (at != std::string::npos) term.erase(at, ellipsis.size());
  for (const char c : term) {
    if ((c < 'A' || c > 'Z') && (c < 'a' || c > 'z'))
      refuse(Fault::model, "a term of 'equation' may have only letters and one ellipsis, but has '{}'", c);
  }
  if (at != std::string::npos) term.insert(at, ellipsis_labels(ellipsis_rank));
  return term;
}

struct Equation {
  std::vector<Labels> inputs;
  Labels output;
};

Equation parse_equation(std::string text, const std::vector<Shape>& shapes) {
  std::erase(text, ' ');
  const size_t arrow = text.find("->");
  const std::string terms = text.substr(0, arrow) + ',';
  if (std::ranges::count(terms, ',') != std::ssize(shapes))
    refuse(Fault::model, "the equation '{}' does not have a term for each of {} inputs", text, shapes.size());

  Equation equation;
  Labels all;
  size_t ellipsis_rank = 0;
  for (size_t start = 0; const Shape& shape : shapes) {
    const std::string term = terms.substr(start, terms.find(',', start) - start);
    start += term.size() + 1;
    const size_t unnamed = shape.size() - std::min(shape.size(), parse_term(term, 0).size());
    ellipsis_rank = std::max(ellipsis_rank, unnamed);
    equation.inputs.push_back(parse_term(term, unnamed));
    if (equation.inputs.back().size() != shape.size())
      refuse(Fault::model, "the term '{}' does not fit the shape {}", term, shape);
    all += equation.inputs.back();
  }

  if (arrow == std::string::npos) {
    equation.output = ellipsis_labels(ellipsis_rank);
    for (char label = 'A'; label <= 'z'; ++label) {
      if (std::ranges::count(all, label) == 1) equation.output += label;
    }
    return equation;
  }
  equation.output = parse_term(text.substr(arrow + 2), ellipsis_rank);
  for (const char label : equation.output) {
    if (has(all, label) && std::ranges::count(equation.output, label) == 1) continue;
    refuse(Fault::model, "the output of '{}' must name '{}' once at most, and only if an input does", text,
           label);
  }
  return equation;
}

// Multiplies the operands two at a time, and sums over each label as soon as nothing else has it.
class Summation {
 public:
  Summation(Node& node, const Values& inputs, Equation equation)
      : node_(node), builder_(node.builder()), output_(std::move(equation.output)) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Shape shape = node.shape(inputs[i]);
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        Index& size = sizes_.try_emplace(equation.inputs[i][axis], 1).first->second;
        size = builder_.broadcast_together({Shape{size}, Shape{shape[axis]}})[0];
      }
    }
    for (size_t i = 0; i < inputs.size(); ++i) factors_.push_back(factor_of(inputs[i], equation.inputs[i]));
    for (const Factor& factor : factors_) count_uses(factor, 1);
  }

  ValueId result() {
    while (factors_.size() > 1) {
      const auto [first, second] = cheapest_pair();
      const Factor joined = product(factors_[first], factors_[second], needed_beyond(first, second));
      count_uses(joined, 1);
      count_uses(std::exchange(factors_[first], joined), -1);
      count_uses(factors_[second], -1);
      factors_.erase(factors_.begin() + static_cast<ptrdiff_t>(second));
    }
    return arranged(summed_to(factors_[0], output_), output_, shape_of(output_));
  }

 private:
  /// No label is there twice, and each axis has its label's size.
  struct Factor {
    ValueId value = 0;
    Labels labels;
  };

  [[nodiscard]] Shape shape_of(const Labels& labels) const {
    Shape shape;
    for (const char label : labels) shape.push_back(sizes_.at(label));
    return shape;
  }

  // Takes the diagonal of the axes that share a label, and drops those that are broadcast.
  Factor factor_of(ValueId value, const Labels& labels) {
    value = broadcastable(node_, value, shape_of(labels));
    const Shape shape = node_.shape(value);
    Labels kept;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      builder_.require_equal(shape[labels.find(labels[axis])], shape[axis], "the sides of a diagonal");
      if (shape[axis] == sizes_.at(labels[axis]) && !has(kept, labels[axis])) kept += labels[axis];
    }
    const auto source = [&](const Coordinates& at) {
      Coordinates from;
      for (const char label : labels) from.push_back(has(kept, label) ? at[kept.find(label)] : 0);
      return from;
    };
    return {builder_.reindex(value, shape_of(kept), source), kept};
  }

  void count_uses(const Factor& factor, int change) {
    for (const char label : factor.labels) uses_[label] += change;
  }

  [[nodiscard]] Labels needed_beyond(size_t first, size_t second) const {
    Labels needed = output_;
    for (const auto& [label, uses] : uses_) {
      if (uses > int{has(factors_[first].labels, label)} + int{has(factors_[second].labels, label)})
        needed += label;
    }
    return needed;
  }

  // The two whose product is smallest. Only the last few are tried, or very many operands would take hours.
  [[nodiscard]] std::pair<size_t, size_t> cheapest_pair() const {
    constexpr size_t most_tried = 16;
    const size_t begin = factors_.size() - std::min(factors_.size(), most_tried);
    std::pair<size_t, size_t> best{begin, begin + 1};
    double least = std::numeric_limits<double>::infinity();
    check_interruption();
    for (size_t second = begin + 1; second < factors_.size(); ++second) {
      for (size_t first = begin; first < second; ++first) {
        const Labels& own = factors_[first].labels;
        const Labels kept = among(own + without(factors_[second].labels, own), needed_beyond(first, second));
        double count = 1;
        for (const Index& size : shape_of(kept)) count *= static_cast<double>(size.bounds().max);
        if (count < least) best = {first, second};
        least = std::min(least, count);
      }
    }
    return best;
  }

  Factor summed_to(const Factor& factor, const Labels& needed) {
    Axes axes;
    for (const char label : without(factor.labels, needed)) axes.push_back(factor.labels.find(label));
    const Labels rest = among(factor.labels, needed);
    return {builder_.reshape(builder_.reduce(factor.value, graph::Reduction::sum, axes), shape_of(rest)),
            rest};
  }

  ValueId arranged(const Factor& factor, const Labels& order, const Shape& shape) {
    Axes permutation;
    for (const char label : order) permutation.push_back(factor.labels.find(label));
    return builder_.reshape(builder_.transpose(factor.value, permutation), shape);
  }

  Factor product(Factor a, Factor b, const Labels& needed) {
    a = summed_to(a, needed + b.labels);
    b = summed_to(b, needed + a.labels);
    const Labels batch = among(among(a.labels, b.labels), needed);
    const Labels depth = without(a.labels, needed);
    const Labels rows = without(a.labels, b.labels);
    const Labels columns = without(b.labels, a.labels);
    const auto matrices = [&](const Factor& factor, const Labels& down, const Labels& across) {
      Shape shape = shape_of(batch);
      shape.insert(shape.end(), {element_count(shape_of(down)), element_count(shape_of(across))});
      return arranged(factor, batch + down + across, shape);
    };
    const ValueId left = matrices(a, rows, depth);
    const ValueId right = matrices(b, depth, columns);
    const ValueId value =
        depth.empty() ? combine(node_, ScalarOp::multiply, left, right) : builder_.matmul(left, right);
    const Labels labels = batch + rows + columns;
    return {builder_.reshape(value, shape_of(labels)), labels};
  }

  Node& node_;
  graph::Builder& builder_;
  Labels output_;
  std::map<char, Index> sizes_;
  std::vector<Factor> factors_;
  std::map<char, int> uses_;  // how many factors have each label
};

Values einsum(Node& node) {
  const Values inputs = node.inputs();
  std::vector<Shape> shapes;
  for (const ValueId input : inputs) shapes.push_back(node.shape(input));
  const std::string text(required(node.text("equation"), "equation"));
  return {Summation(node, inputs, parse_equation(text, shapes)).result()};
}

}  // namespace

std::vector<Operator> einsum_operators() { return {{"Einsum", einsum}}; }

}  // namespace strop::import::onnx
