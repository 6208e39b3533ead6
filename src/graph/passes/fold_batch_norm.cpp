// From each contraction with constant weights, follows the chain of maps that only scale and shift each
// channel. A value that anything else reads ends the chain, so no contraction is computed twice; the weights
// are copied, so they may be shared. The chain's last value becomes the contraction with scaled weights, plus
// a constant.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>

#include "base/overloaded.hpp"
#include "graph/elements.hpp"
#include "graph/passes/rewriter.hpp"
#include "graph/passes/simplify.hpp"

namespace strop::graph {
namespace {

// scale × contraction + shift, in one channel. A constant has no scale.
struct Line {
  std::optional<double> scale;
  double shift = 0;
};

std::optional<Line> apply_to_lines(ScalarOp op, Line a, Line b) {
  const auto times = [](Line line, double factor) {
    if (line.scale) *line.scale *= factor;
    line.shift *= factor;
    return line;
  };
  const auto plus = [](Line x, Line y) {
    if (y.scale) x.scale = x.scale.value_or(0) + *y.scale;
    x.shift += y.shift;
    return x;
  };
  if (op == ScalarOp::add) return plus(a, b);
  if (op == ScalarOp::subtract) return plus(a, times(b, -1));
  if (op == ScalarOp::negate) return times(a, -1);
  if (op == ScalarOp::multiply && !a.scale) return times(b, a.shift);
  if (op == ScalarOp::multiply && !b.scale) return times(a, b.shift);
  if (op == ScalarOp::divide && !b.scale) return times(a, 1 / b.shift);
  return std::nullopt;
}

std::optional<Line> line_of(const Scalar& scalar, const std::vector<Line>& operands) {
  using Result = std::optional<Line>;
  if (scalar.dtype != DType::f32) return std::nullopt;
  return std::visit(Overloaded{
                        [&](const Scalar::Operand& form) -> Result {
                          return operands.at(static_cast<size_t>(form.position));
                        },
                        [](const Scalar::Literal& form) -> Result {
                          return Line{std::nullopt, static_cast<float>(form.value)};
                        },
                        [](const Scalar::Size&) -> Result { return std::nullopt; },
                        [&](const Scalar::Apply& form) -> Result {
                          const Result a = line_of(form.operands.front(), operands);
                          const Result b =
                              form.operands.size() == 1 ? a : line_of(form.operands.back(), operands);
                          return a && b ? apply_to_lines(form.op, *a, *b) : std::nullopt;
                        },
                    },
                    scalar.form);
}

struct Chain {
  ValueId contraction = 0;
  size_t channel_axis = 0;
  std::vector<ValueId> maps;
  std::vector<Line> channels;

