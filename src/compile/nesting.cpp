// A group is linked to the one whose result is its first operand, if nothing else reads that. The links make
// chains, and each chain is cut into the runs whose estimates add up to the least. A run is one kernel.
//
// On the CPU, a link also passes through the centring of quantised codes, which then ends the inner group's
// epilogue. And a reduction is also linked to a result that later groups read. That one stays stored.
#include "compile/nesting.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <sstream>
#include <utility>
#include <vector>

#include "base/parallel.hpp"
#include "generate/cpu/product_cost.hpp"
#include "generate/generate.hpp"
#include "graph/passes/quantised.hpp"

namespace strop::compile {
namespace {

using graph::FusedGraph;
using graph::Group;
using graph::ValueId;

constexpr size_t longest_run = 3;
constexpr double unfit = std::numeric_limits<double>::infinity();

// Whether the result's coordinates are those of an anchor that reads its operands and nothing more.
bool can_be_inner(const graph::Graph& graph, const Group& group) {
  const graph::Node& anchor = graph[group.anchor];
  return !is_fusible(anchor) && !anchor.is<graph::If, graph::Loop>() &&
         std::ranges::all_of(group.epilogue, [&](ValueId member) { return graph[member].is<graph::Map>(); });
}

class Nester {
 public:
  Nester(FusedGraph& fused, const Target& target)
      : fused_(fused), target_(target), links_(fused.groups.size()) {}

  std::vector<Chain> chains() {
    find_runs();
    std::vector<Chain> chains;
    for (const std::vector<size_t>& members : chain_members()) {
      if (fused_.graph[fused_.groups[members[0]].anchor].is<graph::If, graph::Loop>()) continue;
      Chain& chain = chains.emplace_back(Chain{chain_workload(members)});
      for (const size_t last : members) {
        chain.anchors.push_back(fused_.groups[last].anchor);
        for (size_t length = 1; length <= longest_run; ++length) {
          if (!can_run(last, length)) continue;
          set_stored(last, length, false);
          const Group group = nested(last, length);
          chain.runs.push_back({chain.anchors.size() - length, length, workload_of(fused_, group),
                                generate::candidates(fused_, group, target_)});
          set_stored(last, length, true);
        }
      }
    }
    return chains;
  }

  void run(const Decisions& choices) {
    // Most runs have no generator, which is quickly known, so single groups are estimated last.
    find_runs();
    estimate_runs(1);
    for (size_t last = 0; last < links_.size(); ++last) choose_run(last);
    for (const std::vector<size_t>& members : chain_members()) follow_choice(members, choices);

    std::vector<Group> groups;
    std::vector<bool> is_inner(links_.size());
    for (size_t last = links_.size(); last-- > 0;) {
      if (is_inner[last]) continue;
      groups.push_back(nested(last, links_[last].length));
      for (const size_t member : inner_ones(last, links_[last].length)) is_inner[member] = true;
      set_stored(last, links_[last].length, false);
    }
    fused_.groups.assign(groups.rbegin(), groups.rend());
  }

 private:
  struct Link {
    std::optional<size_t> inner;
    std::optional<ValueId> centring;  // between the inner group's result and this one's anchor
    bool stays_stored = false;        // this group's result, even as an inner one
    bool can_be_nested = false;       // it is in some run that has a generator
    std::array<double, longest_run + 1> cycles{unfit, unfit, unfit,
                                               unfit};  // of the runs that end here, by length
    size_t length = 1;                                  // of the last run of the best way to get here
    double total = 0;                                   // of that way
  };

  void find_runs() {
    link();
    for (size_t length = 2; length <= longest_run; ++length) estimate_runs(length);
  }

  [[nodiscard]] bool can_run(size_t last, size_t length) const {
    return length == 1 ||
           (length > 1 && length <= longest_run && !std::isinf(links_[last].cycles.at(length)));
  }

  // A link that no run crosses ends a chain.
  [[nodiscard]] std::vector<std::vector<size_t>> chain_members() const {
    std::vector<bool> is_crossed(links_.size());  // by its outer end
    for (size_t last = 0; last < links_.size(); ++last) {
      for (size_t length = 2; length <= longest_run; ++length) {
        if (!can_run(last, length)) continue;
        is_crossed[last] = true;
        for (const size_t member : inner_ones(last, length - 1)) is_crossed[member] = true;
      }
    }
    std::vector<std::vector<size_t>> chains;
    std::vector<size_t> chain_of;
    for (size_t position = 0; position < links_.size(); ++position) {
      chain_of.push_back(is_crossed[position] ? chain_of[links_[position].inner.value_or(0)] : chains.size());
      (is_crossed[position] ? chains[chain_of.back()] : chains.emplace_back()).push_back(position);
    }
    return chains;
  }

  [[nodiscard]] std::string chain_workload(const std::vector<size_t>& members) const {
    std::vector<std::string> workloads;
    for (const size_t member : members) workloads.push_back(workload_of(fused_, fused_.groups[member]));
    return workload_of(workloads);
  }

  // One that does not fit the chain is passed over.
  void follow_choice(const std::vector<size_t>& members, const Decisions& choices) {
    if (members.size() < 2) return;
    choices.offer([&] { return chain_workload(members); },
                  [&](const std::string& choice) { return cut_as(members, choice); });
  }

