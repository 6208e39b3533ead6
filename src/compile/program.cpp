// From generated kernels to a program: where each argument lies, the machine code, and the packed weights.
#include <algorithm>
#include <map>
#include <unordered_map>

#include "base/arithmetic.hpp"
#include "base/overloaded.hpp"
#include "base/parallel.hpp"
#include "compile/memory_plan.hpp"
#include "compile/stages.hpp"
#include "emit/cpu_code.hpp"

namespace strop::compile {
namespace {

using artifact::Argument;
using artifact::Space;
using graph::ValueId;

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

// Where every stored value but a constant lies.
struct Places {
  std::map<ValueId, Argument> of;
  int64_t arena_bytes = 0;
};

Places place_values(const graph::FusedGraph& fused, const std::vector<Step>& steps) {
  const graph::Graph& graph = fused.graph;
  Places places;
  for (const auto& [space, ports] :
       {std::pair{Space::input, &graph.inputs}, {Space::output, &graph.outputs}}) {
    for (uint32_t index = 0; const graph::NamedValue& port : *ports) {
      places.of[port.value] = {space, index++, 0, largest_byte_count(graph[port.value].type)};
    }
  }

  std::map<ValueId, size_t> temporaries;
  std::vector<Lifetime> lifetimes;
  for (size_t step = 0; step < steps.size(); ++step) {
    for (const auto& argument : steps[step].generated.arguments) {
      const auto* value = std::get_if<ValueId>(&argument);
      if (value == nullptr || places.of.contains(*value) || graph[*value].as<graph::Constant>() != nullptr)
        continue;
      const auto [known, is_new] = temporaries.try_emplace(*value, lifetimes.size());
      if (is_new) lifetimes.push_back({largest_byte_count(graph[*value].type), step});
      lifetimes[known->second].last = step;
    }
  }

  const MemoryPlan plan = plan_memory(lifetimes);
  for (const auto& [value, which] : temporaries) {
    places.of[value] = {Space::arena, 0, plan.offsets[which], lifetimes[which].bytes};
  }
  places.arena_bytes = plan.bytes;
  return places;
}

std::vector<Argument> bind_arguments(const graph::FusedGraph& fused, ValueId result, const Step& step,
                                     Places& places, Segments& segments) {
  const Overloaded bind{
      [&](ValueId value) {
        if (!places.of.contains(value)) {
          const Bytes& source = std::get<graph::Constant>(fused.graph[value].operation).tensor.bytes;
          places.of[value] = segments.add(std::ssize(source), [source](const Bytes& segment) {
            std::ranges::copy(source.span(), segment.writable());
          });
        }
        Argument argument = places.of[value];
        argument.written = value == result;
        return argument;
      },
      [&](const generate::PackedConstants& constants) {
        return segments.add(checked_multiply(constants.elements, sizeof(float)), [&constants](
                                                                                     const Bytes& segment) {
          constants.packer({reinterpret_cast<float*>(segment.writable()), segment.size() / sizeof(float)});
        });
      }};
  std::vector<Argument> arguments;
  arguments.reserve(step.generated.arguments.size());
  for (const auto& argument : step.generated.arguments) arguments.push_back(std::visit(bind, argument));
  return arguments;
}

}  // namespace

void add_program(artifact::Artifact& artifact, const graph::FusedGraph& fused, const Target& target,
                 const std::vector<Step>& steps) {
  Places places = place_values(fused, steps);
  Segments segments(artifact.segments);
  artifact::Program program{.target = target.name, .isa = target.isa, .arena_bytes = places.arena_bytes};

  // Networks repeat their layers, and kernels that print alike are compiled once.
  std::unordered_map<std::string, uint32_t> known;
  std::vector<const kernel::Kernel*> kernels;
  for (size_t position = 0; position < steps.size(); ++position) {
    const Step& step = steps[position];
    const auto [found, is_new] = known.try_emplace(to_string(step.generated.kernel), kernels.size());
    if (is_new) kernels.push_back(&step.generated.kernel);
    artifact::Launch& launch = program.launches.emplace_back(step.launch);
    launch.kernel = found->second;
    launch.arguments = bind_arguments(fused, fused.groups[position].result(), step, places, segments);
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
