#pragma once

#include <algorithm>
#include <vector>

#include "base/arithmetic.hpp"
#include "base/index.hpp"

// The arithmetic by which every generator chooses its configurations.
namespace strop::generate {

/// The size that a generator plans for: a dynamic one is planned at its upper bound.
inline int64_t planned(const Index& size) { return std::max<int64_t>(size.bounds().max, 1); }

/// The other end of its range, for runs that have any work.
inline int64_t least_planned(const Index& size) { return std::max<int64_t>(size.bounds().min, 1); }

/// The size of pieces that cover `count` as evenly as can be, and are no more than pieces of `most` would be.
/// 49 in pieces of at most 12 gives 10.
inline int64_t evened(int64_t count, int64_t most) { return ceil_divide(count, ceil_divide(count, most)); }

/// Sorts by `cycles`, with ties in their order, and drops all but the first `count`.
template <class Configuration>
void keep_cheapest(std::vector<Configuration>& all, size_t count) {
  std::ranges::stable_sort(all, {}, &Configuration::cycles);
  all.resize(std::min(all.size(), count));
}

}  // namespace strop::generate
