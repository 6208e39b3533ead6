#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "graph/tensor.hpp"
#include "import/import.hpp"
#include "runtime/model.hpp"

namespace strop::measure {

/// Seeded inputs, in the model's order. A range is at its upper bound unless `sizes` chooses within it.
/// Reals lie in -1..1 and bytes take any value. Wider integers, booleans and whatever is called a mask are 0
/// or 1, and each of their rows begins with 1.
std::vector<graph::Tensor> make_up_inputs(const std::string& model, const artifact::Artifact& artifact,
                                          const import::ShapeRequest& sizes);

/// The same for the inputs that are not `given`, but tried out on a model that checks them. Where it refuses
/// them, integers become all ones or all zeros, and then ranges shrink.
std::vector<graph::Tensor> make_up_valid_inputs(const std::shared_ptr<const runtime::Model>& model,
                                                const import::ShapeRequest& sizes,
                                                const std::vector<std::optional<graph::Tensor>>& given = {});

/// Room for the outputs of these inputs.
std::vector<graph::Tensor> allocate_outputs(const runtime::Model& model,
                                            std::span<const runtime::TensorView> inputs);

/// The results of the context's latest run, which lie at the start of these buffers.
std::vector<graph::Tensor> results_in(std::vector<graph::Tensor> buffers, const runtime::Context& context);

std::vector<runtime::TensorView> views_of(const std::vector<graph::Tensor>& tensors);
std::vector<graph::Tensor> copies_of(std::span<const runtime::TensorView> views);

}  // namespace strop::measure
