#include "runtime/drivers/cpu/driver.hpp"

#include <algorithm>
#include <chrono>

#include "base/arithmetic.hpp"
#include "base/process.hpp"
#include "base/processors.hpp"
#include "runtime/clock.hpp"
#include "runtime/drivers/cpu/crew.hpp"
#include "runtime/drivers/cpu/thread_pool.hpp"
#include "target/host.hpp"

namespace strop::runtime::cpu {
namespace {

using artifact::Space;

// Whole pages, because a processor prefetches within a page and would take a neighbour's lines.
size_t scratch_stride_of(const artifact::Program& program) {
  constexpr size_t farthest_prefetch = 16384;
  const auto page = static_cast<int64_t>(std::min(page_bytes(), farthest_prefetch));
  int64_t bytes = 0;
  for (const artifact::Kernel& kernel : program.kernels) bytes = std::max(bytes, kernel.scratch_bytes);
  return static_cast<size_t>(round_up(bytes, page));
}

// A run of a static model touches all of it, so then a shortage is better found now.
Bytes working_memory(const artifact::Artifact& artifact, size_t bytes) {
  return artifact.symbols.empty() ? Bytes::allocate(bytes) : Bytes::reserve(bytes);
}

class SingleStep final : public Itinerary {
 public:
  explicit SingleStep(const Step* step) : step_(step) {}
  const Step* after(const Step* finished) override { return finished == nullptr ? step_ : nullptr; }

 private:
  const Step* step_;
};

}  // namespace

const artifact::Program& choose_program(const artifact::Artifact& artifact) {
  const Target host = host_core();
  const auto merit = [&](const artifact::Program& program) {
    return std::tuple(program.isa, program.target == host.name, program.target == to_string(program.isa));
  };
  const artifact::Program* best = nullptr;
  std::vector<std::string> targets;
  for (const artifact::Program& program : artifact.programs) {
    if (!program.gpu && host_runs(program.isa) && (best == nullptr || merit(program) > merit(*best)))
      best = &program;
    if (std::ranges::count(targets, program.target) == 0) targets.push_back(program.target);
  }
  if (best != nullptr) return *best;
  const auto for_gpu = std::ranges::find_if(
      artifact.programs, [](const artifact::Program& each) { return each.gpu.has_value(); });
  refuse(Fault::device,
         "it has code for {}, which this processor ({}) cannot run. Compile it again with --target {}{}",
         targets.empty() ? "no target" : join(targets, " and "), host_name(), host.name,
         for_gpu != artifact.programs.end() ? format(", or run it with --device {}", for_gpu->gpu->api) : "");
}

int choose_threads(int requested) {
  if (requested < 0 || requested > most_threads) {
    refuse(Fault::input, "threads must be from 1 to {}, or 0 for the default, but it is {}", most_threads,
           requested);
  }
  return requested == 0 ? std::min(processor_count(), most_threads) : requested;
}

artifact::KernelFunction entry_of(const artifact::Kernel& kernel, const Bytes& code) {
  return reinterpret_cast<artifact::KernelFunction>(code.writable() + kernel.entry);
}

Scratch::Scratch(const artifact::Artifact& artifact, const artifact::Program& program, int threads)
    : stride(scratch_stride_of(program)),
      memory(working_memory(artifact, stride * static_cast<size_t>(threads))) {}

double run_step(const Step& step, std::span<int64_t> table, const Scratch& scratch, int threads) {
  SingleStep single(&step);
  const auto start = std::chrono::steady_clock::now();
  run_job({&single, step.tasks, table.data(), scratch.memory.writable(), scratch.stride}, threads);
  return seconds_since(start);
}

Execution::Execution(const artifact::Artifact& artifact, const artifact::Program& program, const Bytes& code,
                     int threads)
    : artifact_(artifact),
      program_(program),
      threads_(threads),
      arena_(working_memory(artifact, static_cast<size_t>(program.arena_bytes))),
      scratch_(artifact, program, threads),
      steps_(program.launches.size()),
      course_(artifact, program, steps_) {
  for (const artifact::Launch& launch : program.launches) {
    for (const artifact::Argument& argument : launch.arguments) {
      if (argument.space == Space::input || argument.space == Space::output) {
        port_uses_.push_back({buffers_.size(), argument.space, argument.index});
      }
      buffers_.push_back(fixed_address(argument));
    }
  }
  void* const* buffers = buffers_.data();
  for (size_t i = 0; const artifact::Launch& launch : program.launches) {
    steps_[i++] = {entry_of(program.kernels[launch.kernel], code), buffers};
    buffers += launch.arguments.size();
  }
  prepare_threads(threads);
}

void* Execution::fixed_address(const artifact::Argument& argument) const {
  switch (argument.space) {
    case Space::arena: return arena_.writable() + argument.offset;
    case Space::segment: return artifact_.segments[argument.index].writable();
    case Space::block:
    case Space::input:
    case Space::output: break;
  }
  return nullptr;
}

void Execution::start(std::span<const int64_t> symbols, std::span<void* const> inputs,
                      std::span<void* const> outputs) {
  course_.start(symbols);
  for (const PortUse& use : port_uses_)
    buffers_[use.buffer] = (use.space == Space::input ? inputs : outputs)[use.index];
}

void Execution::run(Timekeeper* timekeeper) {
  Job job{&course_, course_.most_tasks(), course_.table().data(), scratch_.memory.writable(),
          scratch_.stride};
  if (timekeeper != nullptr) timekeeper->attach(job, steps_.data());
  if (timekeeper == nullptr) course_.pause_for(Interruptible::current());
  for (run_job(job, threads_); course_.is_paused(); run_job(job, threads_)) check_interruption();
  course_.check();
}

void Execution::run_observed(const Observer& observer) {
  for (const Step* step = course_.after(nullptr); step != nullptr;) {
    const double seconds = run_step(*step, course_.table(), scratch_, 1);
    const auto launch = static_cast<size_t>(step - steps_.data());
    const std::span arguments(step->buffers, program_.launches[launch].arguments.size());
    step = course_.after(step);
    course_.check();
    observer({launch, seconds, arguments, course_.symbols()});
    check_interruption();
  }
}

}  // namespace strop::runtime::cpu
