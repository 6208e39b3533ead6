#pragma once

#include "cli/commands.hpp"

namespace strop::cli {

/// What a model says of itself, and whether its kernels are vectorised. For one that cannot be compiled, it
/// says why not.
Report summarise(const measure::ModelFile& file, const Arguments& arguments);

}  // namespace strop::cli
