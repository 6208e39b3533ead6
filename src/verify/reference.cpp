// Correct code differs from the reference by its rounding, which a cancellation magnifies and a threshold
// turns into a step. No fixed tolerance allows for that and still finds faults. So the reference is run again
// with an error put in wherever rounding could be, and how far an element then moves is how far it may be
// off.
#include "verify/reference.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

#include "base/half.hpp"
#include "graph/elements.hpp"
#include "graph/reference/operations.hpp"
#include "graph/symbols.hpp"

namespace strop::verify {
namespace {

using graph::Node;
using graph::Scalar;
using graph::Tensor;
using graph::ValueId;
using graph::reference::value_of;

Tensor widened(const Tensor& tensor) { return converted(tensor, working_type(tensor.dtype)); }

// For f32, sixteen roundings: enough for an approximated function, and for a long sum of mixed signs.
double rounding_of(DType dtype) {
  if (dtype == DType::f16) return 0x1p-10;
  if (dtype == DType::bf16) return 0x1p-7;
  return dtype == DType::f32 ? 0x1p-20 : 0x1p-46;
}

bool is_arithmetic(ScalarOp op) {
  return op == ScalarOp::add || op == ScalarOp::subtract || op == ScalarOp::multiply ||
         op == ScalarOp::divide || op == ScalarOp::cast;
}

bool is_exact(ScalarOp op) {
  return op == ScalarOp::min || op == ScalarOp::max || op == ScalarOp::negate || op == ScalarOp::abs ||
         op == ScalarOp::select || op == ScalarOp::floor || op == ScalarOp::round ||
         op == ScalarOp::remainder || op == ScalarOp::reinterpret;
}

// Arithmetic on coordinates comes out exactly, and a pixel that is off by one must not pass as rounding.
bool is_coordinate(double number) { return std::abs(number) < 1024 && 2 * number == std::floor(2 * number); }

bool is_product(const Node& node) { return node.is<graph::MatMul, graph::Convolution>(); }

bool is_sum(const Node& node) {
  const auto sums = [](const auto* operation) {
    return operation != nullptr && operation->reduction == graph::Reduction::sum;
  };
  return is_float(node.type.dtype) && (is_product(node) || sums(node.as<graph::Reduce>()) ||
                                       sums(node.as<graph::Scan>()) || sums(node.as<graph::WindowReduce>()));
}

Tensor map_of(const Scalar& body, const std::vector<Tensor>& operands, const Extents& extents) {
  return interpret_node({graph::Map{body}, {}, {body.dtype, to_shape(extents)}}, operands);
}

// The same sum over its terms' magnitudes, to which its rounding error is proportional.
Tensor magnitudes_of(const Node& node, std::vector<Tensor> inputs, const graph::Bindings& bindings) {
  for (Tensor& input : inputs)
    input = map_of(graph::apply(ScalarOp::abs, {graph::operand(0, input.dtype)}), {input}, input.extents);
  Tensor sums = interpret_node(node, inputs, bindings);
  if (!node.is<graph::Convolution>()) return sums;
  // Winograd's transforms spread a pixel's rounding error beyond its window.
  graph::Reduce greatest{graph::Reduction::max, {}};
  Extents planes = sums.extents;
  for (size_t axis = 2; axis < planes.size(); ++axis) {
    greatest.axes.push_back(axis);
    planes[axis] = 1;
  }
  return map_of(graph::operand(0, sums.dtype),
                {graph::interpret_node({greatest, {}, {sums.dtype, to_shape(planes)}}, {sums})},
                sums.extents);
}

}  // namespace

Binders binders_of(const graph::Graph& graph) {
  Binders binders;
  for (ValueId value = 0; value < graph.nodes.size(); ++value) {
    if (graph[value].is<graph::If, graph::Loop>()) continue;
    for (const Index& symbol : symbols_bound_by(graph[value])) binders.emplace(symbol, value);
  }
  return binders;
}

Cone cone_of(const graph::Graph& graph, const Binders& binders, ValueId result,
             const std::function<bool(ValueId)>& is_given) {
  Cone cone;
  for (std::set<ValueId> wanted{result}; !wanted.empty();) {
    const ValueId value = wanted.extract(std::prev(wanted.end())).value();
    if (is_given(value)) {
      cone.given.push_back(value);
    } else {
      cone.computed.push_back(value);
      wanted.insert(graph[value].inputs.begin(), graph[value].inputs.end());
      for (const Index& symbol : symbols_used_by(graph[value])) {
        const auto binder = binders.find(symbol);
        if (binder != binders.end() && binder->second < value && !is_given(binder->second))
          wanted.insert(binder->second);
      }
    }
  }
  std::ranges::reverse(cone.computed);
  return cone;
}

Tensor converted(const Tensor& tensor, DType dtype) {
  if (tensor.dtype == dtype) return tensor;
  return map_of(cast(graph::operand(0, tensor.dtype), dtype), {tensor}, tensor.extents);
}

bool has_nan(const Tensor& tensor) {
  return is_float(tensor.dtype) &&
         std::ranges::any_of(to_doubles(tensor), [](double element) { return std::isnan(element); });
}

double greatest_magnitude(const Tensor& tensor) {
  double greatest = 0;
  for (const double element : to_doubles(tensor)) {
    if (std::isfinite(element)) greatest = std::max(greatest, std::abs(element));
  }
  return greatest;
}

Reference::Reference(const graph::Graph& graph, const Cone& cone, ValueId result, Values given,
                     graph::Bindings bindings)
    : graph_(graph), cone_(cone), result_(result), given_(std::move(given)), bindings_(std::move(bindings)) {
  for (auto& [value, tensor] : given_) tensor = widened(tensor);
}

Tensor Reference::exact() {
  trial_.reset();
  return evaluate();
}

Tensor Reference::disturbed(unsigned trial) {
  trial_ = trial;
  random_.seed(trial / 2);
  return evaluate();
}

std::vector<std::string> Reference::source_of_nan() {
  std::vector<std::string> sources;
  trial_.reset();
  evaluate([&](ValueId value, const Tensor& tensor) {
    if (sources.empty() && has_nan(tensor)) sources = graph_[value].sources;
  });
  return sources;
}

std::vector<std::string> Reference::source_of_overflow() {
  if (halved_.empty()) return {};
  const auto overflows = [](double element) { return std::isfinite(element) && std::abs(element) > 65504; };
  std::vector<std::string> sources;
  trial_.reset();
  evaluate([&](ValueId value, const Tensor& tensor) {
    if (sources.empty() && halved_.contains(value) && std::ranges::any_of(to_doubles(tensor), overflows))
      sources = graph_[value].sources;
  });
  return sources;
}

double Reference::greatest_factor() {
  std::set<ValueId> factors;
  for (const ValueId value : cone_.computed) {
    const Node& node = graph_[value];
    if (is_product(node) && is_float(node.type.dtype)) factors.insert({node.inputs[0], node.inputs[1]});
  }
  double greatest = 0;
  const auto include = [&](ValueId value, const Tensor& tensor) {
    if (factors.contains(value)) greatest = std::max(greatest, greatest_magnitude(tensor));
  };
  for (const auto& [value, tensor] : given_) include(value, tensor);
  trial_.reset();
  evaluate(include);
  return greatest;
}

Tensor Reference::evaluate(const std::function<void(ValueId, const Tensor&)>& visit) {
  std::map<ValueId, ValueId> last_use;
  for (const ValueId value : cone_.computed) {
    for (const ValueId input : graph_[value].inputs) last_use[input] = value;
  }
  Values values = given_;
  std::set<ValueId> moved;
  for (const ValueId value : cone_.computed) {
    if (value > result_) break;
    const std::vector<ValueId>& operands = graph_[value].inputs;
    Tensors inputs;
    for (const ValueId input : operands) inputs.push_back(values.at(input));
    const bool are_exact =
        std::ranges::none_of(operands, [&](ValueId input) { return moved.contains(input); });
    const int64_t before = disturbances_;
    values[value] = compute(value, inputs, are_exact);
    if (halved_.contains(value)) {
      values[value] = disturb(values[value], 0x1p-11,
                              [](size_t /*position*/, double element) { return std::abs(element); });
    }
    if (!are_exact || disturbances_ != before) moved.insert(value);
    if (visit) visit(value, values[value]);
    for (const ValueId input : operands) {
      if (last_use[input] == value) values.erase(input);
    }
  }
  return values.at(result_);
}

Tensor Reference::compute(ValueId value, const Tensors& inputs, bool inputs_are_exact) {
  Node node = graph_[value];
  node.type.dtype = working_type(node.type.dtype);
  if (is_sum(node)) return compute_sum(value, node, inputs, inputs_are_exact);
  if (const auto* loop = node.as<graph::Loop>()) {
    loop_results_ = run_loop(*loop, inputs);
    return Tensor::zeros(node.type.dtype, {0});
  }
  if (const auto* result = node.as<graph::Result>())
    return {node.type.dtype, graph::extents_of(node.type.shape, bindings_),
            loop_results_.at(result->position).bytes};
  if (node.is<graph::Compact>() || (node.is<graph::BindSize>() && value != result_))
    check_sizes(node, inputs);
  const auto* map = node.as<graph::Map>();
  if (map == nullptr || value_of(element_count(node.type.shape), bindings_) == 0)
    return widened(interpret_node(node, inputs, bindings_));
  const Tensor result = compute_scalar(node, map->body, inputs);
  node.operation = graph::Map{graph::operand(0, result.dtype)};
  const Extents extents = graph::extents_of(node.type.shape, bindings_);
  return result.extents == extents ? result : interpret_node(node, {result}, bindings_);
}

// Only a recurrent layer's loop is judged as a whole, and nothing but its counter changes.
Reference::Tensors Reference::run_loop(const graph::Loop& loop, Tensors inputs) {
  const graph::Graph& body = *loop.body;
  Cone whole;
  for (ValueId value = 0; value < body.nodes.size(); ++value)
    (body[value].is<graph::Input>() ? whole.given : whole.computed).push_back(value);
  std::vector<std::string> stacks(body.outputs.size());
  graph::Bindings bindings = bindings_;
  for (int64_t& counter = bindings[name_of(loop.counter)] = 0; value_of(loop.condition, bindings) >= 1;
       ++counter) {
    Values values;
    for (size_t i = 0; i < inputs.size(); ++i) values[body.inputs[i].value] = inputs[i];
    Reference round(body, whole, whole.computed.back(), values, bindings);
    round.trial_ = trial_;
    round.random_ = random_;
    round.evaluate([&](ValueId value, const Tensor& tensor) { values[value] = tensor; });
    random_ = round.random_;
    for (size_t i = 0; i < body.outputs.size(); ++i) {
      const Tensor& output = values.at(body.outputs[i].value);
      if (i < loop.carried) {
        inputs[i] = output;
      } else {
        stacks[i] += output.bytes.text();
      }
    }
  }
  inputs.resize(loop.carried);
  for (const std::string& stack : std::span(stacks).subspan(loop.carried))
    inputs.push_back({.bytes = Bytes::copy_of(std::as_bytes(std::span(stack)))});
  return inputs;
}

// A size is the compiled code's, and later results have room for no other. One that the compiler did away
// with is that of the first evaluation.
void Reference::check_sizes(const Node& node, const Tensors& inputs) {
  graph::Bindings own = bindings_;
  bind_sizes(node, inputs, own);
  for (const Index& symbol : symbols_bound_by(node)) {
    const int64_t size = value_of(symbol, own);
    if (const int64_t found = bindings_.try_emplace(name_of(symbol), size).first->second; found != size)
      refuse(Fault::input, "'{}' is {}, but should be {}", name_of(symbol), found, size);
  }
}

Tensor Reference::compute_sum(ValueId value, const Node& node, const Tensors& inputs, bool inputs_are_exact) {
  if (!sums_.contains(value)) sums_[value].exact = interpret_node(node, inputs, bindings_);
  Sum& sum = sums_[value];
  if (!trial_) return sum.exact;
  if (!sum.magnitudes) sum.magnitudes = magnitudes_of(node, inputs, bindings_);
  const std::vector<double> magnitudes = to_doubles(*sum.magnitudes);
  // Both factors' errors at their worst, once the comparison has added its margin. Hopper truncates to tf32.
  const double share = has_half_factors_ && is_product(node) && node.type.dtype == DType::f32
                           ? 0x1p-11
                           : rounding_of(node.type.dtype);
  const double stored_share = rounding_of(graph_[value].type.dtype);
  return disturb(inputs_are_exact ? sum.exact : interpret_node(node, inputs, bindings_), share,
                 [&](size_t position, double element) {
                   return std::max(magnitudes[position], std::abs(element) * stored_share / share);
                 });
}

// One operation at a time, so that each can be widened and disturbed.
Tensor Reference::compute_scalar(const Node& node, const Scalar& scalar, const Tensors& inputs) {
  if (const auto* operand = scalar.as<Scalar::Operand>())
    return inputs.at(static_cast<size_t>(operand->position));
  Scalar single{working_type(scalar.dtype), scalar.form};
  Extents extents(node.type.shape.size(), 1);
  Tensors operands;
  auto* form = std::get_if<Scalar::Apply>(&single.form);
  if (form != nullptr) {
    if (converts(form->op)) single.dtype = scalar.dtype;
    for (Scalar& part : form->operands) {
      Tensor operand = compute_scalar(node, part, inputs);
      if (form->op == ScalarOp::reinterpret) operand = converted(operand, part.dtype);
      for (size_t axis = 0; axis < extents.size(); ++axis)
        extents[axis] = std::max(extents[axis], operand.extents[axis]);
      part = graph::operand(static_cast<int>(operands.size()), operand.dtype);
      operands.push_back(std::move(operand));
    }
  }
  const Node step{graph::Map{single}, {}, {single.dtype, to_shape(extents)}, node.sources};
  Tensor result = widened(interpret_node(step, operands, bindings_));
  if (form == nullptr || !is_float(result.dtype) || is_exact(form->op)) return result;
  return disturb(result, rounding_of(scalar.dtype), [&](size_t /*position*/, double element) {
    return is_arithmetic(form->op) && is_coordinate(element) ? 0 : std::abs(element);
  });
}

Tensor Reference::disturb(const Tensor& tensor, double share,
                          const std::function<double(size_t, double)>& magnitude) {
  if (!trial_) return tensor;
  ++disturbances_;
  const double least_normal =
      tensor.dtype == DType::f32 ? std::numeric_limits<float>::min() : std::numeric_limits<double>::min();
  std::vector<double> elements = to_doubles(tensor);
  for (size_t position = 0; position < elements.size(); ++position) {
    double& element = elements[position];
    const double direction = ((random_() ^ *trial_) & 1U) != 0 ? 1 : -1;
    if (std::isfinite(element)) element += direction * share * magnitude(position, element);
    if (std::abs(element) < least_normal) element = 0;  // as the runtime has the processor do
  }
  return graph::from_doubles(tensor.dtype, tensor.extents, elements);
}

}  // namespace strop::verify
