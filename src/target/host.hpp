#pragma once

#include <string>
#include <vector>

#include "target/target.hpp"

namespace strop {

/// Whether this processor has every instruction of `isa`, and the operating system saves its registers.
bool host_runs(Isa isa);
/// The best target that this processor runs, tuned for its kind of core.
Target host_core();
/// The same, with its own cache sizes.
Target host_target();
/// "AMD EPYC 7763", or the architecture where the processor does not say.
std::string host_name();
/// The vector extensions that matter to Strop, in lower case: "avx2", "fma", "neon".
std::vector<std::string> host_features();

}  // namespace strop
