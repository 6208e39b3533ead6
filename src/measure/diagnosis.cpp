#include "measure/diagnosis.hpp"

#include <algorithm>

#include "measure/table.hpp"

namespace strop::measure {
namespace {

using Findings = std::vector<Finding>;

// What the machine and the file have to do with a measurement.
struct Circumstances {
  const Setting& setting;
  const Conditions& conditions;
  double latency_ms = 0;
  int streams = 1;

  [[nodiscard]] int busy_threads() const { return streams * (setting.device.gpu ? 1 : setting.threads); }

  void check_software(Findings& findings) const {
    if (!setting.device.is_software) return;
    findings.push_back(
        {"software_device",
         format("{} ({}) is a software renderer: the CPU acts as a GPU, so these times say nothing of "
                "a real one.",
                setting.device.id, setting.device.name),
         "Use --device cpu, or install your GPU's driver and see what `strop devices` then lists.",
         latency_ms});
  }

  void check_governors(Findings& findings) const {
    for (const bool of_gpu : {false, true}) {
      const std::vector<timing::Governor>& all = conditions.state.governors;
      const auto slow = std::ranges::find_if(all, [&](const timing::Governor& each) {
        return each.is_of_gpu == of_gpu && each.setting != each.fastest;
      });
      if (slow == all.end()) continue;
      findings.push_back(
          {of_gpu ? "gpu_governor" : "cpu_governor",
           format("The {}'s governor is '{}', not '{}', so its clock may be low or slow to rise.",
                  of_gpu ? "GPU" : "CPU", slow->setting, slow->fastest),
           format("Run: echo {} | sudo tee {}", slow->fastest, slow->files)});
    }
  }

  void check_clocks(Findings& findings) const {
    for (const auto& [name, clock] :
         {std::pair{"CPU", conditions.cpu_clock}, {"GPU", conditions.gpu_clock}}) {
      if (!clock || clock->late_mhz > 0.9 * clock->early_mhz) continue;
      findings.push_back(
          {"clock_fell",
           format("The {}'s clock fell from {:.0f} to {:.0f} MHz during the runs, as it does when "
                  "the chip is too hot or short of power.",
                  name, clock->early_mhz, clock->late_mhz),
           "Check its cooling and its power supply. A long job will run at the lower speed.",
           latency_ms * (1 - clock->late_mhz / clock->early_mhz)});
    }
  }

  void check_threads(Findings& findings) const {
    const timing::MachineState& state = conditions.state;
    const bool quota_decides = state.quota && *state.quota < state.cores;
    const int useful = quota_decides ? std::max(static_cast<int>(*state.quota), 1) : state.cores;
    if (busy_threads() <= useful) return;
    const std::string limit = quota_decides ? "its cgroup's quota is " + show_count(*state.quota, "processor")
                                            : "it may use only " + show_count(state.cores, "core");
    findings.push_back({"too_many_threads",
                        format("The process was asked for {} threads{}, but {}.", busy_threads(),
                               streams > 1 ? format(" in {} streams", streams) : "", limit),
                        streams > useful
                            ? format("More than --concurrency {} only makes each run wait.", useful)
                            : format("Use --threads {}.", useful / streams)});
  }

  void check_load(Findings& findings) const {
    if (!is_crowded(conditions, busy_threads())) return;
    const double load = conditions.other_load.value_or(0);
    findings.push_back(
        {"other_load",
         format("Other work kept {:.1f} of the {} busy during the runs.", load,
                show_count(conditions.state.processors, "processor")),
         "Find it with `top` and stop it, or give each its own cores with `taskset`. In a virtual "
         "machine it may be a neighbour's.",
         latency_ms * std::min(load / conditions.state.processors, 0.5)});
  }

  void check_code(Findings& findings) const {
    const Target& best = setting.device.target;
    const Isa useful = setting.multiplies_integers ? best.isa : level_of(best.isa);
    // CUDA's instructions change with the major version.
    if (best.gpu ? setting.capability / 10 >= best.gpu->limits.capability / 10 : setting.isa >= useful)
      return;
    Finding finding{"older_code",
                    format("The code is for {}, which is older than this {}: it runs {}.", setting.target,
                           best.gpu ? "card" : "processor", best.name),
                    format("Compile it again with --target {}. One file can hold both.", best.name)};
    if (!best.gpu)
      finding.ms =
          latency_ms * (1 - 1.0 * parse_target(to_string(setting.isa)).vector_bytes / best.vector_bytes);
    findings.push_back(std::move(finding));
  }

