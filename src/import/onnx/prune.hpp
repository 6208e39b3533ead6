#pragma once

#include <string>
#include <vector>

#include "import/onnx/proto.hpp"

namespace strop::import::onnx {

/// Makes the named tensors the graph's outputs. Refuses a name that it lacks, with those that come nearest.
void choose_outputs(GraphProto& graph, const std::vector<std::string>& names);

/// Drops the nodes and initializers that no output needs, gives the other nodes names, and puts each after
/// those that it reads; in subgraphs and functions too. Returns the inputs that nothing reads any more.
std::vector<std::string> prune(ModelProto& model);

}  // namespace strop::import::onnx
