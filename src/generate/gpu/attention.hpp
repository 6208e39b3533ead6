#pragma once

#include "generate/gpu/attention_tiling.hpp"
#include "generate/gpu/warp_tiling.hpp"

// What the two kernels of attention share, and the one for CUDA's tensor cores.
namespace strop::generate::gpu {

inline constexpr size_t first_attention_mask = 3;

/// Exporters guard against wholly masked rows with such a weight. A row's weights are NaN all together, so it
/// needs no pass of its own.
bool only_clears_nan(const graph::Attention& attention);
bool needs_real_weights(const graph::Attention& attention);

/// What turns powers into weights. A wholly masked row gives NaN unless that is cleared, and no keys give 0.
Value inverse_total(Builder& b, const Problem& problem, Value total);

void attend_on_tensor_cores(Builder& b, const Problem& problem, const Callbacks& io,
                            const WarpTiling& tiling);

}  // namespace strop::generate::gpu
