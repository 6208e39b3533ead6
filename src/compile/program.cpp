// From a schedule to a CPU's program: where each argument lies, the machine code, and the packed weights.
#include <utility>

#include "base/overloaded.hpp"
#include "compile/gpu/planning.hpp"
#include "compile/host_code.hpp"
#include "compile/lifetimes.hpp"
#include "compile/segments.hpp"
#include "compile/stages.hpp"

namespace strop::compile {

using artifact::Argument;
using artifact::Space;

void add_program(artifact::Artifact& artifact, const Target& target, const Schedule& schedule) {
  if (target.gpu) {
    gpu::add_program(artifact, target, schedule);
    return;
  }
  Segments segments(artifact.segments);
  const MemoryPlan memory = plan_over_residuals(schedule);
  const Overloaded place{[&](const StorageUse& use) -> Argument {
                           const Storage& storage = schedule.storages[use.storage];
                           if (storage.space == Space::segment) return segments.add(storage.constant);
                           const size_t whole = schedule.whole_of(use.storage);
                           return {schedule.storages[whole].space, schedule.storages[whole].index,
                                   memory.offsets[whole] + storage.offset, storage.bytes, use.written};
                         },
                         [&](const generate::PackedConstants& constants) { return segments.add(constants); }};

  artifact::Program program{.target = target.name, .isa = target.isa, .arena_bytes = memory.bytes};
  HostKernels kernels;
  for (const Step& step : schedule.steps) {
    artifact::Launch& launch = program.launches.emplace_back(step.launch);
    launch.kernel = kernels.number_of(*step.kernel);
    for (const auto& argument : step.arguments) launch.arguments.push_back(std::visit(place, argument));
  }
  complete_program(program, kernels, target, segments, schedule.memo);
  artifact.programs.push_back(std::move(program));
}

}  // namespace strop::compile
