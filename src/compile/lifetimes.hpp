#pragma once

#include <vector>

#include "compile/memory_plan.hpp"
#include "compile/schedule.hpp"

namespace strop::compile {

/// One for each storage; empty unless it lies in the arena and some step uses it.
std::vector<Lifetime> lifetimes_of(const Schedule& schedule);

/// `plan_memory` for a CPU's schedule. A product's result takes the place of a residual that ends there, so
/// it is written to lines that are already in the cache.
MemoryPlan plan_over_residuals(const Schedule& schedule);

}  // namespace strop::compile
