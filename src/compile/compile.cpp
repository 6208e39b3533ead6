// The pipeline. Start here.
#include "compile/compile.hpp"

#include "base/parallel.hpp"
#include "compile/cache.hpp"
#include "compile/stages.hpp"
#include "graph/passes/simplify.hpp"

namespace strop::compile {
namespace {

void refuse_half_precision(const graph::Graph& graph) {
  for (const graph::Node& node : graph.nodes) {
    if (node.type.dtype != DType::f16 && node.type.dtype != DType::bf16) continue;
    refuse(Fault::unsupported, "{} is {}, which is not supported: export the model in f32",
           node.sources.empty() ? "a tensor" : format("the result of node '{}'", node.sources[0]),
           node.type.dtype);
  }
}

std::vector<artifact::Port> ports_of(const graph::Graph& graph,
                                     const std::vector<graph::NamedValue>& values) {
  std::vector<artifact::Port> ports;
  ports.reserve(values.size());
  for (const auto& [name, value] : values) ports.push_back({name, graph[value].type});
  return ports;
}

}  // namespace

graph::FusedGraph optimise(const graph::Graph& imported) {
  graph::Graph graph = remove_dead_values(imported);
  graph = merge_reindexing(graph);
  graph = fold_constants(graph);
  graph = remove_dead_values(graph);
  graph = fold_batch_norm(graph);
  graph = merge_common_values(graph);
  graph = remove_dead_values(graph);
  refuse_half_precision(graph);
  return fuse(choose_layouts(graph));
}

std::vector<Step> generate_steps(const graph::FusedGraph& fused, const Target& target, const Choice& choose) {
  std::vector<Step> steps(fused.groups.size());
  parallel_for(steps.size(), [&](size_t position) {
    const graph::Group& group = fused.groups[position];
    const std::vector<generate::Candidate> candidates = generate::candidates(fused, group, target);
    const generate::Candidate& chosen = candidates.at(choose(position, candidates));
    auto& [generated, launch] = steps[position];
    launch = {.name = format("{}_{}", name_of(fused.graph[group.anchor].operation), position),
              .generator = chosen.generator,
              .configuration = chosen.configuration,
              .nodes = sources_of(fused, group)};
    try {
      generated = generate::build_kernel(fused, group, target, chosen);
    } catch (const Error& error) {
      refuse(error.fault(), "in '{}': {}", join(launch.nodes, "', '"), error.what());
    }
    launch.tasks = generated.kernel.tasks;
  });
  return steps;
}

artifact::Artifact compile_fused(const graph::FusedGraph& fused, const std::vector<Target>& targets,
                                 const Choice& choose) {
  ensure(!targets.empty(), "a model is compiled for no target");
  const graph::Graph& graph = fused.graph;
  artifact::Artifact artifact{graph.symbols, ports_of(graph, graph.inputs), ports_of(graph, graph.outputs)};
  for (const Target& target : targets)
    add_program(artifact, fused, target, generate_steps(fused, target, choose));
  return artifact;
}

artifact::Artifact compile_graph(const graph::Graph& imported, const std::vector<Target>& targets) {
  return compile_fused(optimise(imported), targets, best_estimate);
}

Result compile(const import::Source& source, const Options& options) {
  const CacheEntry entry(source, options);
  if (auto cached = entry.read()) return {std::move(*cached), true};

  const graph::Graph imported = import::import_model(source, options.shapes);
  Result result;
  try {
    result.artifact = compile_graph(imported, options.targets);
  } catch (const Error& error) {
    refuse(error.fault(), "{}: {}", source.name, error.what());
  }
  entry.write(result.artifact);
  return result;
}

}  // namespace strop::compile
