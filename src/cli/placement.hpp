// Which device a command uses.
#pragma once

#include <string>

#include "cli/commands.hpp"
#include "cli/inputs.hpp"

namespace strop::cli {

struct Placement {
  std::string device;
  Json choice;  ///< how `auto` came to it, or null
};

/// `device`, or for `auto` the one that it chooses, which is told on standard error. Where `given` has
/// inputs, the candidates are timed on those.
Placement place(const std::string& device, const measure::ModelFile& file, const Arguments& arguments,
                const Inputs* given = nullptr);

/// The device whose target is compiled for. Targets that are named leave `auto` nothing to choose.
Placement place_for_compiling(const measure::ModelFile& file, const Arguments& arguments);

}  // namespace strop::cli
