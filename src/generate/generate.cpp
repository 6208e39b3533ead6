#include "generate/generate.hpp"

#include <algorithm>
#include <cstring>

#include "generate/counting.hpp"
#include "generate/cpu/generators.hpp"
#include "generate/fused_access.hpp"
#include "generate/fused_operands.hpp"
#include "generate/gpu/generators.hpp"

namespace strop::generate {
namespace {

// A transformer's queries, keys and values are three such.
int count_alike(const graph::FusedGraph& fused, const graph::Node& anchor) {
  if (anchor.as<graph::MatMul>() == nullptr && anchor.as<graph::Convolution>() == nullptr) return 1;
  return static_cast<int>(std::ranges::count_if(fused.groups, [&](const graph::Group& other) {
    const graph::Node& node = fused.graph[other.anchor];
    return node.operation.index() == anchor.operation.index() && node.inputs[0] == anchor.inputs[0] &&
           node.type == anchor.type && fused.graph[node.inputs[1]].type == fused.graph[anchor.inputs[1]].type;
  }));
}

Problem problem_of(const graph::FusedGraph& fused, const graph::Group& group, const Target& target) {
  const graph::Node& anchor = fused.graph[group.anchor];
  return {anchor.operation,
          anchor.type,
          fused.orders[group.anchor],
          describe_operands(fused, group),
          target,
          std::max(count_alike(fused, anchor), 1),
          fused.stored_type(group.result()).dtype,
          group.inner ? std::make_shared<const Problem>(problem_of(fused, *group.inner, target)) : nullptr};
}

// A model with this many, such as a detector with a count for each class, repeats its kernels for each.
constexpr size_t symbols_worth_sharing = 8;

void share_between_symbols(Generated& generated) {
  const std::vector<int32_t> slots = kernel::generalise(generated.kernel);
  if (slots.empty()) return;
  generated.arguments.emplace_back(PackedConstants{std::ssize(slots), [slots](std::span<float> packed) {
                                                     std::memcpy(packed.data(), slots.data(),
                                                                 slots.size() * sizeof(int32_t));
                                                   }});
}

using Generator = std::vector<Candidate> (*)(const Problem&);

struct Generators {
  std::vector<Generator> sole;  // each takes every case of its operations
  std::vector<Generator> competing;
  Generator last_resort;
  std::vector<Generator> nesting;  // only these take a group that has an inner one
};

Generators cpu_generators() {
  return {{cpu::normalization, cpu::attention, cpu::sizes, cpu::scatter_and_scan, cpu::selection},
          {cpu::contraction, cpu::winograd, cpu::direct_convolution, cpu::dilated_convolution,
           cpu::clipped_convolution, cpu::thin_product, cpu::depthwise_and_pooling, cpu::row_reduction},
          cpu::generic,
          {cpu::nested_lines, cpu::contraction}};
}

Generators gpu_generators() {
  return {{gpu::normalization, gpu::attention, gpu::scatter_and_scan, gpu::selection, gpu::sizes},
          {gpu::contraction, gpu::depthwise_and_pooling, gpu::row_reduction},
          gpu::generic,
          {gpu::nested_window, gpu::nested_patch, gpu::nested_rows}};
}

bool has_empty_tensor(const Problem& problem) {
  const auto is_empty = [](const Operand& operand) { return largest_byte_count(operand.type) == 0; };
  return largest_byte_count(problem.type) == 0 || std::ranges::any_of(problem.operands, is_empty) ||
         (problem.inner && has_empty_tensor(*problem.inner));
}

std::vector<Candidate> ranked(const std::vector<Generator>& generators, const Problem& problem) {
  if (has_empty_tensor(problem)) return {};
  std::vector<Candidate> all;
  for (const Generator generator : generators) std::ranges::move(generator(problem), std::back_inserter(all));
  std::ranges::stable_sort(all, {}, &Candidate::cycles);
  return all;
}

}  // namespace

kernel::Repertoire repertoire_of(const Target& target) {
  using enum kernel::Primitive;
  if (target.gpu)
    return target.gpu->limits.has_dot_products ? kernel::Repertoire{.dots = {dot_bytes}}
                                               : kernel::Repertoire{};
  switch (target.isa) {
    case Isa::x86_64:
    case Isa::aarch64: return {.dots = {dot_shorts}};
    case Isa::aarch64_dotprod: return {.dots = {dot_shorts, dot_bytes}};
    case Isa::x86_64_v3: return {8, false, {dot_shorts, dot_small_bytes}};
    case Isa::x86_64_v4: return {32, true, {dot_shorts, dot_small_bytes}};
    case Isa::x86_64_v4_vnni: return {32, true, {dot_shorts, dot_mixed_bytes}};
  }
  bug("unknown instruction set");
}

const Gpu& Problem::gpu() const {
  if (!target.gpu) bug("a GPU generator is given a CPU");
  return *target.gpu;
}

std::vector<Candidate> candidates(const graph::FusedGraph& fused, const graph::Group& group,
                                  const Target& target) {
  const Problem problem = problem_of(fused, group, target);
  const Generators generators = target.gpu ? gpu_generators() : cpu_generators();
  if (problem.inner) return ranked(generators.nesting, problem);
  for (const Generator generator : generators.sole) {
    if (std::vector<Candidate> own = generator(problem); !own.empty()) return own;
  }
  std::vector<Candidate> all = ranked(generators.competing, problem);
  std::ranges::move(generators.last_resort(problem), std::back_inserter(all));
  return all;
}

Generated build_kernel(const graph::FusedGraph& fused, const graph::Group& group, const Target& target,
                       const Candidate& candidate, const std::vector<Index>& symbols, int launch,
                       LaterWeights later) {
  Builder b(symbols, repertoire_of(target));
  FusedAccess access(b, fused, group, target);
  Callbacks io = access.callbacks();
  io.launch = launch;
  io.later_weights = later;
  // A GPU passes over a plain load without waiting for it, except as NVIDIA's OpenGL compiles it.
  const bool can_skip = target.gpu && target.gpu->api != Api::opengl && target.gpu->api != Api::opengl_es;
  const bool is_cuda = target.gpu && target.gpu->api == Api::cuda;
  for (Source& operand : io.operands)
    operand.skips_padding = is_cuda ? operand.stored.has_value() : can_skip && operand.view;
  candidate.build(b, problem_of(fused, group, target), io);
  Generated generated{std::move(b).finish(), access.arguments()};
  generated.workload = count_workload(fused, group, candidate, launch, generated);
  if (!target.gpu && symbols.size() >= symbols_worth_sharing) share_between_symbols(generated);
  return generated;
}

}  // namespace strop::generate
