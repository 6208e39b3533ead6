// Checks the caller's tensors against a model's ports. Nothing here allocates, except to refuse.
#pragma once

#include <span>

#include "runtime/model.hpp"

namespace strop::runtime {

/// The value of `index`, given one for each of the artifact's symbols.
int64_t value_of(const Index& index, const artifact::Artifact& artifact, std::span<const int64_t> symbols);

/// Whether `index` has a symbol that no input binds.
bool depends_on_data(const artifact::Artifact& artifact, const Index& index);

/// Checks the inputs' number, types and shapes, and fills `symbols` from them. Those that launches bind get
/// their least values.
void bind_symbols(const artifact::Artifact& artifact, std::span<const TensorView> inputs,
                  std::span<int64_t> symbols);

/// A dimension of an output's buffer. Refuses inputs so small that it would be negative.
int64_t output_extent(const artifact::Artifact& artifact, const artifact::Port& output, size_t axis,
                      std::span<const int64_t> symbols);

/// Checks the outputs' number, types and shapes.
void check_outputs(const artifact::Artifact& artifact, std::span<const TensorView> outputs,
                   std::span<const int64_t> symbols);

}  // namespace strop::runtime
