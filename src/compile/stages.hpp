#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "artifact/artifact.hpp"
#include "compile/choices.hpp"
#include "compile/schedule.hpp"

// The stages of `compile_graph`, for whoever needs to look between them.
namespace strop::compile {

/// The passes that every target shares, up to and with fusion, for the graph and its bodies.
/// Each node's `origin` is a value of `imported`, or of the body as the imported node holds it.
graph::FusedGraph optimise(const graph::Graph& imported);

/// All the passes for `target`, and so the graph that its kernels are generated from.
graph::FusedGraph optimise(const graph::Graph& imported, const Target& target, const Decisions& choices = {});
/// That in two steps, of which only the second depends on the choices.
graph::FusedGraph prepare_for_nesting(const graph::Graph& imported, const Target& target);
graph::FusedGraph nest_and_place(graph::FusedGraph prepared, const Target& target, const Decisions& choices);

/// Those that the inputs bind, and then those that launches do.
std::vector<Index> symbols_of(const graph::FusedGraph& fused);

/// Picks one of a group's candidates, which come best first by the estimate. It is called on the caller's
/// thread, for one step after another, so it may keep state.
using Choice = std::function<size_t(size_t step, const std::vector<generate::Candidate>& candidates)>;

inline size_t best_estimate(size_t /*step*/, const std::vector<generate::Candidate>& /*candidates*/) {
  return 0;
}

/// A group's choice comes first among its candidates.
Schedule schedule(const graph::FusedGraph& fused, const Target& target, const Choice& choose,
                  const Decisions& choices = {});

/// One with the graph's symbols and ports, and no program yet.
artifact::Artifact empty_artifact(const graph::FusedGraph& fused);

/// Plans memory, makes machine code and packs weights. It adds one program, with its segments, to `artifact`.
/// A CPU's program has one launch for each step.
void add_program(artifact::Artifact& artifact, const Target& target, const Schedule& schedule);

/// Where a step of a GPU's schedule went in its program.
struct StepPlace {
  size_t launch = 0;
  std::vector<artifact::Argument> arguments;  ///< one for each of the step's own, however they are bound
};

/// A GPU's program before it has any code, with the kernel of each launch: null for copies and waits.
struct Outline {
  std::vector<artifact::Launch> launches;
  std::vector<std::shared_ptr<const kernel::Kernel>> kernels;
  std::vector<StepPlace> places;
};

Outline outline(const Target& target, const Schedule& schedule);

/// The pipeline from `optimise(imported)` on, for tests that choose each kernel's configuration.
artifact::Artifact compile_fused(const graph::FusedGraph& fused, const std::vector<Target>& targets,
                                 const Choice& choose);

}  // namespace strop::compile
