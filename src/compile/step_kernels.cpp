#include "compile/step_kernels.hpp"

#include <algorithm>
#include <utility>

#include "compile/gpu/planning.hpp"
#include "kernel/for_device.hpp"
#include "kernel/properties.hpp"

namespace strop::compile {
namespace {

// Transformed filters are up to four times as large as the model's. Together they may add a share of all its
// weights and a fixed amount, which only networks with hundreds of megabytes of filters use up.
double most_weight_growth(const graph::Graph& graph) {
  constexpr double share = 0.3;
  constexpr double fixed_bytes = 300e6;
  double weights = 0;
  double filters = 1;
  for (const graph::Node& node : graph.nodes) {
    if (node.is<graph::Constant>()) weights += static_cast<double>(largest_byte_count(node.type));
    const auto* convolution = node.as<graph::Convolution>();
    if (convolution != nullptr && convolution->window[0].size > 1) {
      filters += static_cast<double>(largest_byte_count(graph[node.inputs[1]].type));
    }
  }
  return 1 + (share * weights + fixed_bytes) / filters;
}

}  // namespace

StepKernels::StepKernels(const graph::FusedGraph& fused, const Target& target, const Decisions& choices)
    : target_(target),
      choices_(choices),
      symbols_(symbols_of(fused)),
      most_weight_growth_(most_weight_growth(fused.graph)) {}

void StepKernels::drop_wasteful(std::vector<generate::Candidate>& candidates) const {
  std::erase_if(candidates,
                [&](const generate::Candidate& each) { return each.weight_growth > most_weight_growth_; });
}

std::vector<generate::Candidate> StepKernels::candidates_of(const Step& step) const {
  std::vector<generate::Candidate> candidates = generate::candidates(*step.region, *step.group, target_);
  drop_wasteful(candidates);
  const auto put_first = [&](const std::string& choice) {
    const auto chosen = std::ranges::find(candidates, choice, [](const generate::Candidate& each) {
      return candidate_name(each.generator, each.configuration);
    });
    if (chosen == candidates.end()) return false;
    std::rotate(candidates.begin(), chosen, chosen + 1);
    return true;
  };
  choices_.offer([&] { return workload_of(*step.region, *step.group); }, put_first);
  return candidates;
}

// A GPU's plan has one launch for each step on the host.
Part StepKernels::build_for_host(const Step& step, std::string_view reason) {
  const std::vector<generate::Candidate> all =
      generate::candidates(*step.region, *step.group, host_of(target_));
  const auto is_plain = [](const generate::Candidate& each) {
    return each.launches == 1 && each.weight_growth <= 1;
  };
  const auto best = std::ranges::find_if(all, is_plain);
  ensure(best != all.end(), "a step has no kernel for the host");
  Part part = std::move(build_launches(step, *best).front());
  gpu::give_to_host(part.step, reason);
  return part;
}

std::vector<Part> StepKernels::build(const Step& step, const std::vector<generate::Candidate>& candidates,
                                     size_t chosen) {
  if (!target_.gpu) return build_launches(step, candidates.at(chosen));
  const graph::Node& anchor = step.region->graph[step.group->anchor];
  if (anchor.is<graph::Suppress>() && candidates.front().generator == "generic")
    return {build_for_host(step, "non-max suppression")};

  std::vector<Part> parts = build_launches(step, candidates.at(chosen));
  const GpuLimits& limits = target_.gpu->limits;
  const auto has_f64 = [](const Part& part) { return uses_type(*part.step.kernel, DType::f64); };
  if (!limits.has_f64 && std::ranges::any_of(parts, has_f64))
    return {build_for_host(step, "the device lacks f64")};

  // The next best may keep within a device's limit on loops, where the best cannot.
  constexpr size_t most_tries = 12;
  const auto may_be_cut = [&](const Part& part) {
    return gpu::may_be_cut_short(most_rounds(*part.step.kernel), limits);
  };
  for (size_t next = 1; chosen == 0 && next < std::min(most_tries, candidates.size()) &&
                        std::ranges::any_of(parts, may_be_cut);
       ++next) {
    if (std::vector<Part> other = build_launches(step, candidates[next]);
        std::ranges::none_of(other, may_be_cut))
      parts = std::move(other);
  }
  if (gpu::guards_sizes(parts[0].step))
    parts[0].on_host = std::make_shared<Part>(build_for_host(step, "sizes"));
  return parts;
}

std::vector<Part> StepKernels::build_launches(const Step& whole, const generate::Candidate& candidate,
                                              generate::LaterWeights later) {
  std::vector<Part> parts;
  for (int part = 0; part < candidate.launches; ++part) {
    generate::Generated generated =
        generate::build_kernel(*whole.region, *whole.group, target_, candidate, symbols_, part, later);
    Step step = whole;
    step.part = part;
    step.parts = candidate.launches;
    if (const graph::Group* inner = whole.group->inner.get();
        inner != nullptr && whole.region->stored[inner->result()]) {
      // Each of the two launches completes one of the groups.
      step.part = 0;
      step.parts = 1;
      if (part == 0) {
        step.group = inner;
        step.launch.name =
            format("{}_in_{}", name_of(whole.region->graph[inner->anchor].operation), step.launch.name);
        step.launch.nodes = sources_of(*whole.region, *inner);
      }
    }
    if (step.part + 1 < step.parts) step.launch.name += format("_part_{}", part + 1);
    step.launch.generator = candidate.generator;
    step.launch.configuration = candidate.configuration;
    step.candidate = candidate_name(candidate.generator, candidate.configuration);
    step.launch.workload = std::move(generated.workload);
    set_kernel(step, std::move(generated.kernel));
    parts.push_back({std::move(step), std::move(generated.arguments), nullptr});
  }
  return parts;
}

void StepKernels::set_kernel(Step& step, kernel::Kernel kernel) {
  step.launch.action = kernel.group_size > 0 ? artifact::Action::device : artifact::Action::host;
  step.launch.tasks = kernel.tasks;
  step.launch.failures = kernel.failures;
  step.launch.binds = kernel.bound_symbols;
  std::string text = to_string(kernel);
  const std::scoped_lock lock(kernels_mutex_);
  std::shared_ptr<const kernel::Kernel>& shared = kernels_[std::move(text)];
  if (!shared) shared = std::make_shared<const kernel::Kernel>(std::move(kernel));
  step.kernel = shared;
}

}  // namespace strop::compile
