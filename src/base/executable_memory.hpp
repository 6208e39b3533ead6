#pragma once

#include "base/bytes.hpp"

namespace strop {

/// A copy of machine code at a page boundary, ready to be called. It is never writable and executable at
/// once.
Bytes map_executable(std::span<const std::byte> code);

}  // namespace strop
