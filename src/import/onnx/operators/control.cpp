// Operators that run a subgraph: If, Loop and Scan.
#include <algorithm>

#include "import/onnx/bodies.hpp"
#include "import/onnx/operators.hpp"
#include "import/onnx/scope.hpp"

namespace strop::import::onnx {
namespace {

Values if_then_else(Node& node) {
  const GraphProto& then_branch = node.subgraph("then_branch");
  const GraphProto& else_branch = node.subgraph("else_branch");
  Translation& outer = node.translation();
  return choose(outer, outer.condition(node.input(0)), [&](Translation& body, bool holds) {
    return node.scope().run(holds ? then_branch : else_branch, body, {});
  });
}

Index trip_count(Node& node) {
  const std::optional<ValueId> value = node.optional_input(0);
  if (!value) return endless;
  if (node.dtype(*value) != DType::i64)
    refuse(Fault::model, "its trip count must be one i64, but is {}", node.builder().type(*value));
  const SizeValues::Elements count = node.translation().sizes.elements(*value);
  if (count && count->size() == 1) return clamp(count->front(), 0, endless);
  const ValueId clamped = node.map({*value}, [](const Scalars& x) { return graph::clamp(x[0], 0, endless); });
  return node.builder().bind_size(clamped, "trips", {0, endless});
}

// Exporters declare the round's number and the condition as scalars or as vectors of one element.
ValueId as_declared(Node& body, ValueId scalar, const ValueInfo& input) {
  return input.shape && input.shape->size() == 1 ? body.builder().reshape(scalar, {1}) : scalar;
}

void require_carriable(bool holds) {
  if (holds) return;
  refuse(
      Fault::unsupported,
      "its number of rounds is not constant, so it can carry a sequence only to append to it in every round");
}

// A sequence exists only while the model is translated, so each round is translated on its own.
Values unroll(Node& node, int64_t count, Values carried, const ConditionalStep& step) {
  std::vector<Values> stacks;
  for (int64_t round = 0; round < count; ++round) {
    const auto [values, again] = step(node, round, carried);
    std::copy_n(values.begin(), carried.size(), carried.begin());
    stacks.resize(values.size() - carried.size());
    for (size_t i = 0; i < stacks.size(); ++i) stacks[i].push_back(values[carried.size() + i]);
    if (!again.is_constant() && round + 1 < count)
      refuse(Fault::unsupported, "it carries a sequence, so its body cannot end it early");
    if (again == 0) break;
  }
  for (const Values& rows : stacks) carried.push_back(stack(node.builder(), rows, 0));
  return carried;
}

// What the body appended to the loop's operand, stacked.
ValueId appended_to(const ValueId& operand, Node& body, ValueId output) {
  const auto found = body.translation().containers.find(output);
  require_carriable(found != body.translation().containers.end() && found->second.continues == &operand &&
                    !found->second.elements.empty());
  return stack(body.builder(), found->second.elements, 0);
}

// The sequence `first`, followed by [rounds, elements in each round, ...].
ValueId lengthened(Node& node, ValueId first, ValueId appended) {
  graph::Builder& builder = node.builder();
  const Container& before = node.translation().containers.at(first);
  require_carriable(before.is_listed());
  Shape shape = builder.shape(appended);
  shape[1] *= shape[0];
  ValueId rows = builder.reshape(appended, {shape.begin() + 1, shape.end()});
  if (!before.elements.empty()) rows = builder.concat({stack(builder, before.elements, 0), rows}, 0);
  return node.translation().add({.rows = rows});
}

// A list that each round appends to, as in a scripted PyTorch loop, is a scan output in all but name.
Values repeat_appending(Node& node, const Index& count, const Values& initial, const ConditionalStep& step) {
  std::vector<size_t> order = axes_between(0, initial.size());  // the tensors, and then the sequences
  const size_t tensor_count = order.size() - std::ranges::stable_partition(order, [&](size_t i) {
                                               return !node.translation().containers.contains(initial[i]);
                                             }).size();
  Values tensors;
  while (tensors.size() < tensor_count) tensors.push_back(initial[order[tensors.size()]]);

  const Values stacked =
      repeat_while(node, count, tensors, [&](Node& body, const Index& number, const Values& carried) {
        Values inputs(order.size());
        for (size_t i = 0; i < order.size(); ++i)
          inputs[order[i]] =
              i < tensor_count ? carried[i] : body.translation().add({.continues = &initial[order[i]]});
        Round round = step(body, number, inputs);
        const Values outputs = round.values;
        for (size_t i = 0; i < order.size(); ++i)
          round.values[i] =
              i < tensor_count ? outputs[order[i]] : appended_to(initial[order[i]], body, outputs[order[i]]);
        return round;
      });
  Values results = stacked;
  for (size_t i = 0; i < order.size(); ++i)
    results[order[i]] = i < tensor_count ? stacked[i] : lengthened(node, initial[order[i]], stacked[i]);
  return results;
}

Values loop(Node& node) {
  const GraphProto& graph = node.subgraph("body");
  Values initial;
  for (size_t i = 2; i < node.input_count(); ++i)
    initial.push_back(required(node.input_of_any_kind(i), "v_initial"));
  if (graph.inputs.size() != initial.size() + 2 || graph.outputs.size() <= initial.size()) {
    refuse(Fault::model, "it carries {} values, so its body needs {} inputs and at least {} outputs",
           initial.size(), initial.size() + 2, initial.size() + 1);
  }
  const std::optional<ValueId> condition = node.optional_input(1);
  const Index count = trip_count(node) * (condition ? node.translation().condition(*condition) : 1);
  // A trip count alone makes a plain counted loop. With neither, only the body can end it.
  const bool heeds_condition = condition || !node.optional_input(0);

  const auto step = [&](Node& body, const Index& round, const Values& carried) {
    const ValueId number = round.is_constant()
                               ? body.builder().scalar(static_cast<double>(round.value()), DType::i64)
                               : body.size_value(round);
    Values inputs{as_declared(body, number, graph.inputs[0]),
                  as_declared(body, body.builder().scalar(1, DType::boolean), graph.inputs[1])};
    inputs.insert(inputs.end(), carried.begin(), carried.end());
    const Values outputs = node.scope().run(graph, body.translation(), inputs);
    return Round{{outputs.begin() + 1, outputs.end()},
                 heeds_condition ? body.translation().condition(outputs[0]) : 1};
  };
  const auto is_container = [&](ValueId value) { return node.translation().containers.contains(value); };
  if (std::ranges::none_of(initial, is_container)) return repeat_while(node, count, initial, step);
  return count.is_constant() && count != endless ? unroll(node, count.value(), initial, step)
                                                 : repeat_appending(node, count, initial, step);
}

// One for each of `count` operands; 0 where the attribute is absent.
Integers settings(Node& node, std::string_view name, size_t count) {
  Integers values = node.integers(name).value_or(Integers(count));
  if (values.size() != count)
    refuse(Fault::model, "'{}' must have {} elements, but has {}", name, count, values.size());
  return values;
}

// The size that all have along the axis.
Index common_size(Node& node, const Values& values, int64_t axis, std::string_view what) {
  const auto size_of = [&](ValueId value) {
    return node.shape(value)[axis_in(axis, node.shape(value).size())];
  };
  for (const ValueId value : values) node.builder().require_equal(size_of(values[0]), size_of(value), what);
  return size_of(values[0]);
}

// Runs the body over the first `length` rows of each of `scanned`.
Values scan_rows(Node& node, const GraphProto& graph, const Values& states, const Values& scanned,
                 const Integers& backwards, const Index& length) {
  return repeat(node, length, states, [&](Node& body, const Index& round, Values inputs) {
    for (size_t i = 0; i < scanned.size(); ++i) {
      const Index row = backwards[i] != 0 ? max(length - 1 - round, 0) : round;
      inputs.push_back(row_of(body.builder(), body.capture(node, scanned[i]), row));
    }
    return node.scope().run(graph, body.translation(), inputs);
  });
}

// At opset 8 everything has a batch axis first, and each member of the batch may have its own length.
Values scan_batch(Node& node, const GraphProto& graph, const Values& states, const Values& scanned) {
  const Integers backwards = settings(node, "directions", scanned.size());
  const std::optional<ValueId> lengths = node.optional_input(0);
  Values all = scanned;
  all.insert(all.end(), states.begin(), states.end());
  if (lengths) all.push_back(*lengths);
  const Index batch = common_size(node, all, 0, "the batch sizes");
  const Index longest = common_size(node, scanned, 1, "the lengths of its scan inputs");

  return repeat(node, batch, {}, [&](Node& body, const Index& member, const Values&) {
    graph::Builder& builder = body.builder();
    const auto rows_of = [&](Values values) {
      for (ValueId& value : values) value = row_of(builder, body.capture(node, value), member);
      return values;
    };
    const Index length =
        lengths ? builder.bind_size(rows_of({*lengths})[0], "length", {0, longest.bounds().max}) : longest;
    builder.require(longest - length, {{"a sequence has the length ", ", but the inputs have only ", ""}},
                    {length, longest});
    Values results = scan_rows(body, graph, rows_of(states), rows_of(scanned), backwards, length);
    for (ValueId& rows : std::span(results).subspan(states.size())) {
      const Shape none(builder.shape(rows).size(), 0);
      Shape after = none;
      after[0] = longest - length;
      rows = builder.pad(rows, none, after, 0);
    }
    return results;
  });
}

Values scan(Node& node) {
  const GraphProto& graph = node.subgraph("body");
  Values states;
  for (size_t i = node.opset() < 9 ? 1 : 0; i < node.input_count(); ++i) states.push_back(node.input(i));
  const int64_t scan_count = required(node.integer("num_scan_inputs"), "num_scan_inputs");
  if (scan_count < 1 || scan_count > std::ssize(states))
    refuse(Fault::model, "'num_scan_inputs' must be from 1 to {}, but is {}", states.size(), scan_count);
  Values scanned(states.end() - scan_count, states.end());
  states.resize(states.size() - scanned.size());
  if (graph.outputs.size() < states.size()) {
    refuse(Fault::model, "it has {} states, but its body has only {} outputs", states.size(),
           graph.outputs.size());
  }
  if (node.opset() < 9) return scan_batch(node, graph, states, scanned);

  graph::Builder& builder = node.builder();
  const Integers input_axes = settings(node, "scan_input_axes", scanned.size());
  for (size_t i = 0; i < scanned.size(); ++i)
    scanned[i] = builder.move_axis(scanned[i], axis_in(input_axes[i], node.shape(scanned[i]).size()), 0);
  Values results =
      scan_rows(node, graph, states, scanned, settings(node, "scan_input_directions", scanned.size()),
                common_size(node, scanned, 0, "the lengths of its scan inputs"));

  const std::span stacks = std::span(results).subspan(states.size());
  const Integers backwards = settings(node, "scan_output_directions", stacks.size());
  const Integers output_axes = settings(node, "scan_output_axes", stacks.size());
  for (size_t i = 0; i < stacks.size(); ++i) {
    if (backwards[i] != 0) stacks[i] = reversed(builder, stacks[i]);
    stacks[i] = builder.move_axis(stacks[i], 0, axis_in(output_axes[i], node.shape(stacks[i]).size()));
  }
  return results;
}

}  // namespace

std::vector<Operator> control_operators() {
  return {
      {"If", if_then_else,
       "Unless sizes decide the condition, the model's outputs have one rank either way."},
      {"Loop", loop,
       "A carried value keeps its rank. Without a constant trip count, a carried sequence can only be "
       "appended to, with tensors of one shape."},
      {"Scan", scan},
  };
}

}  // namespace strop::import::onnx
