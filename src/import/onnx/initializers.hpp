#pragma once

#include <vector>

#include "graph/builder.hpp"
#include "import/onnx/tensors.hpp"

namespace strop::import::onnx {

/// One value for each of a graph's initializers. Integers of 2 or 4 bits stay packed, and their value is the
/// i8 or u8 that is computed from them. They are refused if anything but DequantizeLinear reads them, since
/// it could tell the difference.
std::vector<graph::ValueId> add_initializers(const GraphProto& graph, TensorReader& reader,
                                             graph::Builder& builder);

}  // namespace strop::import::onnx
