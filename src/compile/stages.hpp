#pragma once

#include <functional>
#include <string>
#include <vector>

#include "artifact/artifact.hpp"
#include "generate/generate.hpp"

// The stages of `compile_graph`, for whoever needs to look between them.
namespace strop::compile {

/// The passes, up to and with fusion. They are the same for every CPU target.
graph::FusedGraph optimise(const graph::Graph& imported);

/// Picks one of a group's candidates, which come best first by the estimate.
using Choice = std::function<size_t(size_t group, const std::vector<generate::Candidate>& candidates)>;

inline size_t best_estimate(size_t /*group*/, const std::vector<generate::Candidate>& /*candidates*/) {
  return 0;
}

/// A group's kernel, and its launch as far as it is known before memory is planned.
struct Step {
  generate::Generated generated;
  artifact::Launch launch;
};

std::vector<Step> generate_steps(const graph::FusedGraph& fused, const Target& target, const Choice& choose);

/// Plans memory, makes machine code and packs weights. It adds one program, with its segments, to `artifact`.
void add_program(artifact::Artifact& artifact, const graph::FusedGraph& fused, const Target& target,
                 const std::vector<Step>& steps);

artifact::Artifact compile_fused(const graph::FusedGraph& fused, const std::vector<Target>& targets,
                                 const Choice& choose);

}  // namespace strop::compile
