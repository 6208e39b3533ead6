#include "measure/ceilings.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <list>
#include <numeric>

#include "base/build_id.hpp"
#include "compile/probe.hpp"
#include "generate/generate.hpp"
#include "measure/statistics.hpp"
#include "measure/stopwatch.hpp"
#include "remote/agent.hpp"
#include "runtime/drivers/binary_cache.hpp"

namespace strop::measure {
namespace {

using generate::ProbeSettings;

Target target_of(const CeilingRequest& request) {
  Target target = request.device.target;
  if (target.gpu) target.gpu->precision = request.precision;
  return target;
}

bool is_real_gpu(const runtime::Device& device) { return device.gpu && !device.is_software; }

// A software device's memory is the CPU's, and how fast its kernels read that depends on how they are
// written.
CeilingRequest for_memory(const CeilingRequest& request) {
  if (!request.device.is_software) return request;
  return {cpu_beside(request.device), request.device.default_threads};
}

class LoadedProbe {
 public:
  LoadedProbe(const CeilingRequest& request, const generate::Probe& probe, int launches = 1)
      : work(probe.work),
        own_bytes(probe.own_bytes),
        is_on_gpu_(request.device.gpu.has_value()),
        model_(std::make_shared<const runtime::Model>(
            compile::compile_probe(probe, target_of(request), launches), request.device, request.threads,
            "a probe")),
        context_(model_) {
    // Each round of a probe is a few of the device's.
    const int64_t limit = is_on_gpu_ ? request.device.target.gpu->limits.loop_rounds : 0;
    most_rounds = limit > 0 ? static_cast<int32_t>(limit / 8) : generate::most_probe_rounds;
  }

  timing::Round time(ProbeSettings settings, const timing::Pace& pace) {
    static constexpr std::array<int64_t, 1> shape{sizeof settings / sizeof(int32_t)};
    const runtime::TensorView input{&settings, DType::i32, shape};
    return remote::make_rig(model_, context_, {&input, 1})->time(pace);
  }

  // Of each run, by the device's own clock.
  std::vector<double> seconds_of_runs(ProbeSettings settings, double seconds) {
    const timing::Round round = time(
        settings, {.seconds = seconds, .detail = is_on_gpu_ ? timing::Detail::stages : timing::Detail::none});
    std::vector<double> times;
    for (size_t run = 0; run < round.ms.size(); ++run)
      times.push_back(is_on_gpu_ ? std::max(round.stages[run].execute, 1e-9) : round.ms[run] / 1e3);
    return times;
  }

  // The most rounds a second in `runs` runs' time. It changes the rounds of `settings` until a run is long
  // enough to hide its launch, and short enough that some runs meet no interruption.
  double best_pace(ProbeSettings& settings, int32_t ProbeSettings::* kind, int runs, bool may_repeat = true) {
    const double wanted = is_on_gpu_ ? 2e-3 : 5e-4;
    const int32_t most = may_repeat ? std::max(most_rounds / settings.blocks, 1) : 1;
    int32_t& rounds = settings.*kind = std::clamp(settings.*kind, 1, most);
    for (bool is_final = false;;) {
      const double seconds = std::ranges::min(seconds_of_runs(settings, is_final ? runs * wanted : 0));
      const bool is_long_enough = seconds >= wanted / 2 || rounds == most;
      if (is_long_enough && is_final) return rounds / seconds;
      if (!is_long_enough)
        rounds = static_cast<int32_t>(std::min<double>(rounds * std::min(wanted / seconds, 32.0), most));
      is_final = is_long_enough;
    }
  }

  const double work;
  const int64_t own_bytes;
  int32_t most_rounds = 0;

 private:
  bool is_on_gpu_;
  std::shared_ptr<const runtime::Model> model_;
  runtime::Context context_;
};

class FlopsMeter {
 public:
  FlopsMeter(const CeilingRequest& request, const generate::Probe& probe)
      : probe_(request, probe), paces_(static_cast<size_t>(request.device.gpu ? 0 : request.threads)) {}

