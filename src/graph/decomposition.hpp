#pragma once

#include <vector>

#include "graph/builder.hpp"

// The named operations in terms of the plain ones. This is their definition, and what importers build.
namespace strop::graph {

/// The mean over `axes`, which are kept.
ValueId mean(Builder& builder, ValueId input, const std::vector<size_t>& axes);

ValueId decompose(Builder& builder, const Softmax& softmax, const std::vector<ValueId>& inputs);
ValueId decompose(Builder& builder, const Normalize& normalize, const std::vector<ValueId>& inputs);
ValueId decompose(Builder& builder, const Attention& attention, const std::vector<ValueId>& inputs);

}  // namespace strop::graph
