#pragma once

#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "base/workload.hpp"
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
  /// How many groups, with this one, do the same to the same operand, and so will share a GPU.
  int alike = 1;
  /// The type of the group's result where it lies: in memory, or for an inner group in its tile.
  DType stored_as = DType::f32;
  /// What computes the first operand, if that is never stored. See `Callbacks::inner`.
  std::shared_ptr<const Problem> inner;

  template <class T>
  [[nodiscard]] const T* as() const {
    return std::get_if<T>(&operation);
  }
  /// Of a problem whose target is one.
  [[nodiscard]] const Gpu& gpu() const;
  /// How many elements of the anchor's type fill a register.
  [[nodiscard]] int lanes() const { return target.vector_bytes / static_cast<int>(size_of(type.dtype)); }
};

/// One configuration of one generator.
struct Candidate {
  std::string generator;
  std::string configuration;
  double cycles = 0;  ///< the analytic estimate, on one core or on a whole GPU
  std::function<void(Builder&, const Problem&, const Callbacks&)> build;
  double weight_growth = 1;  ///< its packed filters over the filters as they were given
  int launches = 1;          ///< `build` is called for each
  /// The anchor's arithmetic in each launch, where that is not what its definition asks for.
  std::vector<Amount> flops;
  bool fetches_later_weights = false;  ///< it heeds `Callbacks::later_weights`
};

/// Every way to compute a group, fastest first by the estimate. There is always one, unless the group has an
/// inner group.
std::vector<Candidate> candidates(const graph::FusedGraph& fused, const graph::Group& group,
                                  const Target& target);

struct PackedConstants {
  int64_t elements = 0;
  Packer packer;
};

struct Temporary {
  int name = 0;
  int64_t bytes = 0;
  bool written = false;
  bool holds_counters = false;  ///< see `Callbacks::counters`
};

/// A stored value of the graph, constants that the kernel had packed, or memory that it shares with its
/// candidate's other launches.
using KernelArgument = std::variant<graph::ValueId, PackedConstants, Temporary>;

struct Generated {
  kernel::Kernel kernel;
  std::vector<KernelArgument> arguments;
  Workload workload;
};

kernel::Repertoire repertoire_of(const Target& target);

/// `symbols` are all of the model's, in the order of the table that kernels are given.
Generated build_kernel(const graph::FusedGraph& fused, const graph::Group& group, const Target& target,
                       const Candidate& candidate, const std::vector<Index>& symbols, int launch = 0,
                       LaterWeights later = {});

}  // namespace strop::generate
