#include "verify/plan.hpp"

#include <algorithm>
#include <set>

namespace strop::verify {
namespace {

using graph::FusedGraph;
using graph::ValueId;

struct Region {
  const graph::Graph* imported = nullptr;
  Binders binders;
  std::map<ValueId, ValueId> holders;  // of the imported values that are stored so far
  std::map<ValueId, ValueId> outputs;  // the imported value of each output
};

void add_regions(const graph::Graph& imported, const FusedGraph& fused,
                 std::map<const FusedGraph*, Region>& regions) {
  Region& region = regions[&fused] = {&imported, binders_of(imported)};
  for (size_t i = 0; i < imported.inputs.size(); ++i)
    region.holders[imported.inputs[i].value] = fused.graph.inputs.at(i).value;
  for (size_t i = 0; i < imported.outputs.size(); ++i)
    region.outputs[fused.graph.outputs.at(i).value] = imported.outputs[i].value;
  for (ValueId value = 0; value < fused.graph.nodes.size(); ++value) {
    const graph::Node& node = fused.graph[value];
    if (node.is<graph::Result>() && node.origin) region.holders[*node.origin] = value;
    for (size_t i = 0; const graph::Graph* body : bodies_of(node.operation))
      add_regions(*body, fused.bodies.at(value).at(i++), regions);
  }
}

Check plan_check(const compile::Step& step, ValueId result, Region& region) {
  Check check{region.imported, region.outputs.contains(result) ? region.outputs.at(result)
                                                               : step.region->graph[result].origin};
  if (!check.origin) return check;
  check.cone = cone_of(*region.imported, region.binders, *check.origin, [&](ValueId value) {
    return region.holders.contains(value) && (step.group != nullptr || value != *check.origin);
  });
  for (const ValueId given : check.cone.given) check.holders.push_back(region.holders.at(given));
  region.holders.emplace(*check.origin, result);
  return check;
}

// Any round of a loop may need what an earlier one left, so nothing goes before the outermost loop ends.
std::vector<size_t> ends_of_loops(const std::vector<compile::Step>& steps) {
  std::vector<size_t> ends(steps.size());
  for (size_t last = 0; last < steps.size(); ++last) {
    const size_t first = steps[last].launch.repeats_from.value_or(last);
    std::ranges::fill(std::span(ends).subspan(first, last - first + 1), last);
  }
  return ends;
}

}  // namespace

Plan plan_checks(const graph::Graph& imported, const FusedGraph& fused, const compile::Schedule& schedule) {
  std::map<const FusedGraph*, Region> regions;
  add_regions(imported, fused, regions);
  Plan plan{
      std::vector<Check>(schedule.steps.size()), {}, std::vector<std::vector<size_t>>(schedule.steps.size())};
  std::map<size_t, size_t> last_use;
  std::map<size_t, std::set<size_t>> unjudged;  // the steps behind each storage
  std::map<const graph::Group*, std::set<size_t>> earlier_parts;
  for (size_t position = 0; position < schedule.steps.size(); ++position) {
    const compile::Step& step = schedule.steps[position];
    Check& check = plan.checks[position];
    const bool is_last_part = step.part + 1 == step.parts;
    const auto plan_for = [&](ValueId result) {
      Check own = plan_check(step, result, regions.at(step.region));
      for (const ValueId holder : own.holders) {
        const auto stored = schedule.storage_of.find({step.region, holder});
        if (stored != schedule.storage_of.end()) last_use[stored->second] = position;
      }
      return own;
    };
    if (step.group != nullptr && is_last_part) check = plan_for(step.group->result());
    for (const ValueId result : step.loop_results) plan.loop_checks[position].push_back(plan_for(result));
    std::set<size_t> behind;
    // The earlier launches of a group are judged with its last.
    if (step.part > 0) behind = earlier_parts[step.group];
    std::optional<size_t> written;
    for (const auto& argument : step.arguments) {
      const auto* use = std::get_if<compile::StorageUse>(&argument);
      if (use == nullptr) continue;
      last_use[use->storage] = position;
      const size_t whole = schedule.whole_of(use->storage);
      last_use[whole] = position;
      if (use->written && !schedule.storages[whole].is_temporary) written = whole;
      behind.insert(unjudged[whole].begin(), unjudged[whole].end());
    }
    check.deferred.assign(behind.begin(), behind.end());
    if (step.group == nullptr || check.origin) continue;
    behind.insert(position);
    if (!is_last_part) {
      earlier_parts[step.group] = std::move(behind);
    } else if (written) {
      unjudged[*written] = std::move(behind);
    }
  }
  for (const compile::StorageUse& output : schedule.outputs) last_use.erase(output.storage);
  const std::vector<size_t> ends = ends_of_loops(schedule.steps);
  for (const auto& [storage, position] : last_use) plan.released[ends[position]].push_back(storage);
  return plan;
}

}  // namespace strop::verify
