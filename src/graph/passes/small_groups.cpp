// An f32 holds every whole number up to 2^24, so products and sums that stay below that are exact, in any
// order. Such a convolution gets an f32 twin, and so does the addition of its bias. A map that would cast one
// of them to f32 reads the twin instead.
#include <algorithm>
#include <cmath>
#include <map>

#include "graph/elements.hpp"
#include "graph/known_values.hpp"
#include "graph/passes/quantised.hpp"
#include "graph/passes/rewriter.hpp"

namespace strop::graph {
namespace {

constexpr double exact_in_f32 = 1 << 24;

class FloatSummer {
 public:
  explicit FloatSummer(const Graph& graph) : graph_(graph), known_(graph), rewriter_(graph) {}

  Graph run() {
    for (ValueId value = 0; value < graph_.nodes.size(); ++value) {
      const Node& node = graph_[value];
      const auto* map = node.as<Map>();
      const bool reads_twin =
          map != nullptr && std::ranges::any_of(node.inputs, [&](ValueId in) { return twins_.contains(in); });
      if (const std::optional<Twin> twin = reads_twin ? twin_of(node, map->body) : convolved(node)) {
        twins_[value] = *twin;
        rewriter_.credit(twin->value, node.sources);
        rewriter_.replace(
            value, rewriter_.add({Map{cast(operand(0, DType::f32), DType::i32)}, {twin->value}, node.type}));
      } else if (reads_twin) {
        std::vector<ValueId> inputs;
        Scalar body = with_twins(node, map->body, inputs);
        rewriter_.replace(value, rewriter_.add({Map{std::move(body)}, std::move(inputs), node.type}));
      } else {
        rewriter_.keep(value);
      }
    }
    return rewriter_.finish();
  }

 private:
  struct Twin {
    ValueId value = 0;  // in the new graph
    double greatest_size = 0;
  };

  ValueId add_floats(ValueId known, const std::vector<double>& numbers) {
    const Node& node = graph_[known];
    return rewriter_.add_constant(from_doubles(DType::f32, to_extents(node.type.shape), numbers),
                                  node.sources);
  }

  // The same centring and reindexing, with an f32 result.
  ValueId add_real_operand(ValueId value) {
    Node node = rewriter_.translated(value);
    node.type.dtype = DType::f32;
    if (const auto* map = node.as<Map>()) {
      node.operation = Map{cast(map->body, DType::f32)};
    } else {
      node.inputs[0] = add_real_operand(graph_[value].inputs[0]);
    }
    return rewriter_.add(std::move(node));
  }

  std::optional<Twin> convolved(const Node& node) {
    // With more, Winograd's transforms might be chosen, which are not exact.
    constexpr int64_t most_channels = 3;
    const auto* convolution = node.as<Convolution>();
    if (convolution == nullptr || node.type.dtype != DType::i32 || convolution->groups == 1)
      return std::nullopt;
    const ValueId filters = node.inputs[1];
    const Shape& shape = graph_[filters].type.shape;
    const std::optional<CentredOperand> input = centred_operand(graph_, node.inputs[0]);
    if (!input || shape[1].value() > most_channels || element_count(shape) == 0 || !known_.is_known(filters))
      return std::nullopt;

    const std::vector<double> weights = to_doubles(known_.tensor(filters));
    std::vector<double> totals(static_cast<size_t>(shape[0].value()));
    for (size_t i = 0; i < weights.size(); ++i)
      totals[i / (weights.size() / totals.size())] += std::abs(weights[i]);
    const Interval range = range_of(graph_, *input);
    const double size = std::ranges::max(totals) * static_cast<double>(std::max(-range.min, range.max));
    if (size > exact_in_f32) return std::nullopt;

    const Convolution real{convolution->window, convolution->groups, DType::f32};
    return Twin{rewriter_.add({real,
                               {add_real_operand(node.inputs[0]), add_floats(filters, weights)},
                               {DType::f32, node.type.shape}}),
                size};
  }

  // Of a part of a map's body that is a value with a twin, or that plus a constant.
  std::optional<Twin> twin_of(const Node& map, const Scalar& part) {
    if (const std::optional<ValueId> input = input_named(map, part)) {
      const bool has_twin = twins_.contains(*input) && graph_[*input].type.shape == map.type.shape;
      return has_twin ? std::optional(twins_[*input]) : std::nullopt;
    }
    const auto* sum = part.as<Scalar::Apply>();
    if (sum == nullptr || sum->op != ScalarOp::add || part.dtype != DType::i32) return std::nullopt;
    for (const size_t side : {0U, 1U}) {
      const std::optional<ValueId> bias = input_named(map, sum->operands[1 - side]);
      std::optional<Twin> twin =
          bias && known_.is_known(*bias) ? twin_of(map, sum->operands[side]) : std::nullopt;
      if (!twin) continue;
      const std::vector<double> numbers = to_doubles(known_.tensor(*bias));
      double greatest = 0;
      for (const double number : numbers) greatest = std::max(greatest, std::abs(number));
      twin->greatest_size += greatest;
      if (twin->greatest_size > exact_in_f32) return std::nullopt;
      twin->value = rewriter_.add({Map{operand(0, DType::f32) + operand(1, DType::f32)},
                                   {twin->value, add_floats(*bias, numbers)},
                                   {DType::f32, map.type.shape}});
      return twin;
    }
    return std::nullopt;
  }

  // It lists in `inputs` the new values that the result reads.
  Scalar with_twins(const Node& map, Scalar part, std::vector<ValueId>& inputs) {
    const auto read = [&](ValueId value) {
      if (std::ranges::count(inputs, value) == 0) inputs.push_back(value);
      return operand(static_cast<int>(std::ranges::find(inputs, value) - inputs.begin()), part.dtype);
    };
    if (const std::optional<ValueId> input = input_named(map, part)) return read(rewriter_.moved(*input));
    auto* form = std::get_if<Scalar::Apply>(&part.form);
    if (form == nullptr) return part;
    if (form->op == ScalarOp::cast && part.dtype == DType::f32) {
      if (const std::optional<Twin> twin = twin_of(map, form->operands[0])) return read(twin->value);
    }
    for (Scalar& each : form->operands) each = with_twins(map, each, inputs);
    return part;
  }

  const Graph& graph_;
  KnownValues known_;
  Rewriter rewriter_;
  std::map<ValueId, Twin> twins_;  // by the old value
};

}  // namespace

Graph sum_small_groups_in_floats(const Graph& graph) { return FloatSummer(graph).run(); }

}  // namespace strop::graph