  // The best so far.
  double measure(int runs) {
    const bool has_threads = paces_.size() > 1;
    best_ = std::max(
        best_, probe_.work * probe_.best_pace(settings_, &ProbeSettings::rounds, has_threads ? 0 : runs));
    if (has_threads) best_ = std::max(best_, probe_.work * mean_of_best_paces(runs));
    return best_;
  }

  // A card's clock takes a while to settle at what its power allows, and then swings about that.
  double measure_sustained() {
    probe_.best_pace(settings_, &ProbeSettings::rounds, 1);
    probe_.time(settings_, {.seconds = 0.2});
    return probe_.work * settings_.rounds / median_of(probe_.seconds_of_runs(settings_, 0.15));
  }

 private:
  // Virtual processors are seldom all undisturbed at once, so each thread's best is taken, from the runs in
  // which they all began together.
  double mean_of_best_paces(int runs) {
    using Span = runtime::Trace::Span;
    const timing::Pace pace{.seconds = 0.1, .most_runs = runs * 3 / 4, .detail = timing::Detail::launches};
    for (const runtime::Trace& trace : probe_.time(settings_, pace).traces) {
      if (trace.spans.size() != paces_.size()) continue;
      const double last_begin = std::ranges::max(trace.spans, {}, &Span::begin).begin;
      for (const Span& span : trace.spans) {
        const double seconds = span.end - span.begin;
        if (last_begin - span.begin < seconds / 10 && span.begin - trace.before < seconds / 10)
          paces_.at(span.thread) = std::max(paces_.at(span.thread), settings_.rounds / seconds);
      }
    }
    return std::reduce(paces_.begin(), paces_.end()) / static_cast<double>(paces_.size());
  }