  bool cut_as(const std::vector<size_t>& members, const std::string& choice) {
    std::map<size_t, size_t> lengths;  // by the last of each run
    size_t covered = 0;
    std::istringstream words(choice);
    for (size_t length = 0; words >> length; covered += length) {
      if (length == 0 || length > members.size() - covered || !can_run(members[covered + length - 1], length))
        return false;
      lengths[members[covered + length - 1]] = length;
    }
    if (covered != members.size()) return false;
    for (const auto& [last, length] : lengths) links_[last].length = length;
    return true;
  }

  void link() {
    const graph::Graph& graph = fused_.graph;
    const std::vector<int> uses = use_counts(graph);
    const std::vector<std::vector<ValueId>> users = users_of(graph);
    std::map<ValueId, size_t> possible_inner;  // by result
    for (size_t position = 0; position < links_.size(); ++position) {
      const Group& group = fused_.groups[position];
      const graph::Node& anchor = graph[group.anchor];
      if (is_fusible(anchor) || anchor.inputs.empty()) continue;
      if (can_be_inner(graph, group)) possible_inner[group.result()] = position;
      ValueId operand = anchor.inputs[0];
      if (std::ranges::count(anchor.inputs, operand) != 1) continue;
      const std::optional<graph::Centring> centring = centring_of(graph, graph[operand]);
      if (centring && !target_.gpu && !anchor.is<graph::Reduce>() && uses[operand] == 1 &&
          !fused_.stored[operand]) {
        links_[position].centring = std::exchange(operand, centring->codes);
      }
      const auto inner = possible_inner.find(operand);
      if (inner == possible_inner.end()) continue;
      const auto comes_later = [&](ValueId user) { return user == group.anchor || user > group.result(); };
      const bool stays_stored = !target_.gpu && anchor.is<graph::Reduce>();
      if (stays_stored ? !std::ranges::all_of(users[operand], comes_later) : uses[operand] != 1) continue;
      links_[position].inner = inner->second;
      links_[inner->second].stays_stored = stays_stored;
    }
  }

  // From the outside in. There are fewer than `length - 1` where the chain is shorter.
  [[nodiscard]] std::vector<size_t> inner_ones(size_t last, size_t length) const {
    std::vector<size_t> members;
    for (auto next = links_[last].inner; next && members.size() + 1 < length; next = links_[*next].inner)
      members.push_back(*next);
    return members;
  }

  [[nodiscard]] Group nested(size_t last, size_t length) const {
    Group group = fused_.groups[last];
    const std::optional<size_t>& inner = links_[last].inner;
    if (length == 1 || !inner) return group;
    Group before = nested(*inner, length - 1);
    if (const std::optional<ValueId>& centring = links_[last].centring) before.epilogue.push_back(*centring);
    group.inner = std::make_shared<const Group>(std::move(before));
    return group;
  }

  void set_stored(size_t last, size_t length, bool is_stored) {
    for (const size_t member : inner_ones(last, length))
      fused_.stored[fused_.groups[member].result()] = is_stored || links_[member].stays_stored;
  }

  [[nodiscard]] double least_cycles(const Group& group) const {
    const std::vector<generate::Candidate> all = generate::candidates(fused_, group, target_);
    if (all.empty()) return unfit;
    if (target_.gpu) return all.front().cycles;
    const auto bytes = static_cast<double>(largest_byte_count(fused_.graph[group.result()].type));
    return all.front().cycles + generate::cpu::handing_over_cycles(target_, bytes);
  }

  void estimate_runs(size_t length) {
    if (length == 1) {
      parallel_for(links_.size(), [&](size_t last) {
        links_[last].cycles[1] = links_[last].can_be_nested ? least_cycles(fused_.groups[last]) : 0;
      });
      return;
    }
    for (size_t last = 0; last < links_.size(); ++last) {
      const std::vector<size_t> members = inner_ones(last, length);
      if (members.size() + 1 < length) continue;
      set_stored(last, length, false);
      double cycles = least_cycles(nested(last, length));
      set_stored(last, length, true);
      if (std::isinf(cycles)) continue;
      // Half of the handing over is the reading, which a reduction then does not do.
      if (links_[members[0]].stays_stored) {
        const TensorType& kept = fused_.graph[fused_.groups[members[0]].result()].type;
        cycles +=
            generate::cpu::handing_over_cycles(target_, static_cast<double>(largest_byte_count(kept))) / 2;
      }
      links_[last].cycles.at(length) = cycles;
      links_[last].can_be_nested = true;
      for (const size_t member : members) links_[member].can_be_nested = true;
    }
  }

  void choose_run(size_t last) {
    Link& link = links_[last];
    const std::vector<size_t> before = inner_ones(last, longest_run + 1);
    link.total = unfit;
    for (size_t length = 1; length <= longest_run; ++length) {
      const double total =
          link.cycles.at(length) + (length <= before.size() ? links_[before[length - 1]].total : 0);
      if (total >= link.total) continue;
      link.total = total;
      link.length = length;
    }
  }

  FusedGraph& fused_;
  const Target& target_;
  std::vector<Link> links_;  // one for each group
};

}  // namespace

std::vector<Chain> chains_of(FusedGraph fused, const Target& target) {
  return Nester(fused, target).chains();
}

FusedGraph nest_groups(FusedGraph fused, const Target& target, const Decisions& choices) {
  Nester(fused, target).run(choices);
  for (auto& [value, bodies] : fused.bodies) {
    for (FusedGraph& body : bodies) body = nest_groups(std::move(body), target, choices);
  }
  return fused;
}

}  // namespace strop::compile
