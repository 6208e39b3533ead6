#pragma once

#include <optional>
#include <string>

namespace strop {

/// The linker's hash of the loaded library or program that holds `address`, if it was given one.
std::optional<std::string> build_id_at(const void* address);

}  // namespace strop
