#pragma once

#include <vector>

#include "graph/builder.hpp"

// The named operations in terms of the plain ones. This is their definition, and what importers build.
namespace strop::graph {

/// The mean over `axes`, which are kept.
ValueId mean(Builder& builder, ValueId input, const std::vector<size_t>& axes);

/// The logarithm of each element. Of a softmax's divisor, which is 1 and a rest, it keeps the digits of the
/// rest however small that is.
ValueId logarithm(Builder& builder, ValueId input);

ValueId decompose(Builder& builder, const Softmax& softmax, const std::vector<ValueId>& inputs);
ValueId decompose(Builder& builder, const Normalize& normalize, const std::vector<ValueId>& inputs);
ValueId decompose(Builder& builder, const Attention& attention, const std::vector<ValueId>& inputs);

}  // namespace strop::graph
