// The pipeline. Start here. `compile`, at the end of this file, takes a model through these stages:
//
//   import_graph    a file becomes a graph of a few kinds of operation           import/
//   run_passes      the graph is simplified, laid out, and fused into groups     graph/passes/
//   before_nesting  the target decides which values are stored, and as what      graph/passes/
//   nest_and_place  groups share kernels, and values share memory                nesting.cpp
//   schedule        the groups become steps, each with a generated kernel        schedule.cpp, generate/
//   add_program     memory is planned, code is emitted, and weights are packed   program.cpp, gpu/, emit/
//
// The result is an artifact, which `runtime/` runs without any of this.
#include "compile/compile.hpp"

#include <algorithm>
#include <functional>
#include <optional>

#include "compile/cache.hpp"
#include "compile/nesting.hpp"
#include "compile/stages.hpp"
#include "graph/passes/for_processors.hpp"
#include "graph/passes/half_precision.hpp"
#include "graph/passes/halve_activations.hpp"
#include "graph/passes/isolate_f64.hpp"
#include "graph/passes/recognise.hpp"
#include "graph/passes/simplify.hpp"
#include "graph/passes/views.hpp"

namespace strop::compile {
namespace {

// Otherwise the file's weights, their folded copies and the packed ones would all be in memory at once.
void release_weights(const graph::Graph& graph) {
  for (const graph::Node& node : graph.nodes) {
    if (const auto* constant = node.as<graph::Constant>()) constant->tensor.bytes.release_pages();
  }
}

// A pass copies the whole graph, which shows in a deep one, so those that could find nothing are left out.
template <class... Operations>
bool has_any(const graph::Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const graph::Node& node) { return node.is<Operations...>(); });
}

graph::Graph merge_any_reindexing(graph::Graph graph) {
  return has_any<graph::Reindex>(graph) ? merge_reindexing(graph) : remove_dead_values(std::move(graph));
}

// A pass copies the graph, which for a deep model outgrows the caches. So those that can find nothing are
// left out.
//
// A GPU does without two of the passes: it pays more for a roll's index arithmetic, and it runs products that
// are alike as one launch anyway.
graph::FusedGraph run_passes(const graph::Graph& imported, bool is_for_processor) {
  graph::Graph graph = imported;
  for (graph::ValueId value = 0; value < graph.nodes.size(); ++value) graph.nodes[value].origin = value;
  graph = remove_dead_values(std::move(graph));
  graph = widen_half_precision(std::move(graph));
  if (is_for_processor && has_any<graph::Concat>(graph)) graph = recognise_rolls(graph);
  graph = merge_any_reindexing(std::move(graph));
  graph = fold_constants(graph);
  graph = remove_dead_values(std::move(graph));
  release_weights(imported);
  if (has_any<graph::Convolution, graph::MatMul>(graph)) graph = fold_batch_norm(graph);
  release_weights(imported);
  graph = merge_common_values(graph);
  graph = merge_rankings(std::move(graph));
  graph = merge_compactions(std::move(graph));
  graph = remove_dead_values(std::move(graph));
  graph = recognise_functions(graph);
  graph = has_any<graph::MatMul>(graph) ? recognise_attention(graph) : merge_any_reindexing(std::move(graph));
  if (is_for_processor && has_any<graph::MatMul>(graph)) graph = merge_products(graph);
  graph = read_half_weights_directly(std::move(graph));
  graph::FusedGraph fused = fuse(choose_layouts(graph));
  for (graph::ValueId value = 0; value < fused.graph.nodes.size(); ++value) {
    for (const graph::Graph* body : bodies_of(fused.graph[value].operation))
      fused.bodies[value].push_back(run_passes(*body, is_for_processor));
  }
  return fused;
}

// Whether `before_nesting` or `nest_and_place` could change anything.
bool needs_adapting(const Target& target, const graph::Graph& graph) {
  using namespace graph;
  return target.gpu || has_any<Concat, Convolution, WindowReduce, Gather, MatMul, If, Loop>(graph);
}

