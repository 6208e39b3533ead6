#include "compile/residuals.hpp"

#include <algorithm>
#include <numeric>
#include <optional>
#include <set>

namespace strop::compile {
namespace {

using graph::ValueId;

// The values that a product's kernel reads only at the very elements that it is about to write.
std::vector<ValueId> residuals_of(const graph::FusedGraph& region, const graph::Group& group) {
  const graph::Node& anchor = region.graph[group.anchor];
  if (!anchor.is<graph::Convolution, graph::MatMul>()) return {};
  std::set<ValueId> read_elsewhere;
  for (const ValueId input : anchor.inputs) collect_loaded(region, input, read_elsewhere);
  std::vector<ValueId> residuals;
  for (const ValueId member : group.epilogue) {
    if (!region.graph[member].is<graph::Map>()) return {};
    for (const ValueId input : region.graph[member].inputs) {
      if (input == group.anchor || std::ranges::count(group.epilogue, input) > 0) continue;
      if (region.stored[input]) {
        residuals.push_back(input);
      } else {
        collect_loaded(region, input, read_elsewhere);
      }
    }
  }
  const graph::Placement result = region.placement_of(group.result());
  std::erase_if(residuals, [&](ValueId value) {
    const graph::Placement own = region.placement_of(value);
    return read_elsewhere.contains(value) || region.graph[value].type != region.graph[group.result()].type ||
           own.whole != value || result.whole != group.result() || own.strides != result.strides;
  });
  return residuals;
}

// Several values may lie in one storage, and each is then an argument of its own.
bool is_given_once(const Schedule& schedule, const Step& step, size_t storage) {
  return std::ranges::count_if(step.arguments, [&](const auto& argument) {
           const auto* use = std::get_if<StorageUse>(&argument);
           return use != nullptr && schedule.whole_of(use->storage) == storage;
         }) == 1;
}

}  // namespace

MemoryPlan plan_over_residuals(const Schedule& schedule, std::vector<Lifetime> lifetimes) {
  std::vector<size_t> owners(lifetimes.size());
  std::iota(owners.begin(), owners.end(), 0);
  for (size_t position = 0; position < schedule.steps.size(); ++position) {
    const Step& step = schedule.steps[position];
    if (step.group == nullptr || step.part + 1 < step.parts) continue;
    for (const ValueId residual : residuals_of(*step.region, *step.group)) {
      const auto from = schedule.storage_of.find({step.region, residual});
      const auto to = schedule.storage_of.find({step.region, step.group->result()});
      if (from == schedule.storage_of.end() || to == schedule.storage_of.end()) continue;
      Lifetime& ending = lifetimes[owners[from->second]];
      Lifetime& beginning = lifetimes[to->second];
      if (ending.bytes == 0 || ending.last != position || beginning.bytes == 0 ||
          beginning.first != position || !is_given_once(schedule, step, from->second)) {
        continue;
      }
      ending = {std::max(ending.bytes, beginning.bytes), ending.first, beginning.last};
      beginning = {};
      owners[to->second] = owners[from->second];
    }
  }
  MemoryPlan plan = plan_memory(lifetimes);
  for (size_t storage = 0; storage < owners.size(); ++storage)
    plan.offsets[storage] = plan.offsets[owners[storage]];
  return plan;
}

}  // namespace strop::compile
