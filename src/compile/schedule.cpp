// Flattens a graph and its bodies into steps, and generates their kernels.
//
// A plan has no jumps forward: each launch has a condition, and those of a branch that is not taken are
// passed over. A loop's last launch moves its sizes on and goes back. A body's inputs are the storage of the
// node's operands, and a branch writes its outputs straight into the node's results. A loop copies what it
// carries, since a round reads the old values while it writes the new. On a CPU, a recurrent layer's loop has
// kernels of its own instead, which copy nothing.
#include <algorithm>
#include <set>
#include <utility>

#include "base/arithmetic.hpp"
#include "base/parallel.hpp"
#include "compile/early_weights.hpp"
#include "compile/gpu/planning.hpp"
#include "compile/stages.hpp"
#include "compile/step_kernels.hpp"
#include "generate/control.hpp"
#include "generate/counting.hpp"
#include "generate/cpu/recurrence.hpp"
#include "graph/symbols.hpp"

namespace strop::compile {
namespace {

using artifact::Space;
using graph::FusedGraph;
using graph::Node;
using graph::ValueId;

void collect_bound_symbols(const FusedGraph& fused, std::vector<Index>& symbols) {
  for (const Node& node : fused.graph.nodes) {
    for (const Index& symbol : symbols_bound_by(node)) {
      if (std::ranges::count(symbols, symbol) == 0) symbols.push_back(symbol);
    }
  }
  for (const auto& [value, bodies] : fused.bodies) {
    for (const FusedGraph& body : bodies) collect_bound_symbols(body, symbols);
  }
}

LayerLoad load_of(const generate::Candidate& candidate, const std::vector<Part>& parts) {
  LayerLoad load{.cycles = candidate.cycles, .can_fetch = candidate.fetches_later_weights};
  for (const Part& part : parts) {
    for (const generate::KernelArgument& argument : part.arguments)
      if (const auto* packed = std::get_if<generate::PackedConstants>(&argument))
        load.weights += packed->elements;
  }
  return load;
}

class Scheduler {
 public:
  Scheduler(const FusedGraph& fused, const Target& target, const Decisions& choices)
      : target_(target), kernels_(fused, target, choices) {
    result_.symbols = symbols_of(fused);
    for (const auto& [space, ports] :
         {std::pair{Space::input, &fused.graph.inputs}, {Space::output, &fused.graph.outputs}}) {
      for (uint32_t index = 0; const graph::NamedValue& port : *ports) {
        const StorageUse use = use_of(fused, port.value, space == Space::output);
        (use.written ? result_.outputs : result_.inputs).push_back(use);
        Storage& storage = result_.storages[use.storage];
        storage.space = space;
        storage.index = index++;
        storage.port = port.name;
      }
    }
    add_region(fused, 1);
  }

  Schedule finish(const Choice& choose) && {
    std::vector<Step> groups = std::exchange(result_.steps, {});
    std::vector<std::vector<generate::Candidate>> offers(groups.size());
    for_groups(groups, [&](size_t position) { offers[position] = kernels_.candidates_of(groups[position]); });
    std::vector<size_t> chosen(groups.size());
    for (size_t position = 0; position < groups.size(); ++position)
      if (groups[position].group != nullptr) chosen[position] = choose(position, offers[position]);
    std::vector<std::vector<Part>> parts(groups.size());
    for_groups(groups, [&](size_t position) {
      parts[position] = kernels_.build(groups[position], offers[position], chosen[position]);
    });
    std::vector<LayerLoad> loads(groups.size());
    for (size_t position = 0; position < groups.size(); ++position) {
      if (groups[position].group != nullptr)
        loads[position] = load_of(offers[position][chosen[position]], parts[position]);
    }
    const std::vector<EarlyWeights> early = plan_early_weights(target_, loads);
    for_groups(groups, [&](size_t position) {
      const auto [to_fetch, fetched] = early[position];
      if (to_fetch.elements > 0)
        parts[position] =
            kernels_.build_launches(groups[position], offers[position][chosen[position]], to_fetch);
      if (auto& workload = parts[position].front().step.launch.workload)
        workload->early_weight_bytes = 4 * fetched;
    });

    std::vector<uint32_t> first_step;
    for (size_t position = 0; position < groups.size(); ++position) {
      first_step.push_back(static_cast<uint32_t>(result_.steps.size()));
      if (groups[position].group == nullptr) result_.steps.push_back(std::move(groups[position]));
      std::map<int, size_t> temporaries;
      for (Part& part : parts[position]) result_.steps.push_back(with_storage(std::move(part), temporaries));
      if (auto& first = result_.steps.back().launch.repeats_from) first = first_step[*first];
    }
    if (target_.gpu) gpu::arrange(result_, *target_.gpu);
    return std::move(result_);
  }

