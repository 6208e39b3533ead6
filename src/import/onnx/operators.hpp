#pragma once

#include <string_view>
#include <vector>

#include "import/onnx/node.hpp"

namespace strop::import::onnx {

struct Operator {
  std::string_view name;
  /// Builds the node's outputs in order, with the meaning that the operator has at the model's opset.
  Values (*translate)(Node&);
  /// What a user should know, for the manual: limits, and inputs that must be constant.
  std::string_view note;
};

/// Null where there is none.
const Operator* find_operator(std::string_view name);

// The table's parts, one for each file in operators/.
std::vector<Operator> activation_operators();
std::vector<Operator> attention_operators();
std::vector<Operator> bit_packing_operators();
std::vector<Operator> control_operators();
std::vector<Operator> convolution_operators();
std::vector<Operator> einsum_operators();
std::vector<Operator> elementwise_operators();
std::vector<Operator> fused_activation_operators();
std::vector<Operator> fused_attention_operators();
std::vector<Operator> fused_quantised_operators();
std::vector<Operator> gathering_operators();
std::vector<Operator> gguf_operators();
std::vector<Operator> logic_operators();
std::vector<Operator> matrix_operators();
std::vector<Operator> normalization_operators();
std::vector<Operator> pooling_operators();
std::vector<Operator> quantisation_operators();
std::vector<Operator> recurrent_operators();
std::vector<Operator> reduction_operators();
std::vector<Operator> region_operators();
std::vector<Operator> reshaping_operators();
std::vector<Operator> resize_operators();
std::vector<Operator> sampling_operators();
std::vector<Operator> selection_operators();
std::vector<Operator> sequence_operators();
std::vector<Operator> signal_operators();
std::vector<Operator> slicing_operators();
std::vector<Operator> token_operators();
std::vector<Operator> value_operators();

}  // namespace strop::import::onnx
