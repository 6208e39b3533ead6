// ONNX Runtime's activations, alone and behind a product. Each is made of the standard operators.
#include <algorithm>
#include <array>

#include "import/onnx/borrowed.hpp"
#include "import/onnx/operators.hpp"
#include "import/onnx/operators/operands.hpp"

namespace strop::import::onnx {
namespace {

ValueId plus_input(Node& node, ValueId value, size_t position) {
  const std::optional<ValueId> term = node.optional_input(position);
  return term ? combine(node, ScalarOp::add, value, broadcastable(node, *term, node.shape(value))) : value;
}

template <bool approximates>
Values biased_gelu(Node& node) {
  return borrow_all(node, "Gelu", {plus_input(node, node.input(0), 1)},
                    {{"approximate", approximates ? "tanh" : "none"}});
}

Values quick_gelu(Node& node) {
  return borrow_all(node, "Swish", {node.input(0)}, {{"alpha", node.real("alpha").value_or(1.702F)}});
}

ValueId activate(Node& node, ValueId input, const Settings& parameters) {
  constexpr std::array<std::string_view, 11> known{"Elu",      "HardSigmoid", "HardSwish",      "LeakyRelu",
                                                   "Relu",     "Selu",        "Sigmoid",        "Softplus",
                                                   "Softsign", "Tanh",        "ThresholdedRelu"};
  const std::string_view name = node.text("activation").value_or("");
  if (name.empty()) return input;
  if (std::ranges::find(known, name) == known.end())
    refuse(Fault::unsupported, "the activation '{}' is not supported", name);
  return borrow(node, name, {input}, parameters);
}

Values fused_gemm(Node& node) {
  Settings parameters;
  for (const std::string_view name : {"alpha", "beta", "gamma"}) {
    if (const std::optional<double> value = node.real(format("activation_{}", name)))
      parameters.push_back({name, *value});
  }
  return {activate(node, find_operator("Gemm")->translate(node)[0], parameters)};
}

Values fused_conv(Node& node) {
  const ValueId sum = plus_input(node, find_operator("Conv")->translate(node)[0], 3);
  const std::vector<double> numbers = node.reals("activation_params").value_or(std::vector<double>{});
  if (node.text("activation") == "Clip") {
    if (numbers.size() != 2) refuse(Fault::model, "Clip needs 2 parameters, but has {}", numbers.size());
    return {node.map({sum}, [&](const Scalars& x) { return clamp(x[0], numbers[0], numbers[1]); })};
  }
  Settings parameters;
  for (const double number : numbers) parameters.push_back({parameters.empty() ? "alpha" : "beta", number});
  return {activate(node, sum, parameters)};
}

}  // namespace

std::vector<Operator> fused_activation_operators() {
  return {
      {"com.microsoft.BiasGelu", biased_gelu<false>}, {"com.microsoft.FastGelu", biased_gelu<true>},
      {"com.microsoft.FusedConv", fused_conv},        {"com.microsoft.FusedGemm", fused_gemm},
      {"com.microsoft.Gelu", biased_gelu<false>},     {"com.microsoft.QuickGelu", quick_gelu},
  };
}

}  // namespace strop::import::onnx