 private:
  static void for_groups(const std::vector<Step>& steps, const std::function<void(size_t position)>& job) {
    parallel_for(steps.size(), [&](size_t position) {
      try {
        if (steps[position].group != nullptr) job(position);
      } catch (const Error& error) {
        refuse(error.fault(), "in '{}': {}", join(steps[position].launch.nodes, "', '"), error.what());
      }
    });
  }

  Step with_storage(Part part, std::map<int, size_t>& temporaries) {
    Step& step = part.step;
    for (auto& argument : part.arguments) {
      if (const auto* value = std::get_if<ValueId>(&argument)) {
        const bool is_result = step.group != nullptr && *value == step.group->result();
        step.arguments.emplace_back(use_of(*step.region, *value, is_result));
      } else if (const auto* temporary = std::get_if<generate::Temporary>(&argument)) {
        const auto [found, is_new] = temporaries.try_emplace(temporary->name);
        if (is_new) {
          found->second = new_storage();
          result_.storages.back().is_temporary = true;
        }
        result_.storages[found->second].holds_counters = temporary->holds_counters;
        make_room(found->second, temporary->bytes);
        step.arguments.emplace_back(StorageUse{found->second, temporary->written, temporary->bytes});
      } else {
        step.arguments.emplace_back(std::move(std::get<generate::PackedConstants>(argument)));
      }
    }
    if (part.on_host)
      step.on_host = std::make_shared<const Step>(with_storage(std::move(*part.on_host), temporaries));
    return std::move(step);
  }

  size_t new_storage() {
    result_.storages.emplace_back();
    return result_.storages.size() - 1;
  }

  void make_room(size_t storage, int64_t bytes) {
    result_.storages[storage].bytes = std::max(result_.storages[storage].bytes, bytes);
  }

  void place(const FusedGraph& region, ValueId value, size_t storage) {
    result_.storage_of[{&region, value}] = storage;
    make_room(storage,
              checked_multiply(region.placement_of(value).room, size_of(region.stored_type(value).dtype)));
  }

  size_t storage_of(const FusedGraph& region, ValueId value) {
    if (!result_.storage_of.contains({&region, value})) {
      place(region, value, new_storage());
      if (const auto* constant = region.graph[value].as<graph::Constant>()) {
        result_.storages.back().space = Space::segment;
        result_.storages.back().constant = constant->tensor.bytes;
      }
      if (const graph::Placement placement = region.placement_of(value); placement.whole != value) {
        const size_t whole = storage_of(region, placement.whole);
        Storage& part = result_.storages[result_.storage_of.at({&region, value})];
        part.whole = whole;
        part.offset = placement.start * size_of(region.stored_type(value).dtype);
      }
    }
    return result_.storage_of.at({&region, value});
  }

  StorageUse use_of(const FusedGraph& region, ValueId value, bool written) {
    const TensorType type = region.stored_type(value);
    return {storage_of(region, value), written, element_count(type.shape) * size_of(type.dtype)};
  }

