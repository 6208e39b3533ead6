// From a route to a program's launches. Steps of a batch share a launch where they have one kernel, but for
// its symbols, and their arguments lie in the same blocks. Such a launch, and one with more arguments than
// the device takes, binds a range of each block instead, and its kernel adds each argument's offset. Whatever
// differs between the steps that share a kernel is read from a row of constants; the rest is in the code.
#include <algorithm>
#include <iterator>
#include <map>
#include <span>
#include <tuple>
#include <unordered_map>
#include <utility>

#include "base/arithmetic.hpp"
#include "compile/gpu/code.hpp"
#include "compile/gpu/layout.hpp"
#include "compile/gpu/needs.hpp"
#include "compile/gpu/planning.hpp"
#include "compile/host_code.hpp"
#include "kernel/for_device.hpp"
#include "kernel/instructions.hpp"
#include "kernel/properties.hpp"
#include "kernel/walk.hpp"

namespace strop::compile::gpu {
namespace {

using artifact::Action;
using artifact::Argument;
using artifact::Launch;
using kernel::Field;

// A kernel with placeholders for its symbols, and where in the table those lie for one step.
struct Instance {
  const kernel::Kernel* pattern = nullptr;
  std::vector<int32_t> slots;
};

// The numbers that a launch's kernel reads, for each of its instances.
class Rows {
 public:
  // One number for each instance.
  Field add(const std::vector<int64_t>& numbers, bool is_same_everywhere) {
    if (is_same_everywhere) return {numbers[0], false};
    const auto column = std::ranges::find(columns_, numbers) - columns_.begin();
    if (column == count()) columns_.push_back(numbers);
    return {column, true};
  }

  [[nodiscard]] int64_t count() const { return std::ssize(columns_); }

  [[nodiscard]] std::vector<int32_t> contents() const {
    std::vector<int32_t> numbers;
    for (size_t row = 0; row < columns_.at(0).size(); ++row) {
      for (const std::vector<int64_t>& column : columns_)
        numbers.push_back(static_cast<int32_t>(column[row]));
    }
    return numbers;
  }

 private:
  std::vector<std::vector<int64_t>> columns_;
};

Failure cut_short(const Step& step, const GpuLimits& limits) {
  return {
      {format("'{}': the device ended a loop early, since it allows a work-item only {} rounds. Use another "
              "device, or smaller sizes",
              step.launch.nodes.empty() ? step.launch.name : step.launch.nodes.back(), limits.loop_rounds)}};
}

// How many groups one of `instances` gets. Where the host cannot tell the tasks, it launches no more groups
// than keep the device busy.
int64_t groups_for(const kernel::Kernel& pattern, int64_t instances, bool has_idle_groups, const Gpu& gpu) {
  const int64_t tasks = pattern.tasks.bounds().max;
  if (needs_a_group_for_each_task(pattern)) return round_up(tasks, pattern.cluster_size);
  int64_t groups = most_groups(gpu.api) / instances;

  if (has_idle_groups) {
    const int64_t busy =
        int64_t{2} * gpu.units * gpu.items_per_unit / std::max(pattern.group_size, gpu.subgroup);
    groups = std::clamp<int64_t>(busy / instances, 1, groups);
    // Each turn counts against a limit on loops.
    const double rounds = most_rounds(pattern) + 1;
    while (groups < tasks && 2 * groups * instances <= most_groups(gpu.api) &&
           !may_be_cut_short(rounds, gpu.limits) &&
           may_be_cut_short(rounds * static_cast<double>(ceil_divide(tasks, groups)), gpu.limits)) {
      groups *= 2;
    }
  }
  return pattern.tasks.is_constant() ? ceil_divide(tasks, ceil_divide(tasks, groups))
                                     : std::min(tasks, groups);
}

class Planner {
 public:
  Planner(const Schedule& schedule, const Gpu& gpu, Segments& segments)
      : schedule_(schedule), gpu_(gpu), layout_(schedule, gpu, segments, program) {
    program.api = gpu.api;
    program.precision = gpu.precision;
    for (const Step& step : schedule.steps) outline.places.push_back({0, layout_.place_arguments(step)});
    find_instances();
    std::vector<uint32_t> first_launches;
    for (const Leg& leg : schedule.route) {
      first_launches.push_back(static_cast<uint32_t>(outline.launches.size()));
      switch (leg.action) {
        case Action::host: add_host_launch(leg); break;
        case Action::device: add_device_launches(leg); break;
        case Action::upload:
        case Action::download: add_copies(leg); break;
        case Action::wait: add_errand(leg, "wait").configuration = "for " + leg.reason; break;
      }
      if (leg.repeats_from) outline.launches.back().repeats_from = first_launches[*leg.repeats_from];
    }
  }

