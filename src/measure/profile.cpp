// A GPU reads its clock between launches, which costs time and keeps them from overlapping. The first is
// measured on the smallest kernels and taken off. What remains is set against runs that read the clock only
// around all the launches: a shortfall is the gaps, and an excess is the overlap.
#include "measure/profile.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "measure/diagnosis.hpp"
#include "measure/statistics.hpp"
#include "measure/timed_runs.hpp"
#include "remote/agent.hpp"
#include "runtime/shapes.hpp"

namespace strop::measure {
namespace {

using artifact::Action;
using runtime::Trace;

class Profiler {
 public:
  Profiler(const Subject& subject, const ProfileOptions& options)
      : subject_(subject),
        options_(options),
        model_(*subject.opened->model),
        launches_(model_.program().launches),
        is_on_gpu_(model_.program().gpu.has_value()),
        profile_{.setting = setting_of(subject), .model = subject.opened->model} {}

  Profile run() && {
    timed_ = time_runs(subject_, options_.seconds, options_.poll);
    profile_.conditions = timed_.conditions;
    profile_.latency_ms = timed_.samples.summary();
    profile_.runs = timed_.samples.count();
    profile_.contexts = timed_.contexts;
    profile_.setting.network_ms = network_ms(subject_);
    if (is_on_gpu_) time_on_cpu();
    Ceilings ceilings = ceilings_of(device_request());
    make_rows(ceilings);
    // Something else must have held the probes back.
    const auto is_above = [](const KernelProfile& kernel) {
      return kernel.roof && kernel.roof->fraction > 1.05;
    };
    for (int tries = 0; tries < 2 && std::ranges::any_of(profile_.kernels, is_above); ++tries)
      make_rows(ceilings = measured(device_request(), ceilings));
    profile_.ceilings = std::move(ceilings);
    profile_.findings = diagnose(profile_);
    return std::move(profile_);
  }

 private:
  void time_on_cpu() {
    if (!options_.for_cpu) return;
    const runtime::Device cpu = cpu_beside(model_.place());
    std::shared_ptr<const runtime::Model> model;
    try {
      model = std::make_shared<const runtime::Model>(options_.for_cpu(cpu.id), cpu, model_.threads(),
                                                     model_.name());
    } catch (const Error&) {
      return;
    }
    runtime::Context context(model);
    const auto rig = remote::make_rig(model, context, subject_.inputs);
    profile_.cpu_latency_ms = median_of(rig->time({.warm_up = 0.03, .seconds = 0.1}).ms);
  }

  [[nodiscard]] CeilingRequest cpu_request(runtime::Device device) const {
    const timing::MachineState& state = profile_.conditions.state;
    const int in_quota = static_cast<int>(std::ceil(state.quota.value_or(state.processors)));
    return {std::move(device), std::min({model_.threads(), state.processors, in_quota})};
  }

  [[nodiscard]] CeilingRequest device_request() const {
    if (!is_on_gpu_) {
      CeilingRequest request = cpu_request(profile_.setting.device);
      request.has_integers = profile_.setting.multiplies_integers;
      return request;
    }
    const auto uses_matrices = [](const artifact::Launch& launch) {
      return launch.workload && launch.workload->uses_matrix_units;
    };
    const bool has_matrices = std::ranges::any_of(launches_, uses_matrices);
    return {profile_.setting.device, 1, has_matrices ? model_.program().gpu->precision : Precision::f32,
            has_matrices, profile_.setting.multiplies_integers};
  }

  [[nodiscard]] Ceilings ceilings_of(const CeilingRequest& request) const {
    const std::optional<Ceilings> known = options_.use_cache ? recall_ceilings(request) : std::nullopt;
    const bool can_do_better =
        known && known->met_other_load && !is_crowded(profile_.conditions, request.threads);
    return known && !can_do_better ? *known : measured(request, known);
  }

  [[nodiscard]] Ceilings measured(const CeilingRequest& request,
                                  const std::optional<Ceilings>& earlier) const {
    Ceilings ceilings = measure_ceilings(request, options_.poll);
    if (earlier) ceilings = best_of(ceilings, *earlier, request);
    ceilings.met_other_load = is_crowded(profile_.conditions, request.threads);
    if (options_.use_cache) remember_ceilings(request, ceilings);
    return ceilings;
  }

  [[nodiscard]] int64_t value_of(const Index& index) const {
    return runtime::value_of(index, model_.artifact(), timed_.traces[0].symbols);
  }

  [[nodiscard]] std::vector<TensorType> actual(std::vector<TensorType> types) const {
    for (TensorType& type : types) {
      for (Index& extent : type.shape) extent = value_of(extent);
    }
    return types;
  }