  Step& add_step(const FusedGraph& region, std::string_view kind, std::vector<std::string> nodes,
                 const Index& condition) {
    artifact::Launch launch{.name = format("{}_{}", kind, result_.steps.size()),
                            .nodes = std::move(nodes),
                            .condition = condition};
    return result_.steps.emplace_back(Step{.launch = std::move(launch), .region = &region});
  }

  void add_region(const FusedGraph& region, const Index& condition) {
    const std::vector<std::vector<ValueId>> users = users_of(region.graph);
    for (const graph::Group& group : region.groups) {
      const Node& node = region.graph[group.anchor];
      if (!node.is<graph::If, graph::Loop>()) {
        add_step(region, name_of(node.operation), sources_of(region, group), condition).group = &group;
        continue;
      }
      Control control{region, node, region.bodies.at(group.anchor), condition, {}};
      for (const ValueId user : users[group.anchor]) {
        control.results[std::get<graph::Result>(region.graph[user].operation).position] = user;
      }
      if (const auto* loop = node.as<graph::Loop>()) {
        if (target_.gpu || !add_recurrence(control, *loop)) add_loop(control, *loop);
      } else {
        const Index& holds = std::get<graph::If>(node.operation).condition;
        add_branch(control, control.bodies[0], min(condition, holds));
        add_branch(control, control.bodies[1], min(condition, 1 - holds));
      }
    }
  }

  // An `If` or a `Loop`.
  struct Control {
    const FusedGraph& region;
    const Node& node;
    const std::vector<FusedGraph>& bodies;
    Index condition;
    std::map<size_t, ValueId> results;  // those that are read, by position
  };

  void add_assignments(const Control& control, const std::vector<graph::SizeAssignment>& assignments,
                       const Index& condition) {
    Step& step = add_step(control.region, "sizes", control.node.sources, condition);
    step.launch.generator = "sizes";
    step.launch.workload = Workload{};
    step.assignments = assignments;
    const auto kernel_for = [&](const Target& target) {
      return generate::assigning_kernel(assignments, control.node.sources, target, result_.symbols);
    };
    kernels_.set_kernel(step, kernel_for(host_of(target_)));
    if (!target_.gpu) return;
    Step either = step;
    gpu::give_to_host(step, "sizes");
    // The host decides whether a loop goes round, so a loop's sizes are always its own.
    if (control.node.is<graph::Loop>()) return;
    kernels_.set_kernel(either, kernel_for(target_));
    either.on_host = std::make_shared<const Step>(std::move(step));
    step = std::move(either);
  }

  void add_copy(const Control& control, const FusedGraph& region, ValueId value, size_t to,
                const Index& offset, const Index& condition) {
    const TensorType& type = region.graph[value].type;
    if (largest_byte_count(type) == 0) return;
    // At the upper bound, since the copy comes before the check that its sizes are in range.
    const int64_t size = size_of(type.dtype);
    make_room(to, checked_add(checked_multiply(offset.bounds().max, size), largest_byte_count(type)));
    const StorageUse from = use_of(region, value, false);
    Step& step = add_step(control.region, "copy", control.node.sources, condition);
    step.launch.generator = "copy";
    step.launch.workload = generate::copying_workload(type);
    step.copy = Copy{&region, value, offset};
    kernels_.set_kernel(step, generate::copying_kernel(type, offset, result_.storages[to].bytes / size,
                                                       target_, result_.symbols));
    step.arguments = {from, StorageUse{to, true, offset * size + from.bytes}};
  }

  void share_operands(const Control& control, const FusedGraph& body, size_t first) {
    for (size_t i = first; i < body.graph.inputs.size(); ++i) {
      result_.storage_of[{&body, body.graph.inputs[i].value}] =
          storage_of(control.region, control.node.inputs[i]);
    }
  }

