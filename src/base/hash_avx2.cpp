// Compiled with -mavx2. It must use no inline function that other files use: the linker could keep this copy.
#include "base/hash_avx2.hpp"

#ifdef __x86_64__
#define XXH_INLINE_ALL
#include <xxhash.h>

namespace strop::detail {

Hash xxh3_avx2(const void* data, size_t size) {
  const XXH128_hash_t hash = XXH3_128bits(data, size);
  return {hash.low64, hash.high64};
}

}  // namespace strop::detail
#endif
