#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "compile/stages.hpp"

namespace strop::compile {

/// A step whose arguments have no storage yet.
struct Part {
  Step step;
  std::vector<generate::KernelArgument> arguments;
  std::shared_ptr<Part> on_host;
};

/// Generates the kernels of a schedule's steps. Several threads may use it at once.
class StepKernels {
 public:
  StepKernels(const graph::FusedGraph& fused, const Target& target, const Decisions& choices);

  /// For a step's group: its choice, and then the best first.
  [[nodiscard]] std::vector<generate::Candidate> candidates_of(const Step& step) const;
  /// Removes those that would make the model's weights too large.
  void drop_wasteful(std::vector<generate::Candidate>& candidates) const;
  /// The launches of one of them.
  std::vector<Part> build(const Step& step, const std::vector<generate::Candidate>& candidates,
                          size_t chosen);
  /// The same, where the target is known to run the candidate.
  std::vector<Part> build_launches(const Step& whole, const generate::Candidate& candidate,
                                   generate::LaterWeights later = {});
  /// Networks repeat their layers, and kernels that print alike are kept, and compiled, once.
  void set_kernel(Step& step, kernel::Kernel kernel);

 private:
  Part build_for_host(const Step& step, std::string_view reason);

  const Target& target_;
  const Decisions& choices_;
  std::vector<Index> symbols_;
  double most_weight_growth_;
  std::mutex kernels_mutex_;
  std::unordered_map<std::string, std::shared_ptr<const kernel::Kernel>> kernels_;
};

}  // namespace strop::compile
