#pragma once

#include <optional>

#include "import/onnx/operators/window.hpp"

namespace strop::import::onnx {

/// Conv without its bias: reads all of its attributes.
ValueId convolve(Node& node, ValueId input, ValueId filters);
/// The transpose of a convolution, with filters [channels, results / groups, window...].
ValueId convolve_transposed(Node& node, ValueId input, ValueId filters, const Geometry& geometry,
                            int64_t groups);
ValueId add_bias(Node& node, ValueId result, std::optional<ValueId> bias);

}  // namespace strop::import::onnx
