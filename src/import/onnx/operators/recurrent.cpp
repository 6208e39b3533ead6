// RNN, GRU and LSTM. The inputs of all steps meet their weights in one product before the loop, so that a
// round multiplies only the hidden state.
#include <algorithm>
#include <array>
#include <cctype>
#include <limits>

#include "import/onnx/bodies.hpp"
#include "import/onnx/operators.hpp"
#include "import/onnx/operators/elementwise.hpp"
#include "import/onnx/operators/operands.hpp"

namespace strop::import::onnx {
namespace {

using Activation = std::function<Scalar(const Scalar&)>;
using Names = std::vector<std::string_view>;

Scalar unless_below(const Scalar& x, double limit, const Scalar& otherwise) {
  return select(less(x, number(limit, x)), otherwise, x);
}

struct ActivationKind {
  std::string_view name;
  Scalar (*apply)(const Scalar& x, double alpha, double beta);
  std::optional<double> alpha;  // the default, if it takes one
  std::optional<double> beta;
};

constexpr std::array<ActivationKind, 11> activation_kinds{{
    {"Relu", [](const Scalar& x, double, double) { return max(x, number(0, x)); }},
    {"Tanh", [](const Scalar& x, double, double) { return call(ScalarOp::tanh, x); }},
    {"Sigmoid", [](const Scalar& x, double, double) { return call(ScalarOp::sigmoid, x); }},
    {"Affine", [](const Scalar& x, double a, double b) { return x * a + b; }, 1, 0},
    {"LeakyRelu", [](const Scalar& x, double a, double) { return unless_below(x, 0, x * a); }, 0.01},
    {"ThresholdedRelu", [](const Scalar& x, double a, double) { return unless_below(x, a, number(0, x)); },
     1},
    {"ScaledTanh", [](const Scalar& x, double a, double b) { return call(ScalarOp::tanh, x * b) * a; }, 1, 1},
    {"HardSigmoid", [](const Scalar& x, double a, double b) { return clamp(x * a + b, 0, 1); }, 0.2, 0.5},
    {"Elu",
     [](const Scalar& x, double a, double) { return unless_below(x, 0, call(ScalarOp::expm1, x) * a); }, 1},
    {"Softsign", [](const Scalar& x, double, double) { return x / (call(ScalarOp::abs, x) + 1); }},
    {"Softplus", [](const Scalar& x, double, double) { return softplus_of(x); }},
}};

const ActivationKind& activation_kind(std::string_view name) {
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  for (const ActivationKind& kind : activation_kinds) {
    if (std::ranges::equal(kind.name, name, {}, lower, lower)) return kind;
  }
  refuse(Fault::model, "there is no activation '{}'", name);
}

// Those of the first direction, and then those of the second. Each takes the next alpha and beta that it
// needs.
std::vector<Activation> read_activations(Node& node, const Names& defaults, size_t directions) {
  Names names;
  for (size_t i = 0; i < directions; ++i) names.insert(names.end(), defaults.begin(), defaults.end());
  const size_t count = names.size();
  names = node.texts("activations").value_or(names);
  if (names.size() < count) refuse(Fault::model, "it needs {} activations, but has {}", count, names.size());
  std::vector<double> alphas = node.reals("activation_alpha").value_or(std::vector<double>{});
  std::vector<double> betas = node.reals("activation_beta").value_or(std::vector<double>{});
  const auto take = [](std::vector<double>& values, std::optional<double> fallback) {
    if (!fallback || values.empty()) return fallback.value_or(0);
    const double value = values.front();
    values.erase(values.begin());
    return value;
  };
  std::vector<Activation> activations;
  for (size_t i = 0; i < count; ++i) {
    const ActivationKind& kind = activation_kind(names[i]);
    activations.emplace_back([&kind, alpha = take(alphas, kind.alpha), beta = take(betas, kind.beta)](
                                 const Scalar& x) { return kind.apply(x, alpha, beta); });
  }
  return activations;
}

// One step of one direction. Matrices have a row for each member of the batch, and `hidden` columns for each
// gate. The weights belong to `outer`, and the rest to `body`.
struct Cell {
  Node& outer;
  Node& body;
  Index hidden;
  std::span<const Activation> activations;
  std::optional<double> clip;
  ValueId recurrence;       // [gates × hidden, hidden]
  ValueId recurrence_bias;  // [gates × hidden]
  std::optional<ValueId> peepholes;
  ValueId projected;  // this step's input times its weights, with their bias

