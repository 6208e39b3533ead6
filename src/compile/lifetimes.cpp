#include "compile/lifetimes.hpp"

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

std::vector<Lifetime> lifetimes_of(const Schedule& schedule) {
  std::vector<Lifetime> lifetimes(schedule.storages.size());
  // The steps of a batch all count as its first.
  for (size_t step = 0, position = 0; position < schedule.steps.size(); ++position) {
    if (!schedule.steps[position].joins_previous) step = position;
    for (const auto& argument : schedule.steps[position].arguments) {
      const auto* use = std::get_if<StorageUse>(&argument);
      if (use == nullptr) continue;
      const Storage& storage = schedule.storages[schedule.whole_of(use->storage)];
      if (storage.space != artifact::Space::arena) continue;
      Lifetime& lifetime = lifetimes[schedule.whole_of(use->storage)];
      // Only what a loop carries is read before any step writes it: nothing copies an empty first value.
      if (lifetime.bytes == 0) lifetime = {storage.bytes, use->written ? step : 0};
      lifetime.last = step;
      if (storage.holds_counters) lifetime = {lifetime.bytes, 0, schedule.steps.size()};
    }
  }
  // What enters or leaves a loop must last through all of its rounds. Inner loops end first.
  for (size_t last = 0; last < schedule.steps.size(); ++last) {
    const std::optional<uint32_t>& first = schedule.steps[last].launch.repeats_from;
    if (!first) continue;
    for (Lifetime& lifetime : lifetimes) {
      if (lifetime.first < *first && lifetime.last >= *first) lifetime.last = std::max(lifetime.last, last);
      if (lifetime.first <= last && lifetime.last > last)
        lifetime.first = std::min<size_t>(lifetime.first, *first);
    }
  }
  return lifetimes;
}

MemoryPlan plan_over_residuals(const Schedule& schedule) {
  std::vector<Lifetime> lifetimes = lifetimes_of(schedule);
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
