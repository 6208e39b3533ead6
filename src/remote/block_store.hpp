// Code and weights that an agent keeps on disk, by their hashes, so that they are sent only once.
#pragma once

#include <optional>

#include "base/bytes.hpp"
#include "base/hash.hpp"

namespace strop::remote {

/// One that is damaged counts as absent, and so does one that another user could have written.
std::optional<Bytes> find_block(const Hash& hash);
/// Refuses if the disk does.
void keep_block(const Hash& hash, const Bytes& contents);
/// Removes the blocks, and the agents, that were used longest ago, once there are too many.
void trim_blocks();

}  // namespace strop::remote
