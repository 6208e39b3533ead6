#pragma once

#include <span>
#include <string>
#include <vector>

#include "graph/tensor.hpp"
#include "import/import.hpp"
#include "runtime/model.hpp"

namespace strop::measure {

/// Seeded inputs, in the model's order. A range is at its upper bound unless `sizes` chooses within it.
/// Reals lie in -1..1 and bytes take any value. Wider integers are 0 or 1, which are valid as indices and
/// masks.
std::vector<graph::Tensor> make_up_inputs(const std::string& model, const artifact::Artifact& artifact,
                                          const import::ShapeRequest& sizes);

/// Room for the outputs of these inputs.
std::vector<graph::Tensor> allocate_outputs(const runtime::Model& model,
                                            std::span<const runtime::TensorView> inputs);

std::vector<runtime::TensorView> views_of(const std::vector<graph::Tensor>& tensors);

}  // namespace strop::measure