  [[nodiscard]] Findings check() const {
    Findings findings;
    check_software(findings);
    check_governors(findings);
    check_clocks(findings);
    check_threads(findings);
    check_load(findings);
    check_code(findings);
    return findings;
  }
};

std::string advice_on(const KernelProfile& kernel) {
  if (kernel.generator == "selection")
    return "Its work depends on the data, so profile it on a real input, and let fewer candidates pass its "
           "threshold.";
  return format(
      "{}See its code with `strop inspect --show asm --kernel {}`. Express those nodes in another way, or "
      "cut them off with --output-tensor.",
      kernel.generator == "generic" ? "Strop has only its general generator for this. " : "", kernel.name);
}

void check_dominant_kernel(const Profile& profile, Findings& findings) {
  // Below this, a kernel is hardly more than its start and its end.
  constexpr double least_ms = 0.05;
  for (const KernelProfile& kernel : profile.kernels) {
    const double share = kernel.ms / profile.total_ms();
    if (!kernel.roof || share < 0.4 || kernel.roof->fraction > 0.15 || kernel.ms < least_ms) continue;
    findings.push_back(
        {"dominant_kernel",
         format(
             "The kernel {} takes {} of the run ({}), and reaches only {} of its {} ceiling. It computes {}.",
             kernel.name, show_share(share), show_ms(kernel.ms), show_share(kernel.roof->fraction),
             kernel.roof->floor.bound, kernel.nodes.empty() ? "no node" : show_nodes(kernel.nodes)),
         advice_on(kernel), kernel.slack_ms()});
  }
}

void check_overheads(const Profile& profile, Findings& findings) {
  double copies = 0;
  double launching = 0;
  for (const Overhead& row : profile.overheads) (row.is_copy() ? copies : launching) += row.ms;
  int64_t launches = 0;
  for (const KernelProfile& kernel : profile.kernels) {
    launches += kernel.runs;
    if (!kernel.is_on_host)
      launching +=
          std::min(kernel.ms, profile.ceilings.launch_seconds * 1e3 * static_cast<double>(kernel.runs));
  }
  const double total = profile.total_ms();
  const bool is_gpu = profile.setting.device.gpu.has_value();
  if (launching > total / 2) {
    findings.push_back({"launches",
                        format("Launching {} and waiting between them takes {} of the run ({}): they are too "
                               "small for this device.",
                               show_count(static_cast<double>(launches), "kernel"),
                               show_share(launching / total), show_ms(launching)),
                        format("Give each run more to do, with a larger batch{}.",
                               is_gpu                       ? ", or try --device cpu"
                               : profile.threads.size() > 1 ? ", or use --threads 1"
                                                            : ""),
                        launching});
  }
  if (copies > total / 2) {
    const bool is_cuda = is_gpu && profile.setting.device.gpu->api == Api::cuda;
    findings.push_back(
        {"copies",
         format("Copies between the host and the device take {} of the run ({}).", show_share(copies / total),
                show_ms(copies)),
         format("{}ive pictures as bytes with --input-format, and ask only for the outputs that you "
                "need with --output-tensor.",
                is_cuda ? "Keep the tensors on the card, as PyTorch's or CuPy's. Or g" : "G"),
         copies});
  }
}

void check_cpu(const Profile& profile, Findings& findings) {
  const double latency = profile.latency_ms.median;
  if (!profile.cpu_latency_ms || *profile.cpu_latency_ms > 0.8 * latency) return;
  findings.push_back({"faster_on_cpu",
                      format("This model is faster on the CPU: a run takes {} there, and {} on {}.",
                             show_ms(*profile.cpu_latency_ms), show_ms(latency), profile.setting.device.id),
                      "Use --device cpu, or --device auto to have Strop choose.",
                      latency - *profile.cpu_latency_ms});
}

void note_headroom(const Profile& profile, Findings& findings) {
  if (!std::ranges::all_of(profile.kernels,
                           [](const KernelProfile& kernel) { return kernel.roof.has_value(); })) {
    findings.push_back({"no_counts",
                        "The file does not say how much work its kernels do, so they have no ceilings.",
                        "Compile the model again, or profile its source.", std::nullopt, false});
    return;
  }
  double slack = 0;
  for (const KernelProfile& kernel : profile.kernels) slack += kernel.slack_ms();
  const double total = profile.total_ms();
  if (slack < total / 5) return;
  const KernelProfile& most = *std::ranges::max_element(profile.kernels, {}, &KernelProfile::slack_ms);
  findings.push_back(
      {"tuning",
       format("Tuning could give at most {}×, or {} of {}, if every kernel reached its ceiling. Expect "
              "a small part of that.",
              show_number(total / (total - slack)), show_ms(slack), show_ms(total)),
       format("Run `strop tune`. The kernel with the most to gain is {}: {}.", most.name,
              show_ms(most.slack_ms())),
       slack, false});
}

Findings in_order(Findings findings) {
  std::ranges::stable_sort(findings, std::greater{},
                           [](const Finding& finding) { return std::pair(finding.is_warning, finding.ms); });
  return findings;
}

}  // namespace

bool is_crowded(const Conditions& conditions, int threads) {
  constexpr double noticeable = 0.4;
  const double load = conditions.other_load.value_or(0);
  const int processors = conditions.state.processors;
  // Short of taking the threads' own processors, it has to be enough to strain the caches and the memory.
  return load >= noticeable && (load + threads >= processors + noticeable || load >= processors / 3.0);
}

std::vector<Finding> diagnose(const BenchResult& result) {
  Findings findings =
      Circumstances{result.setting, result.conditions, result.latency_ms.median, result.concurrency}.check();
  if (result.fps && result.late_runs * 10 > result.runs) {
    findings.push_back({"late_frames",
                        format("{} of {} runs ended after the next frame was due, {} later.",
                               result.late_runs, result.runs, show_ms(1e3 / *result.fps)),
                        "Lower --fps, or see where the time goes with `strop profile`.",
                        std::max(result.latency_ms.p90 - 1e3 / *result.fps, 0.0)});
  }
  return in_order(std::move(findings));
}

std::vector<Finding> diagnose(const Profile& profile) {
  Findings findings = Circumstances{profile.setting, profile.conditions, profile.latency_ms.median}.check();
  check_dominant_kernel(profile, findings);
  check_overheads(profile, findings);
  check_cpu(profile, findings);
  note_headroom(profile, findings);
  return in_order(std::move(findings));
}

}  // namespace strop::measure