  [[nodiscard]] ValueId gate(ValueId value, int64_t first, int64_t count = 1) const {
    return body.builder().slice(value, body.shape(value).size() - 1, {hidden * first, hidden * count});
  }

  [[nodiscard]] ValueId sum(ValueId a, ValueId b) const { return combine(body, ScalarOp::add, a, b); }

  // `state` times the recurrence weights of some gates, with their bias.
  [[nodiscard]] ValueId recur(ValueId state, int64_t first, int64_t count) const {
    graph::Builder& builder = body.builder();
    const ValueId weights =
        builder.slice(body.capture(outer, recurrence), 0, {hidden * first, hidden * count});
    return sum(builder.matmul(state, builder.transpose(weights, {1, 0})),
               gate(body.capture(outer, recurrence_bias), first, count));
  }

  [[nodiscard]] Scalar activate(size_t which, const Scalar& x) const {
    return activations[which](clip ? clamp(x, -*clip, *clip) : x);
  }
};

struct CellKind {
  int64_t gates;
  size_t states;  // the first is the output
  Names activations;
  std::function<Values(const Cell&, const Values& states)> step;
};

// An operand whose absence means zeros.
ValueId operand(Node& node, size_t position, const Shape& shape, std::string_view what) {
  graph::Builder& builder = node.builder();
  const DType dtype = node.dtype(node.input(0));
  const std::optional<ValueId> value = node.optional_input(position);
  if (!value) return zeros(node, shape, dtype);
  if (node.dtype(*value) != dtype)
    refuse(Fault::model, "its {} must be {} like its input, but is {}", what, dtype, node.dtype(*value));
  return builder.with_shape(*value, shape, format("the given and the expected shape of its {}", what));
}

// As a column, checked to lie from 0 to `steps`.
std::optional<ValueId> sequence_lengths(Node& node, const Index& batch, const Index& steps) {
  const std::optional<ValueId> given = node.optional_input(4);
  if (!given) return std::nullopt;
  if (node.dtype(*given) != DType::i32)
    refuse(Fault::model, "its 'sequence_lens' must be i32, but is {}", node.dtype(*given));
  graph::Builder& builder = node.builder();
  const ValueId lengths = builder.with_shape(*given, {batch}, "the batch and the number of lengths");
  const auto extreme = [&](graph::Reduction reduction, std::string_view role) {
    using Limits = std::numeric_limits<int32_t>;
    return builder.bind_size(builder.reduce(lengths, reduction, {0}), role, {Limits::min(), Limits::max()});
  };
  const Failure failure{{"a sequence has the length ", ", which is not from 0 to ", ""}};
  const Index shortest = extreme(graph::Reduction::min, "shortest");
  builder.require(shortest, failure, {shortest, steps});
  const Index longest = extreme(graph::Reduction::max, "longest");
  builder.require(steps - longest, failure, {longest, steps});
  return builder.reshape(lengths, {batch, 1});
}

// `running` for the sequences that reach as far as `step`, and for the others `ended`, or else zeros.
ValueId while_running(Node& node, ValueId lengths, const Index& step, ValueId running,
                      std::optional<ValueId> ended = {}) {
  return node.map({lengths, running, ended.value_or(running)}, [&](const Scalars& x) {
    return select(less(graph::size_value(step, DType::i32), x[0]), x[1], ended ? x[2] : number(0, x[1]));
  });
}

class Layer {
 public:
  Layer(Node& node, CellKind kind) : node_(node), builder_(node.builder()), kind_(std::move(kind)) {
    for (const size_t position : {0, 1, 2}) {
      const TensorType type = builder_.type(node.input(position));
      if (type.shape.size() == 3 && is_float(type.dtype)) continue;
      refuse(Fault::model, "input {} must be floats with 3 axes, but is {}", position, type);
    }
    const std::string_view direction = node.text("direction").value_or("forward");
    if (direction != "reverse") backwards_.push_back(false);
    if (direction == "reverse" || direction == "bidirectional") backwards_.push_back(true);
    if (!backwards_.back() && direction != "forward")
      refuse(Fault::model, "there is no direction '{}'", direction);

    batch_first_ = node.opset() >= 14 && node.flag("layout");
    const ValueId input = swapped(node.input(0));
    steps_ = node.shape(input)[0];
    batch_ = node.shape(input)[1];
    rows_ = builder_.reshape(input, {steps_ * batch_, node.shape(input)[2]});
    hidden_ = node.shape(node.input(2))[2];
    if (const std::optional<int64_t> size = node.integer("hidden_size"))
      builder_.require_equal(*size, hidden_, "'hidden_size' and the width of the recurrence weights");
    activations_ = read_activations(node, kind_.activations, backwards_.size());
    lengths_ = sequence_lengths(node, batch_, steps_);
  }