  LoadedProbe probe_;
  std::vector<double> paces_;  // of a CPU's threads, in rounds a second
  ProbeSettings settings_;
  double best_ = 0;
};

int64_t most_probed_bytes(const CeilingRequest& request) {
  constexpr int64_t megabyte = 1 << 20;
  const runtime::Device& device = request.device;
  int64_t bytes = device.gpu ? 1024 * megabyte : std::clamp(64 * request.threads, 128, 512) * megabyte;
  if (device.memory_bytes > 0) bytes = std::min(bytes, device.memory_bytes / 8);
  return device.gpu ? std::min(bytes, device.target.gpu->limits.buffer_bytes / 2) : bytes;
}

// `between` is called after each amount.
std::vector<Bandwidth> measure_memory(const CeilingRequest& request, const Poll& between) {
  constexpr int runs = 8;
  // A device whose pass takes longer is not asked for more.
  constexpr double longest_pass = 0.05;
  // Of a run on a CPU, which should be short enough to escape other load.
  constexpr int32_t most_in_window = 4096;
  constexpr double beyond_caches = 400e6;
  const bool is_gpu = request.device.gpu.has_value();
  LoadedProbe probe(request,
                    generate::memory_probe(target_of(request), request.threads, most_probed_bytes(request)));
  const int32_t most_blocks =
      std::min(static_cast<int32_t>(static_cast<double>(probe.own_bytes) / probe.work), probe.most_rounds);
  std::vector<Bandwidth> rates;
  ProbeSettings reading;
  ProbeSettings updating;
  for (int32_t blocks = is_gpu ? 1 : 16; blocks <= most_blocks; blocks *= 2) {
    const int32_t window = is_gpu ? blocks : std::min(blocks, most_in_window);
    // A second round would find some of it nearer: a CPU's window, or what a GPU's quicker groups left.
    const bool may_repeat = window == blocks && probe.work * blocks < beyond_caches;
    // Pages that were never written may all be one.
    probe.time({0, 1, blocks, blocks}, {});
    reading = {reading.rounds / 2, 0, window, blocks};
    updating = {0, updating.updating_rounds / 2, window, blocks};
    Bandwidth& own = rates.emplace_back(Bandwidth{probe.work * blocks});
    own.updating = 2 * probe.work * window *
                   probe.best_pace(updating, &ProbeSettings::updating_rounds, runs, may_repeat);
    own.reading = probe.work * window * probe.best_pace(reading, &ProbeSettings::rounds, runs, may_repeat);
    between();
    if (own.bytes / own.reading > longest_pass) break;
  }
  return rates;
}

// No level is slower than one beyond it, whatever a disturbed measurement says.
void settle_memory(std::vector<Bandwidth>& rates, const CeilingRequest& given) {
  const CeilingRequest request = for_memory(given);
  const Target& target = request.device.target;
  for (size_t size = rates.size(); size-- > 0;) {
    Bandwidth& own = rates[size];
    const Bandwidth& beyond = rates[std::min(size + 1, rates.size() - 1)];
    own.reading = std::max(own.reading, beyond.reading);
    own.updating = std::max({own.updating, beyond.updating, own.reading});
    const auto fits = [&](int64_t cache) {
      return own.bytes <= static_cast<double>(cache * request.threads);
    };
    if (own.reading < 1.25 * rates.back().reading) {
      own.level = "memory";
    } else if (target.gpu) {
      own.level = "cache";
    } else {
      own.level = fits(target.l1_bytes) ? "L1" : fits(target.l2_bytes) ? "L2" : "L3";
    }
  }
}

void measure_launches(const CeilingRequest& request, Ceilings& ceilings) {
  constexpr int launches = 64;
  const bool is_gpu = request.device.gpu.has_value();
  LoadedProbe probe(request, generate::launch_probe(target_of(request)), launches);
  const timing::Round round = probe.time({}, {.warm_up = is_gpu ? 0.01 : 1e-4,
                                              .seconds = 0.03,
                                              .most_runs = 32,
                                              .detail = timing::Detail::launches});
  std::vector<double> timed;
  for (const runtime::Trace& trace : round.traces) {
    std::vector<double> seconds;
    for (const runtime::Trace::Launch& launch : trace.launches) seconds.push_back(launch.seconds);
    timed.push_back(median_of(seconds));
  }
  ceilings.launch_seconds = median_of(timed);
  if (!is_gpu) return;
  std::vector<double> untimed;
  for (const runtime::Stages& stages : round.stages) untimed.push_back(stages.execute / launches);
  ceilings.clock_seconds = std::max(ceilings.launch_seconds - median_of(untimed), 0.0);
  ceilings.launch_seconds -= ceilings.clock_seconds;
}

// A cache's entry. Its key holds the build's id, so the layout is free to change.
struct StoredCeilings {
  double flops = 0;
  double matrix_flops = 0;
  double integer_flops = 0;
  double launch_seconds = 0;
  double clock_seconds = 0;
  int64_t met_other_load = 0;
  std::array<std::array<double, 3>, 32> memory{};  // each amount is twice the one before
};

std::string ceilings_key(const CeilingRequest& request) {
  const runtime::Device& device = request.device;
  return format("ceilings {} {} {} {} {} {} {} {}",
                build_id_at(reinterpret_cast<const void*>(&ceilings_key)).value_or(""), device.id,
                device.name, device.driver, fingerprint(target_of(request)), request.threads,
                request.has_matrices, request.has_integers);
}

}  // namespace

std::vector<Bandwidth> Ceilings::levels() const {
  std::vector<Bandwidth> chosen;
  for (auto first = memory.begin(); first != memory.end();) {
    const auto end =
        std::find_if(first, memory.end(), [&](const Bandwidth& each) { return each.level != first->level; });
    chosen.push_back(end == memory.end() ? memory.back() : first[(end - first - 1) / 2]);
    first = end;
  }
  return chosen;
}

// On a shared processor a slow spell lasts long, so the arithmetic is sampled all through.
Ceilings measure_ceilings(const CeilingRequest& request, const Poll& poll) {
  const Stopwatch clock;
  const Target target = target_of(request);
  Ceilings ceilings;
  FlopsMeter arithmetic(request, generate::arithmetic_probe(target, request.threads));
  if (is_real_gpu(request.device)) ceilings.flops = arithmetic.measure_sustained();
  if (request.has_matrices && target.gpu)
    ceilings.matrix_flops = FlopsMeter(request, generate::matrix_probe(*target.gpu)).measure_sustained();
  std::list<FlopsMeter> dots;
  const kernel::Repertoire repertoire = generate::repertoire_of(target);
  for (const kernel::Primitive dot : repertoire.dots) {
    if (request.has_integers)
      dots.emplace_back(request, generate::integer_probe(target, request.threads, dot));
  }
  ceilings.memory = measure_memory(for_memory(request), [&] {
    for (FlopsMeter& meter : dots)
      ceilings.integer_flops = std::max(ceilings.integer_flops.value_or(0), meter.measure(8));
    if (!is_real_gpu(request.device)) ceilings.flops = arithmetic.measure(request.device.gpu ? 2 : 16);
    if (poll) poll();
  });
  settle_memory(ceilings.memory, request);
  measure_launches(request, ceilings);
  ceilings.measuring_ms = clock.milliseconds();
  return ceilings;
}

Ceilings best_of(Ceilings ceilings, const Ceilings& others, const CeilingRequest& request) {
  ceilings.flops = std::max(ceilings.flops, others.flops);
  ceilings.matrix_flops = std::max(ceilings.matrix_flops, others.matrix_flops);
  ceilings.integer_flops = std::max(ceilings.integer_flops, others.integer_flops);
  ceilings.launch_seconds = std::min(ceilings.launch_seconds, others.launch_seconds);
  for (size_t size = 0; size < std::min(ceilings.memory.size(), others.memory.size()); ++size) {
    Bandwidth& own = ceilings.memory[size];
    own.reading = std::max(own.reading, others.memory[size].reading);
    own.updating = std::max(own.updating, others.memory[size].updating);
  }
  settle_memory(ceilings.memory, request);
  ceilings.measuring_ms += others.measuring_ms;
  return ceilings;
}

std::optional<Ceilings> recall_ceilings(const CeilingRequest& request) {
  const std::optional<Bytes> entry = runtime::read_cached(ceilings_key(request));
  StoredCeilings stored;
  if (!entry || entry->size() != sizeof stored) return std::nullopt;
  std::memcpy(&stored, entry->data(), sizeof stored);
  Ceilings ceilings{.flops = stored.flops,
                    .launch_seconds = stored.launch_seconds,
                    .clock_seconds = stored.clock_seconds,
                    .met_other_load = stored.met_other_load != 0,
                    .from_cache = true};
  if (request.has_matrices) ceilings.matrix_flops = stored.matrix_flops;
  if (stored.integer_flops > 0) ceilings.integer_flops = stored.integer_flops;
  for (const auto& [bytes, reading, updating] : stored.memory) {
    if (bytes > 0) ceilings.memory.push_back({bytes, reading, updating});
  }
  settle_memory(ceilings.memory, request);
  return ceilings;
}

void remember_ceilings(const CeilingRequest& request, const Ceilings& ceilings) {
  StoredCeilings stored{.flops = ceilings.flops,
                        .matrix_flops = ceilings.matrix_flops.value_or(0),
                        .integer_flops = ceilings.integer_flops.value_or(0),
                        .launch_seconds = ceilings.launch_seconds,
                        .clock_seconds = ceilings.clock_seconds,
                        .met_other_load = ceilings.met_other_load};
  for (size_t size = 0; const Bandwidth& rates : ceilings.memory)
    stored.memory.at(size++) = {rates.bytes, rates.reading, rates.updating};
  runtime::write_cached(ceilings_key(request), std::as_bytes(std::span(&stored, 1)));
}

}  // namespace strop::measure
