#pragma once

#include "cli/commands.hpp"

namespace strop::cli {

/// What a model says of itself. Nothing is compiled, so it also serves a model that cannot be.
Report summarise(const measure::ModelFile& file, const Arguments& arguments);

}  // namespace strop::cli