  artifact::GpuProgram program;
  Outline outline;
  HostKernels host_kernels;
  DeviceKernels device_kernels;

 private:
  void find_instances() {
    instances_.resize(schedule_.steps.size());
    for (const Leg& leg : schedule_.route) {
      if (leg.action != Action::device) continue;
      for (size_t position = leg.first; position < leg.first + leg.count; ++position) {
        const Step& step = schedule_.steps[position];
        kernel::Kernel kernel = *step.kernel;
        if (step.launch.condition != leg.condition) kernel.tasks *= clamp(step.launch.condition, 0, 1);
        Instance& instance = instances_[position];
        instance.slots = abstract_symbols(kernel);
        std::string text = to_string(kernel);
        instance.pattern = &patterns_.try_emplace(std::move(text), std::move(kernel)).first->second;
        users_[instance.pattern].push_back(position);
      }
    }
  }

  Launch& add(Launch launch, std::shared_ptr<const kernel::Kernel> kernel) {
    failures_ += std::ssize(launch.failures);
    outline.kernels.push_back(std::move(kernel));
    return outline.launches.emplace_back(std::move(launch));
  }

  void add_host_launch(const Leg& leg) {
    const Step& step = schedule_.steps[leg.first];
    outline.places[leg.first].launch = outline.launches.size();
    Launch& launch = add(step.launch, step.kernel);
    launch.kernel = host_kernels.number_of(*step.kernel);
    launch.arguments = outline.places[leg.first].arguments;
  }

  Launch& add_errand(const Leg& leg, std::string_view kind) {
    return add({.name = format("{}_{}", kind, errands_[leg.action]++),
                .tasks = 1,
                .generator = std::string(kind),
                .condition = leg.condition,
                .action = leg.action},
               nullptr);
  }

  // Neighbours go as one copy, unless that could take along more unused bytes than a copy costs.
  void add_copies(const Leg& leg) {
    constexpr int64_t bytes_per_copy = 128 << 10;
    constexpr int64_t word = 4;
    std::vector<StorageUse> uses = leg.copied;
    std::erase_if(uses, [](const StorageUse& use) { return use.bytes.bounds().max < 1; });
    std::ranges::sort(uses, {}, [&](const StorageUse& use) {
      return std::pair{layout_.place_of(use.storage).index, layout_.place_of(use.storage).offset};
    });
    Launch* copy = nullptr;
    for (const StorageUse& use : uses) {
      Argument place = layout_.place_of(use.storage);
      place.written = leg.action == Action::download;
      const Index bytes = ceil_divide(min(use.bytes, place.bytes), word) * word;
      Argument* range = copy != nullptr ? copy->arguments.data() : nullptr;
      if (range != nullptr && range->index == place.index &&
          place.offset <= round_up(range->offset + range->bytes, gpu_alignment) &&
          range->bytes - copy->tasks.bounds().min <= bytes_per_copy) {
        copy->tasks = place.offset - range->offset + bytes;
        range->bytes = place.offset - range->offset + place.bytes;
      } else {
        copy = &add_errand(leg, leg.action == Action::upload ? "upload" : "download");
        copy->tasks = bytes;
        copy->arguments = {place};
      }
    }
  }

  void add_device_launches(const Leg& leg) {
    std::vector<std::vector<size_t>> launches;
    for (size_t step = leg.first; step < leg.first + leg.count; ++step) {
      const auto alike = std::ranges::find_if(launches, [&](const std::vector<size_t>& steps) {
        return instances_[steps[0]].pattern == instances_[step].pattern &&
               std::ranges::equal(outline.places[steps[0]].arguments, outline.places[step].arguments, {},
                                  &Argument::index, &Argument::index);
      });
      (alike != launches.end() ? *alike : launches.emplace_back()).push_back(step);
    }
    for (const std::vector<size_t>& steps : launches) add_device_launch(leg, steps);
  }

