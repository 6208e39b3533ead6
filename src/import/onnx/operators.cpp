#include "import/onnx/operators.hpp"

#include <map>

#include "import/onnx/onnx.hpp"

namespace strop::import::onnx {
namespace {

const std::map<std::string_view, Operator>& table() {
  static const auto operators = [] {
    std::map<std::string_view, Operator> all;
    for (const auto family : {activation_operators,
                              attention_operators,
                              bit_packing_operators,
                              control_operators,
                              convolution_operators,
                              einsum_operators,
                              elementwise_operators,
                              fused_activation_operators,
                              fused_attention_operators,
                              fused_quantised_operators,
                              gathering_operators,
                              gguf_operators,
                              logic_operators,
                              matrix_operators,
                              normalization_operators,
                              pooling_operators,
                              quantisation_operators,
                              recurrent_operators,
                              reduction_operators,
                              region_operators,
                              reshaping_operators,
                              resize_operators,
                              sampling_operators,
                              selection_operators,
                              sequence_operators,
                              signal_operators,
                              slicing_operators,
                              token_operators,
                              value_operators}) {
      for (const Operator& entry : family())
        ensure(all.emplace(entry.name, entry).second, "an operator is listed twice");
    }
    return all;
  }();
  return operators;
}

}  // namespace

const Operator* find_operator(std::string_view name) {
  const auto found = table().find(name);
  return found == table().end() ? nullptr : &found->second;
}

std::map<std::string, std::string> operator_notes() {
  std::map<std::string, std::string> notes;
  for (const auto& [name, entry] : table()) notes.emplace(name, entry.note);
  return notes;
}

}  // namespace strop::import::onnx