  [[nodiscard]] Counts counts_of(const Workload& workload) const {
    const auto count = [&](const Amount& amount) {
      return amount.value([&](const Index& index) { return value_of(index); });
    };
    return {count(workload.flops),      workload.uses_matrix_units,    count(workload.weight_bytes),
            count(workload.read_bytes), count(workload.written_bytes), workload.multiplies_integers};
  }

  [[nodiscard]] double ms_of(size_t launch) const {
    return 1e3 * mean_of(timed_.traces, [&](const Trace& trace) { return trace.launches[launch].seconds; });
  }

  // Layers may share their weights.
  [[nodiscard]] double weights_of_run() const {
    double read = 0;
    for (size_t number = 0; const artifact::Launch& launch : launches_) {
      if (timed_.traces[0].launches[number++].runs > 0 && launch.workload)
        read += counts_of(*launch.workload).weight_bytes;
    }
    return std::min(read, sum_of(model_.artifact().segments,
                                 [](const Bytes& each) { return static_cast<double>(each.size()); }));
  }

  [[nodiscard]] Roof roof_of(const KernelProfile& kernel, const Workload& workload, double all_weights,
                             const Ceilings& ceilings) const {
    Counts counts = counts_of(workload);
    // A CPU's products fetch the next layer's first weights into L2, and a loop finds its own where it left
    // them.
    const double fetched = is_on_gpu_ ? 0 : static_cast<double>(profile_.setting.device.target.l2_bytes) / 4;
    Floor floor = floor_of(counts,
                           {kernel.runs > 1 ? counts.weight_bytes : all_weights, fetched,
                            static_cast<double>(workload.early_weight_bytes)},
                           ceilings);
    for (double* each :
         {&counts.flops, &counts.weight_bytes, &counts.read_bytes, &counts.written_bytes, &floor.seconds})
      *each *= static_cast<double>(kernel.runs);
    return {counts, floor};
  }

  // Less what reading the clock added, though no launch costs nothing.
  [[nodiscard]] double device_ms_of(size_t launch, const Ceilings& ceilings) const {
    const double runs_in_ms = 1e3 * static_cast<double>(timed_.traces[0].launches[launch].runs);
    const double timed = ms_of(launch);
    return std::max(timed - ceilings.clock_seconds * runs_in_ms,
                    std::min(timed, ceilings.launch_seconds * runs_in_ms));
  }

  void make_rows(const Ceilings& ceilings) {
    profile_.kernels.clear();
    const double all_weights = weights_of_run();
    for (size_t number = 0; number < launches_.size(); ++number) {
      const artifact::Launch& launch = launches_[number];
      const int64_t runs = timed_.traces[0].launches[number].runs;
      if (runs == 0 || !launch.has_kernel()) continue;
      const bool is_on_host = is_on_gpu_ && launch.action == Action::host;
      KernelProfile& kernel = profile_.kernels.emplace_back(KernelProfile{
          number, launch.name, launch.generator, launch.configuration, launch.nodes, is_on_host, runs,
          launch.action == Action::device ? device_ms_of(number, ceilings) : ms_of(number)});
      if (!launch.workload) continue;
      if (is_on_host && !of_host_) of_host_ = ceilings_of(cpu_request(cpu_beside(model_.place())));
      kernel.operands = actual(launch.workload->operands);
      kernel.results = actual(launch.workload->results);
      kernel.roof = roof_of(kernel, *launch.workload, all_weights, is_on_host ? *of_host_ : ceilings);
    }
    if (is_on_gpu_) {
      add_gpu_overheads(ceilings);
    } else {
      add_cpu_overheads();
    }
    for (KernelProfile& kernel : profile_.kernels) {
      if (!kernel.roof) continue;
      Floor& floor = kernel.roof->floor;
      const double launching =
          (kernel.is_on_host ? *of_host_ : ceilings).launch_seconds * static_cast<double>(kernel.runs);
      // Launches that overlap cost less than those of the probe.
      if (launching > floor.seconds)
        floor = {Bound::launch, std::min(launching, kernel.ms / 1e3), floor.level};
      kernel.roof->fraction = kernel.ms > 0 ? floor.seconds * 1e3 / kernel.ms : 1;
    }
  }