  // Sets the groups of both, and whether loops are checked.
  void divide_work(const Leg& leg, std::span<const size_t> steps, Launch& launch, kernel::DeviceLaunch& how) {
    const kernel::Kernel& pattern = *instances_[steps[0]].pattern;
    const auto is_known = [&](size_t step) {
      return leg.host_knows_tasks[step - leg.first] && schedule_.steps[step].launch.tasks == launch.tasks;
    };
    how.has_idle_groups = !pattern.tasks.is_constant() && !std::ranges::all_of(steps, is_known);
    how.groups = groups_for(pattern, how.instances, how.has_idle_groups, gpu_);
    launch.tasks = (how.has_idle_groups ? Index(how.groups) : min(launch.tasks, how.groups)) * how.instances;
    const auto turns = static_cast<double>(ceil_divide(pattern.tasks.bounds().max, how.groups));
    how.checks_rounds =
        may_be_cut_short((turns > 1 ? turns + 1 : 1) * (most_rounds(pattern) + 1), gpu_.limits);
  }

  void add_device_launch(const Leg& leg, std::span<const size_t> steps) {
    const Step& first = schedule_.steps[steps[0]];
    const kernel::Kernel& pattern = *instances_[steps[0]].pattern;
    Launch launch = first.launch;
    launch.condition = leg.condition;
    // A part with no symbol still trusts what the halted part before it should have written.
    const auto is_part = [&](size_t step) { return schedule_.steps[step].part > 0; };
    const bool relies_on_sizes = !pattern.symbols.empty() || std::ranges::any_of(steps, is_part);
    kernel::DeviceLaunch how{.instances = std::ssize(steps),
                             .table_symbols = std::ssize(schedule_.symbols),
                             .sets_halt = guards_sizes(first),
                             .obeys_halt = leg.may_be_halted && relies_on_sizes,
                             .closes_with_barriers = gpu_.api == Api::opencl,
                             .starts_early = gpu_.limits.capability == hopper,
                             .offset_unit = gpu_alignment};
    divide_work(leg, steps, launch, how);
    Rows rows;
    add_instances(steps, launch, how, rows);
    if (first.launch.condition != leg.condition)
      add_note(launch, format("if {} > 0, tested on the device", first.launch.condition));

    launch.arguments = outline.places[steps[0]].arguments;
    const bool has_table = how.obeys_halt || !pattern.symbols.empty() || !launch.failures.empty();
    const int64_t wanted = std::ssize(launch.arguments) + (has_table ? 1 : 0) + (rows.count() > 0 ? 1 : 0);
    if (steps.size() > 1 || wanted > gpu_.limits.buffers) pool_arguments(steps, launch, how, rows);
    how.columns = rows.count();

    kernel::DeviceKernel built = for_device(pattern, how);
    if (built.table) {
      if (program.table.bytes == 0)
        program.table = layout_.place_table(how.table_symbols + kernel::words_after_symbols);
      launch.arguments.emplace_back(program.table).written = built.table == kernel::Memory::output;
    }
    if (built.has_rows) launch.arguments.push_back(layout_.place_rows(rows.contents()));
    if (std::ssize(launch.arguments) > gpu_.limits.buffers) {
      refuse(Fault::device,
             "'{}' needs {} buffers at once, and a kernel of {} takes at most {}. Use another device",
             join(first.launch.nodes, "', '"), launch.arguments.size(), gpu_, gpu_.limits.buffers);
    }
    const auto [found, is_new] = kernel_numbers_.try_emplace(to_string(built.kernel), device_kernels.size());
    if (is_new) device_kernels.push_back(std::make_shared<const kernel::Kernel>(std::move(built.kernel)));
    launch.kernel = found->second;
    for (const size_t step : steps) outline.places[step].launch = outline.launches.size();
    add(std::move(launch), device_kernels[found->second]);
  }

