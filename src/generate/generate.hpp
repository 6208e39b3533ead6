#pragma once

#include <string>
#include <variant>
#include <vector>

#include "generate/callbacks.hpp"
#include "graph/passes/fuse.hpp"
#include "target/target.hpp"

namespace strop::generate {

/// An anchor, as a generator sees it. Where it is fusible, it is its own single operand.
struct Problem {
  graph::Operation operation;
  TensorType type;
  graph::AxisOrder order;
  std::vector<Operand> operands;
  Target target;

  template <class T>
  [[nodiscard]] const T* as() const {
    return std::get_if<T>(&operation);
  }
  /// How many elements of the anchor's type fill a register.
  [[nodiscard]] int lanes() const { return target.vector_bytes / static_cast<int>(size_of(type.dtype)); }
};

/// One configuration of one generator.
struct Candidate {
  std::string generator;
  std::string configuration;
  double cycles = 0;  ///< the analytic estimate, on one core
  std::function<void(Builder&, const Problem&, const Callbacks&)> build;
  double weight_growth = 1;  ///< its packed filters over the filters as they were given
};

/// Every way to compute a group, fastest first by the estimate. There is always one.
std::vector<Candidate> candidates(const graph::FusedGraph& fused, const graph::Group& group,
                                  const Target& target);

struct PackedConstants {
  int64_t elements = 0;
  Packer packer;
};

/// A kernel with what its arguments are: stored values of the graph, or constants that it had packed.
struct Generated {
  kernel::Kernel kernel;
  std::vector<std::variant<graph::ValueId, PackedConstants>> arguments;
};

/// `symbols` are all of the model's, in the order of the table that kernels are given.
Generated build_kernel(const graph::FusedGraph& fused, const graph::Group& group, const Target& target,
                       const Candidate& candidate, const std::vector<Index>& symbols);

}  // namespace strop::generate
