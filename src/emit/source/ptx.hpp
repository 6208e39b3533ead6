// The way round a fault in NVIDIA's assembler.
#pragma once

#include <string>
#include <string_view>

namespace strop::emit {

/// Under a branch on `x == k`, ptxas takes `~x & y` for `k & y`, and likewise with `|` and `^`. Versions 12.9
/// to 13.3 all do, even at -O1. NVRTC makes such complements of its own accord, as of `(x + 1) & 1`. This
/// spells them `-1 - x`, and says whether there were any.
bool respell_complements(std::string& ptx);

/// CUDA from which NVRTC assembles this module.
std::string ptx_as_source(std::string_view ptx);

}  // namespace strop::emit
