#pragma once

#include <vector>

#include "import/onnx/proto.hpp"

namespace strop::import::onnx {

/// Refuses a model whose opset or operators Strop lacks, naming all the operators at once.
void check_supported(const ModelProto& model);

std::vector<DeclaredPort> declared_inputs(const ModelProto& model);

}  // namespace strop::import::onnx
