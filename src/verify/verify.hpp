#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "graph/graph.hpp"
#include "runtime/model.hpp"
#include "verify/report.hpp"

namespace strop::verify {

/// Runs `model`, which was compiled from `imported` for `targets`, and compares the result of each launch
/// with the reference interpreter's. Inputs on which both fail are refused. `poll` is called after each
/// launch, and may throw to stop the work.
Report verify(const graph::Graph& imported, const std::vector<Target>& targets,
              const std::shared_ptr<const runtime::Model>& model, const std::vector<graph::Tensor>& inputs,
              const std::function<void()>& poll = {});

}  // namespace strop::verify
