#pragma once

#include <string_view>

#include "artifact/artifact.hpp"

namespace strop::artifact {

/// Checks the plan against itself: every index names something, every range lies inside its buffer, and an
/// input binds every symbol. A refusal does not name the file.
void validate(const Artifact& artifact);

[[noreturn]] void refuse_plan(std::string_view problem);

}  // namespace strop::artifact
