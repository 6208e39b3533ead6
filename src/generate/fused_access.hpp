#pragma once

#include <map>
#include <set>
#include <vector>

#include "generate/generate.hpp"
#include "graph/passes/quantised.hpp"

namespace strop::generate {

/// Makes a group's callbacks from the nodes that were fused around its anchor. A stored value becomes an
/// argument when it is first touched, so layers that differ only in their values give the same kernel.
class FusedAccess {
 public:
  FusedAccess(Builder& b, const graph::FusedGraph& fused, const graph::Group& group, const Target& target)
      : b_(b),
        fused_(fused),
        group_(group),
        is_quick_(target.gpu && target.gpu->api == Api::cuda && fused.halved.contains(group.result())) {}

  /// They refer to this object.
  Callbacks callbacks();
  [[nodiscard]] const std::vector<KernelArgument>& arguments() const { return arguments_; }

 private:
  /// The values that one access has already computed, so that a map with several users is computed once.
  struct Computed {
    graph::ValueId value;
    Coordinates at;
    Value result;
  };
  using Memo = std::vector<Computed>;

  /// All but those that reach the result's memory.
  Callbacks callbacks_of(const graph::Group& group);
  Loader take_bias(const graph::Group& group);
  std::vector<DenseMemory> dense_memory(const graph::Group& group, const graph::AxisOrder& order);
  Buffer buffer_of(graph::ValueId value);
  Value load(graph::ValueId value, const Coordinates& at, int lanes, Memo& memo);
  Value shift_of(graph::ValueId operand, const SmallIntegers& integers);
  const std::optional<graph::Requantisation>& requantisation(const graph::Node& node);
  std::optional<Value> compute_codes(const graph::Node& node, const Coordinates& at, int lanes, Memo& memo);
  std::vector<Value> load_inputs(const graph::Node& node, const Coordinates& at, int lanes, Memo& memo);
  Value compute_map(const graph::Node& node, const Coordinates& at, int lanes, Memo& memo);
  Value compute_gather(const graph::Node& node, const Coordinates& at, int lanes, Memo& memo);
  Value compute_reindex(const graph::Node& node, const Coordinates& at, int lanes, Memo& memo);
  Memo load_for_epilogue(const graph::Group& group, Coordinates at, int lanes);
  Computed apply_epilogue(const graph::Group& group, Coordinates at, Value value, Memo memo);
  void store(const Coordinates& at, Value value, Memo memo);

  Builder& b_;
  const graph::FusedGraph& fused_;
  const graph::Group& group_;
  bool is_quick_;  // see `gpu::evaluate_quickly`
  std::map<graph::ValueId, Buffer> buffers_;
  std::map<const graph::Node*, std::optional<graph::Requantisation>> requantisations_;
  std::set<graph::ValueId> taken_sums_;  // see `Callbacks::take_bias`
  std::vector<KernelArgument> arguments_;
};

}  // namespace strop::generate
