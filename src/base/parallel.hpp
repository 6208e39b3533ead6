#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

namespace strop {

/// Calls `job` with 0, 1, ... `count - 1` on as many short-lived threads as there are processors.
/// If jobs throw, the exception of the lowest is rethrown, so that an error does not depend on timing.
void parallel_for(size_t count, const std::function<void(size_t)>& job, size_t most_threads = SIZE_MAX);

}  // namespace strop
