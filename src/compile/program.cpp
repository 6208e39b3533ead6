// From generated kernels to a program: where each argument lies, the machine code, and the packed weights.
#include <algorithm>
#include <map>
#include <unordered_map>

#include "base/arithmetic.hpp"
#include "base/parallel.hpp"
#include "compile/memory_plan.hpp"
#include "compile/stages.hpp"
#include "emit/cpu_code.hpp"

namespace strop::compile {
namespace {

using artifact::Argument;
using artifact::Space;

// Segments that are given their places now and their contents later, in one block in the order of execution.
class Segments {
 public:
  explicit Segments(std::vector<Bytes>& segments) : segments_(segments), first_(segments.size()) {}

  Argument add(int64_t bytes, std::function<void(const Bytes&)> fill) {
    constexpr int64_t alignment = 64;
    pending_.push_back({static_cast<size_t>(size_), static_cast<size_t>(bytes), std::move(fill)});
    size_ = checked_add(size_, round_up(bytes, alignment));
    return {Space::segment, static_cast<uint32_t>(first_ + pending_.size() - 1), 0, bytes};
  }

  void allocate() {
    const Bytes block = Bytes::allocate(static_cast<size_t>(size_));
    for (const Pending& segment : pending_) segments_.push_back(block.slice(segment.offset, segment.bytes));
  }

  [[nodiscard]] size_t count() const { return pending_.size(); }
  void fill(size_t which) const { pending_[which].fill(segments_[first_ + which]); }

 private:
  struct Pending {
    size_t offset;
    size_t bytes;
    std::function<void(const Bytes&)> fill;
  };

  std::vector<Bytes>& segments_;
  size_t first_;
  std::vector<Pending> pending_;
  int64_t size_ = 0;
};

// One for each storage; empty unless it lies in the arena and some step uses it.
std::vector<Lifetime> lifetimes_of(const Schedule& schedule) {
  std::vector<Lifetime> lifetimes(schedule.storages.size());
  for (size_t step = 0; step < schedule.steps.size(); ++step) {
    for (const auto& argument : schedule.steps[step].arguments) {
      const auto* use = std::get_if<StorageUse>(&argument);
      if (use == nullptr || schedule.storages[use->storage].space != Space::arena) continue;
      Lifetime& lifetime = lifetimes[use->storage];
      // Only what a loop carries is read before any step writes it: nothing copies an empty first value.
      if (lifetime.bytes == 0) lifetime = {schedule.storages[use->storage].bytes, use->written ? step : 0};
      lifetime.last = step;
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

// Gives constants their segments in the order in which steps ask for them.
class Binder {
 public:
  Binder(const Schedule& schedule, Segments& segments)
      : storages_(schedule.storages), segments_(segments), memory_(plan_memory(lifetimes_of(schedule))) {}

  [[nodiscard]] int64_t arena_bytes() const { return memory_.bytes; }

  Argument operator()(const StorageUse& use) {
    const Storage& storage = storages_[use.storage];
    if (storage.space != Space::segment) {
      return {storage.space, storage.index, memory_.offsets[use.storage], storage.bytes, use.written};
    }
    // Bodies have their own nodes for the weights that they share.
    const Bytes& source = storage.constant;
    const auto [found, is_new] = constants_.try_emplace({source.data(), source.size()});
    if (is_new) {
      found->second = segments_.add(std::ssize(source), [source](const Bytes& segment) {
        std::ranges::copy(source.span(), segment.writable());
      });
    }
    return found->second;
  }

  Argument operator()(const generate::PackedConstants& constants) {
    return segments_.add(
        checked_multiply(constants.elements, sizeof(float)), [&constants](const Bytes& segment) {
          constants.packer({reinterpret_cast<float*>(segment.writable()), segment.size() / sizeof(float)});
        });
  }

 private:
  const std::vector<Storage>& storages_;
  Segments& segments_;
  MemoryPlan memory_;
  std::map<std::pair<const std::byte*, size_t>, Argument> constants_;
};

}  // namespace

void add_program(artifact::Artifact& artifact, const Target& target, const Schedule& schedule) {
  Segments segments(artifact.segments);
  Binder binder(schedule, segments);
  artifact::Program program{.target = target.name, .isa = target.isa, .arena_bytes = binder.arena_bytes()};

  std::unordered_map<const kernel::Kernel*, uint32_t> known;
  std::vector<const kernel::Kernel*> kernels;
  for (const Step& step : schedule.steps) {
    const auto [found, is_new] = known.try_emplace(step.kernel.get(), kernels.size());
    if (is_new) kernels.push_back(step.kernel.get());
    artifact::Launch& launch = program.launches.emplace_back(step.launch);
    launch.kernel = found->second;
    for (const auto& argument : step.arguments) launch.arguments.push_back(std::visit(binder, argument));
  }

  segments.allocate();
  std::vector<emit::Object> objects(kernels.size());
  parallel_for(kernels.size() + segments.count(), [&](size_t job) {
    if (job < kernels.size()) {
      objects[job] = emit::compile_kernel(*kernels[job], target);
    } else {
      segments.fill(job - kernels.size());
    }
  });

  std::vector<std::byte> image;
  for (size_t which = 0; which < kernels.size(); ++which) {
    const emit::Placement placement = emit::link(objects[which], image);
    program.kernels.push_back({static_cast<int64_t>(placement.entry),
                               static_cast<int64_t>(placement.instruction_bytes),
                               kernels[which]->scratch_bytes});
  }
  program.code = Bytes::copy_of(image);
  artifact.programs.push_back(std::move(program));
}

}  // namespace strop::compile