  [[nodiscard]] ValueId last() const { return maps.empty() ? contraction : maps.back(); }
  [[nodiscard]] bool scales() const {
    return std::ranges::any_of(channels, [](const Line& line) { return line.scale != 1.0; });
  }
};

std::optional<Chain> start_chain(const Graph& graph, ValueId value) {
  const Node& node = graph[value];
  if (!node.is<Convolution, MatMul>()) return std::nullopt;
  const auto* weights = graph[node.inputs[1]].as<Constant>();
  if (weights == nullptr || weights->tensor.dtype != DType::f32 || weights->tensor.bytes.size() == 0) {
    return std::nullopt;
  }
  const size_t axis = node.is<MatMul>() ? node.type.shape.size() - 1 : 1;
  return Chain{
      value, axis, {}, std::vector(static_cast<size_t>(node.type.shape[axis].value()), Line{1.0, 0})};
}

// An operand of a map that would continue `chain`, if it is the same throughout each channel.
std::optional<std::vector<Line>> lines_of_operand(const Graph& graph, const Chain& chain, ValueId value) {
  if (value == chain.last()) return chain.channels;
  const auto* constant = graph[value].as<Constant>();
  if (constant == nullptr) return std::nullopt;
  const Tensor& tensor = constant->tensor;
  if (element_count(tensor.extents) != tensor.extents[chain.channel_axis]) return std::nullopt;
  std::vector<Line> lines;
  for (double element : to_doubles(tensor)) lines.push_back({std::nullopt, element});
  lines.resize(chain.channels.size(), Line(lines.front()));
  return lines;
}

bool extend(const Graph& graph, Chain& chain, ValueId user) {
  const Node& node = graph[user];
  const auto* map = node.as<Map>();
  if (map == nullptr || node.type != graph[chain.contraction].type) return false;
  std::vector<std::vector<Line>> inputs;
  for (ValueId input : node.inputs) {
    std::optional<std::vector<Line>> lines = lines_of_operand(graph, chain, input);
    if (!lines) return false;
    inputs.push_back(std::move(*lines));
  }
  const auto fits = [](double number) { return std::isfinite(static_cast<float>(number)); };
  std::vector<Line> channels;
  std::vector<Line> operands(inputs.size());
  for (size_t channel = 0; channel < chain.channels.size(); ++channel) {
    for (size_t i = 0; i < inputs.size(); ++i) operands[i] = inputs[i][channel];
    const std::optional<Line> line = line_of(map->body, operands);
    if (!line || !line->scale || !fits(*line->scale) || !fits(line->shift)) return false;
    channels.push_back(*line);
  }
  chain.channels = std::move(channels);
  chain.maps.push_back(user);
  return true;
}

// The weights are runs of `run` elements, whose channels go round in order.
Tensor scaled(const Tensor& weights, const std::vector<Line>& channels, size_t run) {
  std::vector<float> scales(channels.size());
  std::ranges::transform(channels, scales.begin(),
                         [](const Line& line) { return static_cast<float>(line.scale.value_or(1)); });
  Tensor result = Tensor::zeros(weights.dtype, weights.extents);
  const std::span<float> to = result.writable<float>();
  const std::byte* from = weights.bytes.data();
  for (size_t i = 0; i < to.size();) {
    for (const float scale : scales) {
      for (const size_t end = i + run; i < end; ++i) {
        float weight = 0;
        std::memcpy(&weight, from + i * sizeof weight, sizeof weight);
        to[i] = weight * scale;
      }
    }
  }
  return result;
}

ValueId add_contraction(const Graph& graph, const Chain& chain, Rewriter& rewriter) {
  Node contraction = rewriter.translated(chain.contraction);
  if (chain.scales()) {
    Node weights = rewriter.graph()[contraction.inputs[1]];
    Tensor& tensor = std::get<Constant>(weights.operation).tensor;
    const auto count = static_cast<size_t>(element_count(tensor.extents));
    const bool by_column = graph[chain.contraction].is<MatMul>();
    tensor = scaled(tensor, chain.channels, by_column ? 1 : count / chain.channels.size());
    contraction.inputs[1] = rewriter.add(std::move(weights));
  }
  return rewriter.add(std::move(contraction));
}

ValueId add_shift(const Chain& chain, ValueId contraction, Rewriter& rewriter) {
  std::vector<double> shifts(chain.channels.size());
  std::ranges::transform(chain.channels, shifts.begin(), &Line::shift);
  if (std::ranges::all_of(shifts, [](double shift) { return shift == 0; })) return contraction;
  const TensorType type = rewriter.graph()[contraction].type;
  Extents extents(type.shape.size(), 1);
  extents[chain.channel_axis] = std::ssize(shifts);
  const ValueId bias = rewriter.add_constant(from_doubles(type.dtype, extents, shifts));
  return rewriter.add({Map{operand(0, type.dtype) + operand(1, type.dtype)}, {contraction, bias}, type, {}});
}

}  // namespace

Graph fold_batch_norm(const Graph& graph) {
  const std::vector<std::vector<ValueId>> users = users_of(graph);
  const std::vector<int> uses = use_counts(graph);
  std::map<ValueId, Chain> chain_ending_at;
  for (ValueId value = 0; value < graph.nodes.size(); ++value) {
    std::optional<Chain> chain = start_chain(graph, value);
    if (!chain) continue;
    for (ValueId last = value; uses[last] == 1 && users[last].size() == 1; last = chain->last()) {
      if (!extend(graph, *chain, users[last][0])) break;
    }
    if (chain->scales() || chain->maps.size() > 1) chain_ending_at.emplace(chain->last(), *chain);
  }

  Rewriter rewriter(graph);
  for (ValueId value = 0; value < graph.nodes.size(); ++value) {
    const auto found = chain_ending_at.find(value);
    if (found == chain_ending_at.end()) {
      rewriter.keep(value);
      continue;
    }
    const Chain& chain = found->second;
    const ValueId result = add_shift(chain, add_contraction(graph, chain, rewriter), rewriter);
    for (ValueId map : chain.maps) rewriter.credit(result, graph[map].sources);
    rewriter.replace(value, result);
  }
  return remove_dead_values(rewriter.finish());
}

}  // namespace strop::graph