  void add_branch(const Control& control, const FusedGraph& body, const Index& condition) {
    share_operands(control, body, 0);
    for (const auto& [position, result] : control.results) {
      place(body, body.graph.outputs[position].value, storage_of(control.region, result));
    }
    add_region(body, condition);
    if (!body.graph.assignments.empty()) add_assignments(control, body.graph.assignments, condition);
  }

  // False unless the loop is a recurrent layer.
  bool add_recurrence(const Control& control, const graph::Loop& loop) {
    const FusedGraph& body = control.bodies[0];
    std::set<size_t> read;
    for (const auto& [position, result] : control.results) read.insert(position);
    auto kernels = generate::cpu::recurrent_kernels(body, loop, read, target_, result_.symbols);
    if (!kernels) return false;

    share_operands(control, body, 0);
    std::map<int, size_t> temporaries;
    for (const auto& [position, result] : control.results)
      temporaries[static_cast<int>(position)] = storage_of(control.region, result);
    const auto add = [&](generate::Generated& generated, const Index& condition) {
      Step& step = add_step(body, "recurrence", control.node.sources, condition);
      step.launch.generator = "recurrence";
      step.launch.configuration = kernels->configuration;
      step.launch.workload = std::move(generated.workload);
      kernels_.set_kernel(step, std::move(generated.kernel));
      step = with_storage({std::move(step), std::move(generated.arguments), nullptr}, temporaries);
      step.region = &control.region;
    };
    add_assignments(control, loop.start, control.condition);
    if (kernels->first) {
      add(*kernels->first, control.condition);
      const auto again = static_cast<uint32_t>(result_.steps.size());
      const Index running = min(control.condition, loop.condition);
      for (generate::Generated& part : kernels->each_round) add(part, running);
      add_assignments(control, body.graph.assignments, running);
      result_.steps.back().launch.repeats_from = again;
    }
    add(kernels->last, control.condition);
    for (const auto& [position, result] : control.results)
      result_.steps.back().loop_results.push_back(result);
    return true;
  }

  void add_loop(const Control& control, const graph::Loop& loop) {
    const FusedGraph& body = control.bodies[0];
    share_operands(control, body, loop.carried);
    add_assignments(control, loop.start, control.condition);
    for (size_t i = 0; i < loop.carried; ++i) {
      const size_t carry = storage_of(body, body.graph.inputs[i].value);
      if (control.results.contains(i)) place(control.region, control.results.at(i), carry);
      add_copy(control, control.region, control.node.inputs[i], carry, 0, control.condition);
    }

    const auto first = static_cast<uint32_t>(result_.steps.size());
    const Index running = min(control.condition, loop.condition);
    add_region(body, running);
    // A round beyond the counter's range writes over the one before it, and then fails.
    const Index place_in_stack = min(loop.counter, std::max<int64_t>(loop.counter.bounds().max - 1, 0));
    for (size_t i = 0; i < body.graph.outputs.size(); ++i) {
      const ValueId output = body.graph.outputs[i].value;
      if (i < loop.carried) {
        add_copy(control, body, output, storage_of(body, body.graph.inputs[i].value), 0, running);
      } else if (control.results.contains(i)) {
        add_copy(control, body, output, storage_of(control.region, control.results.at(i)),
                 place_in_stack * element_count(body.graph[output].type.shape), running);
      }
    }
    add_assignments(control, body.graph.assignments, running);
    result_.steps.back().launch.repeats_from = first;
  }

  const Target& target_;
  Schedule result_;
  StepKernels kernels_;
};

}  // namespace

std::vector<Index> symbols_of(const FusedGraph& fused) {
  std::vector<Index> symbols = fused.graph.symbols;
  collect_bound_symbols(fused, symbols);
  return symbols;
}

Schedule schedule(const FusedGraph& fused, const Target& target, const Choice& choose,
                  const Decisions& choices) {
  return Scheduler(fused, target, choices).finish(choose);
}

}  // namespace strop::compile