graph::FusedGraph before_nesting(const Target& target, graph::FusedGraph fused) {
  using namespace graph;
  if (!target.gpu) {
    if (!has_any<Concat, Convolution, WindowReduce, Gather, If, Loop>(fused.graph)) return fused;
    return fuse_for_views(std::move(fused));
  }
  const Gpu& gpu = *target.gpu;
  if (!gpu.limits.has_f64) fused = isolate_f64(std::move(fused));
  if (gpu.precision == Precision::f16)
    fused = halve_activations(std::move(fused), gpu.limits.has_matrices || gpu.uses_tensor_cores());
  return fused;
}

// One program for each target, from the graph that `fused_for` gives it.
artifact::Artifact compile_each(const std::vector<Target>& targets,
                                const std::function<const graph::FusedGraph&(const Target&)>& fused_for,
                                const Choice& choose, std::span<const Choices> choices) {
  ensure(!targets.empty(), "a model is compiled for no target");
  artifact::Artifact artifact = empty_artifact(fused_for(targets.front()));
  for (const Target& target : targets) {
    const Decisions own(choices.empty() ? Choices{} : choices[artifact.programs.size()]);
    const graph::FusedGraph& fused = fused_for(target);
    std::optional<graph::FusedGraph> copy;
    const graph::FusedGraph& adapted =
        needs_adapting(target, fused.graph)
            ? copy.emplace(nest_and_place(before_nesting(target, fused), target, own))
            : fused;
    ensure(symbols_of(adapted) == artifact.symbols, "the targets of a model differ in their symbols");
    add_program(artifact, target, schedule(adapted, target, choose, own));
    artifact.programs.back().choices = own.used();
  }
  return artifact;
}

}  // namespace

graph::FusedGraph optimise(const graph::Graph& imported) { return run_passes(imported, false); }

graph::FusedGraph optimise(const graph::Graph& imported, const Target& target, const Decisions& choices) {
  return nest_and_place(prepare_for_nesting(imported, target), target, choices);
}

graph::FusedGraph prepare_for_nesting(const graph::Graph& imported, const Target& target) {
  return before_nesting(target, run_passes(imported, !target.gpu));
}

graph::FusedGraph nest_and_place(graph::FusedGraph prepared, const Target& target, const Decisions& choices) {
  if (!needs_adapting(target, prepared.graph)) return prepared;
  graph::FusedGraph nested = nest_groups(std::move(prepared), target, choices);
  if (target.gpu) return nested;
  return place_values(std::move(nested), target.vector_bytes / static_cast<int>(sizeof(float)));
}

artifact::Artifact compile_fused(const graph::FusedGraph& fused, const std::vector<Target>& targets,
                                 const Choice& choose) {
  return compile_each(targets, [&](const Target&) -> const graph::FusedGraph& { return fused; }, choose, {});
}

// Each target gets the program that it would get alone, which is what verifying and inspecting rebuild.
artifact::Artifact compile_graph(const graph::Graph& imported, const std::vector<Target>& targets,
                                 std::span<const Choices> choices) {
  std::optional<graph::FusedGraph> for_processors;
  std::optional<graph::FusedGraph> for_gpus;
  const auto fused_for = [&](const Target& target) -> const graph::FusedGraph& {
    std::optional<graph::FusedGraph>& fused = target.gpu ? for_gpus : for_processors;
    if (!fused) fused = run_passes(imported, !target.gpu);
    return *fused;
  };
  return compile_each(targets, fused_for, best_estimate, choices);
}

Choices choices_for(const Options& options, const Target& target) {
  return options.tuned_for.empty() ? Choices{} : records::read_choices(shelf_of(options.tuned_for, target));
}

Result compile(const import::Source& source, const Options& options) {
  std::vector<Choices> choices;
  for (const Target& target : options.targets) choices.push_back(choices_for(options, target));
  const CacheEntry entry(source, options, choices);
  source.contents.release_pages();
  if (auto cached = entry.read()) return {std::move(*cached), true};

  const graph::Graph imported = import_graph(source, options);
  Result result;
  try {
    result.artifact = compile_graph(imported, options.targets, choices);
  } catch (const Error& error) {
    refuse(error.fault(), "{}: {}", source.name, error.what());
  }
  describe_ports(result.artifact, source, options);
  release_weights(imported);
  entry.write(result.artifact);
  return result;
}

}  // namespace strop::compile