  Values run() {
    std::vector<Values> outputs(1 + kind_.states);
    for (size_t direction = 0; direction < backwards_.size(); ++direction) {
      const Values results = run_direction(direction);
      for (size_t i = 0; i < outputs.size(); ++i) outputs[i].push_back(results[i]);
    }
    Values results{stack(builder_, outputs[0], 1)};
    if (batch_first_) results[0] = builder_.move_axis(results[0], 2, 0);
    for (size_t i = 1; i < outputs.size(); ++i) results.push_back(swapped(stack(builder_, outputs[i], 0)));
    return results;
  }

 private:
  ValueId swapped(ValueId value) { return batch_first_ ? builder_.move_axis(value, 1, 0) : value; }

  // The hidden states of all steps, and then the last states.
  Values run_direction(size_t direction) {
    const Index directions = std::ssize(backwards_);
    const Index width = hidden_ * kind_.gates;
    const auto own = [&](ValueId value) { return row_of(builder_, value, static_cast<int64_t>(direction)); };
    const ValueId weights = own(operand(node_, 1, {directions, width, node_.shape(rows_)[1]}, "weights"));
    const ValueId recurrence = own(operand(node_, 2, {directions, width, hidden_}, "recurrence weights"));
    const ValueId biases = own(operand(node_, 3, {directions, width * 2}, "biases"));
    const ValueId recurrence_bias = builder_.slice(biases, 0, {width, width});
    std::optional<ValueId> peepholes;
    if (kind_.states == 2 && node_.optional_input(7))
      peepholes = own(operand(node_, 7, {directions, hidden_ * 3}, "peepholes"));
    const Shape of_state =
        batch_first_ ? Shape{batch_, directions, hidden_} : Shape{directions, batch_, hidden_};
    Values initial;
    while (initial.size() < kind_.states)
      initial.push_back(own(swapped(operand(node_, 5 + initial.size(), of_state, "initial state"))));

    const ValueId product = builder_.matmul(rows_, builder_.transpose(weights, {1, 0}));
    const ValueId projected = builder_.reshape(node_.map({product, builder_.slice(biases, 0, {0, width})},
                                                         [](const Scalars& x) { return x[0] + x[1]; }),
                                               {steps_, batch_, width});
    const size_t count = kind_.activations.size();
    const std::span activations = std::span(activations_).subspan(direction * count, count);
    const std::optional<double> clip = node_.real("clip");
    const bool backwards = backwards_[direction];

    Values results =
        repeat(node_, steps_, initial, [&](Node& body, const Index& round, const Values& states) {
          const Index step = backwards ? max(steps_ - 1 - round, 0) : round;
          const ValueId input = row_of(body.builder(), body.capture(node_, projected), step);
          Values next = kind_.step(
              {node_, body, hidden_, activations, clip, recurrence, recurrence_bias, peepholes, input},
              states);
          next.push_back(next[0]);
          for (size_t i = 0; lengths_ && i < next.size(); ++i) {
            next[i] = while_running(body, body.capture(node_, *lengths_), step, next[i],
                                    i < states.size() ? std::optional(states[i]) : std::nullopt);
          }
          return next;
        });
    std::rotate(results.begin(), results.end() - 1, results.end());
    if (backwards) results[0] = reversed(builder_, results[0]);
    // ONNX does not say what an empty sequence leaves. ONNX Runtime gives zeros.
    for (size_t i = 1; lengths_ && i < results.size(); ++i)
      results[i] = while_running(node_, *lengths_, 0, results[i]);
    return results;
  }