  void add_cpu_overheads() {
    using enum Overhead::Kind;
    profile_.overheads = {
        {before, "checking inputs and waking threads", 1e3 * mean_of(timed_.traces, &Trace::before)},
        {gaps, "gaps between kernels", 1e3 * mean_of(timed_.traces, &Trace::between)},
        {after, "returning the outputs", 1e3 * mean_of(timed_.traces, &Trace::after)}};
    profile_.spans = timed_.traces[0].spans;
    profile_.threads.assign(timed_.traces[0].threads.size(), {});
    for (size_t thread = 0; thread < profile_.threads.size(); ++thread) {
      for (const auto state : {&Trace::Thread::working, &Trace::Thread::spinning, &Trace::Thread::sleeping}) {
        profile_.threads[thread].*state = mean_of(timed_.traces, [&](const Trace& trace) {
          return thread < trace.threads.size() ? trace.threads[thread].*state : 0;
        });
      }
    }
  }

  // Those before the device's first launch and after its last are stages of their own.
  [[nodiscard]] double inner_copies_ms(const Ceilings& ceilings) const {
    double inner = 0;
    std::optional<double> since_launch;
    for (size_t number = 0; const artifact::Launch& launch : launches_) {
      if (launch.action == Action::device) inner += std::exchange(since_launch, 0).value_or(0);
      if (since_launch && (launch.action == Action::upload || launch.action == Action::download))
        *since_launch += device_ms_of(number, ceilings);
      ++number;
    }
    return inner;
  }

  // Kernels overlap where one ends and the next begins, so each launch takes an equal part, but only of the
  // time that it spends above its floor.
  void take_off_overlap(double excess) {
    const auto spare = [](const KernelProfile* kernel) {
      return 0.9 * (kernel->roof ? kernel->slack_ms() : kernel->ms) / static_cast<double>(kernel->runs);
    };
    std::vector<KernelProfile*> kernels;
    for (KernelProfile& kernel : profile_.kernels) kernels.push_back(&kernel);
    std::ranges::sort(kernels, {}, spare);
    double launches = sum_of(profile_.kernels, [](const KernelProfile& kernel) { return kernel.runs; });
    profile_.overlap_ms = 0;
    for (KernelProfile* kernel : kernels) {
      const auto runs = static_cast<double>(kernel->runs);
      const double part =
          runs * std::max(std::min((excess - profile_.overlap_ms) / launches, spare(kernel)), 0.0);
      kernel->ms -= part;
      profile_.overlap_ms += part;
      launches -= runs;
    }
  }

  void add_gpu_overheads(const Ceilings& ceilings) {
    using enum Overhead::Kind;
    using runtime::Stages;
    const auto ms = [&](auto stage) { return 1e3 * mean_of(timed_.stages, stage); };
    const double latency = profile_.latency_ms.median;
    // Each of the three stages ends with a reading of the clock, which a plain run does without.
    const double reading = std::clamp((ms(&Stages::total) - latency) / 3, 0.0, 1e3 * ceilings.clock_seconds);
    const auto plain_ms = [&](auto stage) { return std::max(ms(stage) - reading, ms(stage) / 2); };
    const double inner = inner_copies_ms(ceilings);
    const double unexplained = plain_ms(&Stages::execute) - ms(&Stages::waits) - inner - profile_.kernel_ms();
    take_off_overlap(-unexplained);
    profile_.overheads = {{upload, "upload", plain_ms(&Stages::upload)},
                          {gaps, "gaps between kernels", std::max(unexplained, 0.0)},
                          {copies, "copies between kernels", inner},
                          {waits, "waits for the host", ms(&Stages::waits)},
                          {download, "download", plain_ms(&Stages::download)},
                          {after, "submitting and awaiting", std::max(latency - ms(&Stages::total), 0.0)}};
    std::erase_if(profile_.overheads, [](const Overhead& row) {
      return (row.kind == copies || row.kind == waits) && row.ms == 0;
    });
    const double awake = timed_.awake_share * latency / 1e3;
    const double working = std::min(mean_of(timed_.stages, &Stages::outside_driver), awake);
    profile_.threads = {{working, awake - working, latency / 1e3 - awake}};
  }

  const Subject& subject_;
  const ProfileOptions& options_;
  const runtime::Model& model_;
  const std::vector<artifact::Launch>& launches_;
  bool is_on_gpu_;
  Profile profile_;
  TimedRuns timed_;
  std::optional<Ceilings> of_host_;
};

}  // namespace

double Profile::kernel_ms() const { return sum_of(kernels, &KernelProfile::ms); }

double Profile::total_ms() const { return kernel_ms() + sum_of(overheads, &Overhead::ms); }

Profile profile(const Subject& subject, const ProfileOptions& options) {
  if (options.seconds) check_seconds(*options.seconds);
  return Profiler(subject, options).run();
}

}  // namespace strop::measure
