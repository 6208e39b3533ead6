#pragma once

#include <cstddef>

#include "base/hash.hpp"

namespace strop::detail {

/// XXH3 compiled for AVX2, which doubles its speed. It exists on x86-64 only.
Hash xxh3_avx2(const void* data, size_t size);

}  // namespace strop::detail