  Node& node_;
  graph::Builder& builder_;
  CellKind kind_;
  std::vector<bool> backwards_;  // for each direction
  bool batch_first_ = false;
  Index steps_;
  Index batch_;
  Index hidden_;
  ValueId rows_ = 0;  // the input, with a row for each step and member of the batch
  std::vector<Activation> activations_;
  std::optional<ValueId> lengths_;
};

Values rnn(Node& node) {
  const auto step = [](const Cell& cell, const Values& states) -> Values {
    return {cell.body.map({cell.projected, cell.recur(states[0], 0, 1)},
                          [&](const Scalars& x) { return cell.activate(0, x[0] + x[1]); })};
  };
  return Layer(node, {1, 1, {"Tanh"}, step}).run();
}

// The gates are update, reset and candidate.
Values gru(Node& node) {
  const bool resets_product = node.flag("linear_before_reset");
  const auto step = [&](const Cell& cell, const Values& states) -> Values {
    const auto times = [](const Scalars& x) { return x[0] * x[1]; };
    const ValueId recurred = cell.recur(states[0], 0, resets_product ? 3 : 2);
    const auto opening = [&](int64_t gate) {
      return cell.body.map({cell.gate(cell.projected, gate), cell.gate(recurred, gate)},
                           [&](const Scalars& x) { return cell.activate(0, x[0] + x[1]); });
    };
    const ValueId reset = opening(1);
    const ValueId remembered = resets_product ? cell.body.map({reset, cell.gate(recurred, 2)}, times)
                                              : cell.recur(cell.body.map({reset, states[0]}, times), 2, 1);
    const ValueId candidate = cell.body.map({cell.gate(cell.projected, 2), remembered},
                                            [&](const Scalars& x) { return cell.activate(1, x[0] + x[1]); });
    return {cell.body.map({opening(0), candidate, states[0]},
                          [](const Scalars& x) { return (-x[0] + 1) * x[1] + x[0] * x[2]; })};
  };
  return Layer(node, {3, 1, {"Sigmoid", "Tanh"}, step}).run();
}

// The gates are input, output, forget and candidate.
Values lstm(Node& node) {
  const bool couples_gates = node.flag("input_forget");
  const auto step = [&](const Cell& cell, const Values& states) -> Values {
    Node& body = cell.body;
    const ValueId sums = cell.sum(cell.recur(states[0], 0, 4), cell.projected);
    const auto opening = [&](int64_t gate, ValueId memory) {
      Values operands{cell.gate(sums, gate)};
      if (cell.peepholes)
        operands.insert(operands.end(), {cell.gate(body.capture(cell.outer, *cell.peepholes), gate), memory});
      return body.map(operands, [&](const Scalars& x) {
        return cell.activate(0, cell.peepholes ? x[0] + x[1] * x[2] : x[0]);
      });
    };
    const ValueId input = opening(0, states[1]);
    const ValueId forget =
        couples_gates ? body.map({input}, [](const Scalars& x) { return -x[0] + 1; }) : opening(2, states[1]);
    const ValueId memory = body.map({forget, states[1], input, cell.gate(sums, 3)}, [&](const Scalars& x) {
      return x[0] * x[1] + x[2] * cell.activate(1, x[3]);
    });
    // As in ONNX Runtime, `clip` bounds what enters the gates, and not the memory.
    return {body.map({opening(1, memory), memory},
                     [&](const Scalars& x) { return x[0] * cell.activations[2](x[1]); }),
            memory};
  };
  return Layer(node, {4, 2, {"Sigmoid", "Tanh", "Tanh"}, step}).run();
}

}  // namespace

std::vector<Operator> recurrent_operators() { return {{"GRU", gru}, {"LSTM", lstm}, {"RNN", rnn}}; }

}  // namespace strop::import::onnx