  // The launch computes, binds and can fail as all its steps do.
  void add_instances(std::span<const size_t> steps, Launch& launch, kernel::DeviceLaunch& how, Rows& rows) {
    launch.nodes.clear();
    launch.binds.clear();
    launch.failures.clear();
    std::vector<int64_t> earlier_failures;
    for (const size_t position : steps) {
      const Step& step = schedule_.steps[position];
      earlier_failures.push_back(failures_ + std::ssize(launch.failures));
      std::ranges::copy(step.launch.nodes, std::back_inserter(launch.nodes));
      std::ranges::copy(step.launch.binds, std::back_inserter(launch.binds));
      std::ranges::copy(step.launch.failures, std::back_inserter(launch.failures));
      if (position != steps[0] && launch.workload)
        *launch.workload += step.launch.workload.value_or(Workload{});
      if (how.checks_rounds) launch.failures.push_back(cut_short(step, gpu_.limits));
    }
    if (steps.size() > 1) add_note(launch, format("{} merged", steps.size()));

    const Instance& first = instances_[steps[0]];
    const std::vector<size_t>& users = users_.at(first.pattern);
    if (!launch.failures.empty()) how.earlier_failures = rows.add(earlier_failures, users.size() == 1);
    for (size_t symbol = 0; symbol < first.slots.size(); ++symbol) {
      std::vector<int64_t> slots;
      for (const size_t step : steps) slots.push_back(instances_[step].slots[symbol]);
      const auto is_same = [&](size_t step) { return instances_[step].slots[symbol] == slots[0]; };
      how.slots.push_back(rows.add(slots, std::ranges::all_of(users, is_same)));
    }
  }

  void pool_arguments(std::span<const size_t> steps, Launch& launch, kernel::DeviceLaunch& how, Rows& rows) {
    const std::vector<Argument> own = std::exchange(launch.arguments, {});
    std::map<std::tuple<uint32_t, DType, kernel::Memory>, size_t> pools;
    how.pooled.resize(own.size());
    for (const kernel::BufferDeclaration& buffer : instances_[steps[0]].pattern->buffers) {
      if (!buffer.is_argument()) continue;
      const auto argument = static_cast<size_t>(buffer.place);
      const auto [pool, is_new] =
          pools.try_emplace({own[argument].index, buffer.dtype, buffer.memory}, pools.size());
      if (is_new) {
        launch.arguments.push_back(own[argument]);
        how.pools.push_back({buffer.memory, buffer.dtype, 0, true});
      }
      how.pools[pool->second].is_constant &= buffer.is_constant;
      how.pooled[argument].pool = pool->second;
      Argument& range = launch.arguments[pool->second];
      for (const size_t step : steps) {
        const Argument& place = outline.places[step].arguments[argument];
        const int64_t end = std::max(range.offset + range.bytes, place.offset + place.bytes);
        range.offset = std::min(range.offset, place.offset);
        how.pools[pool->second].bytes = range.bytes = end - range.offset;
      }
    }
    for (size_t argument = 0; argument < own.size(); ++argument) {
      const int64_t start = launch.arguments[how.pooled[argument].pool].offset;
      std::vector<int64_t> offsets;
      for (const size_t step : steps)
        offsets.push_back((outline.places[step].arguments[argument].offset - start) / gpu_alignment);
      how.pooled[argument].offset =
          rows.add(offsets, std::ranges::count(offsets, offsets[0]) == how.instances);
    }
    if (steps.size() == 1) add_note(launch, format("{} arguments pooled", own.size()));
  }

  const Schedule& schedule_;
  const Gpu& gpu_;
  Layout layout_;
  std::unordered_map<std::string, kernel::Kernel> patterns_;
  std::vector<Instance> instances_;  // by step
  std::map<const kernel::Kernel*, std::vector<size_t>> users_;
  std::unordered_map<std::string, uint32_t> kernel_numbers_;
  std::map<Action, int> errands_;
  int64_t failures_ = 0;
};

}  // namespace

void add_program(artifact::Artifact& artifact, const Target& target, const Schedule& schedule) {
  const Gpu& gpu = *target.gpu;
  Segments segments(artifact.segments);
  Planner planned(schedule, gpu, segments);
  const auto jobs = print_kernels(planned.device_kernels, gpu, planned.program.kernels, schedule.memo);
  artifact::Program program{
      .target = target.name, .isa = target.isa, .launches = std::move(planned.outline.launches)};
  complete_program(program, planned.host_kernels, host_of(target), segments, schedule.memo, jobs);
  planned.program.needs = needs_of(planned.program, planned.device_kernels, gpu);
  program.gpu = std::move(planned.program);
  artifact.programs.push_back(std::move(program));
}

}  // namespace strop::compile::gpu

namespace strop::compile {

Outline outline(const Target& target, const Schedule& schedule) {
  std::vector<Bytes> unused;
  Segments segments(unused);
  return gpu::Planner(schedule, *target.gpu, segments).outline;
}

}  // namespace strop::compile
