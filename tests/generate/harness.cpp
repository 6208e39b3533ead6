#include "generate/harness.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <exception>
#include <map>
#include <numeric>
#include <set>

#include "base/arithmetic.hpp"
#include "base/hash.hpp"
#include "base/parallel.hpp"
#include "compile/stages.hpp"
#include "graph/elements.hpp"
#include "graph/interpreter.hpp"
#include "graph/passes/quantised.hpp"
#include "support/execute.hpp"
#include "support/gpus.hpp"
#include "support/guarded_run.hpp"
#include "target/host.hpp"

namespace strop::testing {
namespace {

using graph::Tensor;
using Tensors = std::vector<Tensor>;

Tensors make_inputs(Case& c, const std::function<int64_t(Interval)>& pick) {
  std::map<std::string, int64_t> sizes;
  for (const Index& symbol : c.graph.symbols) sizes[name_of(symbol)] = pick(symbol.bounds());
  Tensors inputs;
  for (const graph::NamedValue& input : c.graph.inputs) {
    const TensorType& type = c.graph[input.value].type;
    Extents extents;
    for (const Index& extent : type.shape) {
      extents.push_back(evaluate(extent, [&](const Index::Atom& atom) { return sizes.at(atom.name); }));
    }
    std::vector<double> values = to_doubles(c.tensor(extents));
    if (c.feeds_every_code && graph::is_code(type.dtype)) {
      inputs.push_back(c.codes(type.dtype, extents, code_range(type.dtype)));
      continue;
    }
    if (!is_float(type.dtype))
      std::ranges::transform(values, values.begin(), [](double x) { return std::round(100 * x); });
    inputs.push_back(graph::from_doubles(type.dtype, extents, values));
  }
  return inputs;
}

std::vector<Tensors> make_feeds(Case& c) {
  std::vector<Tensors> feeds{make_inputs(c, [](Interval range) { return range.max; })};
  if (c.graph.symbols.empty()) return feeds;
  feeds.push_back(make_inputs(c, [](Interval range) { return range.min; }));
  feeds.push_back(make_inputs(c, [&](Interval range) { return c.random.between(range.min, range.max); }));
  return feeds;
}

// Element by element, so that one wrong corner of a large result shows.
void expect_close(const Tensor& got, const Tensor& wanted, double share) {
  ASSERT_EQ(got.extents, wanted.extents);
  const std::vector<double> x = to_doubles(got);
  const std::vector<double> y = to_doubles(wanted);
  double largest = 1;
  for (double value : y) largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
  const double tolerance = is_float(got.dtype) ? share * largest : 0;
  for (size_t i = 0; i < x.size(); ++i) {
    if (x[i] == y[i] || std::abs(x[i] - y[i]) <= tolerance || (std::isnan(x[i]) && std::isnan(y[i])))
      continue;
    FAIL() << "element " << i << " is " << x[i] << " and should be " << y[i];
  }
}

void expect_all_close(const Tensors& got, const Tensors& wanted, double tolerance) {
  for (size_t i = 0; i < wanted.size(); ++i) expect_close(got.at(i), wanted[i], tolerance);
}

void expect_right(const artifact::Artifact& artifact, const Tensors& inputs, const Tensors& wanted,
                  double tolerance) {
  const Tensors got = execute(artifact, inputs, 3);
  expect_all_close(got, wanted, tolerance);
  if (!host_runs(artifact.programs[0].isa))
    return;  // emulation is slow, and the division of work is the same
  const Tensors alone = execute(artifact, inputs, 1);
  for (size_t i = 0; i < got.size(); ++i) {
    EXPECT_TRUE(got[i].bytes.text() == alone[i].bytes.text()) << "the bits depend on the threads";
  }
}

// The positions of the generator's candidates.
std::vector<size_t> offers_of(std::string_view generator, const std::vector<generate::Candidate>& all) {
  std::vector<size_t> positions;
  for (size_t i = 0; i < all.size(); ++i) {
    if (generator == best_estimates ? i == 0 : all[i].generator == generator) positions.push_back(i);
  }
  return positions;
}

// Oclgrind interprets every work-item, so a short run gives it small cases, at one size and in one
// configuration.
bool spares_oclgrind(const Target& target) {
  return !is_long_run() && target.gpu && device_for(target.gpu->api).name.starts_with("Oclgrind");
}

bool is_large(const Case& c) {
  constexpr int64_t most_elements = 8000;
  int64_t elements = 0;
  for (const graph::Node& node : c.graph.nodes) elements += element_count(node.type.shape).bounds().max;
  return elements > most_elements;
}

bool is_cuda(const Target& target) { return target.gpu && target.gpu->api == Api::cuda; }
bool is_metal(const Target& target) { return target.gpu && target.gpu->api == Api::metal; }

// A CUDA card is quick enough for all of them, though not under a sanitizer.
bool runs_every_configuration(const Target& target) {
  return is_long_run() || (is_cuda(target) && requested_gpu() && std::getenv("STROP_TEST_SAMPLE") == nullptr);
}

// The first of each kind, and if there is only one kind, one more.
std::vector<size_t> one_of_each_kind(const std::vector<std::string>& configurations, Case& c) {
  std::set<std::string> kinds;
  std::vector<size_t> rounds;
  for (size_t round = 0; std::string kind : configurations) {
    if (c.kind_of) {
      kind = c.kind_of(kind);
    } else {
      std::erase_if(kind, [](char letter) { return letter >= '0' && letter <= '9'; });
    }
    if (kinds.insert(kind).second) rounds.push_back(round);
    ++round;
  }
  if (rounds.size() == 1 && configurations.size() > 1)
    rounds.push_back(static_cast<size_t>(c.random.between(1, std::ssize(configurations) - 1)));
  return rounds;
}

// Which of the configurations to run. Only a long run meets all of them where each costs a process under the
// emulator, or a driver's compilation.
std::vector<size_t> sample_rounds(const std::vector<std::string>& configurations, const Target& target,
                                  Case& c) {
  Random& random = c.random;
  const size_t count = configurations.size();
  std::vector<size_t> rounds(count);
  std::iota(rounds.begin(), rounds.end(), 0);
  if (runs_every_configuration(target)) return rounds;
  if (is_cuda(target) || is_metal(target)) return one_of_each_kind(configurations, c);
  if (spares_oclgrind(target)) return {static_cast<size_t>(random.between(0, std::ssize(rounds) - 1))};
  if (target.gpu || c.most_configurations < count) {
    // PoCL takes ten times as long as Mesa over a kernel.
    const size_t most = !target.gpu ? c.most_configurations : target.gpu->api == Api::opencl ? 2 : 3;
    const size_t kept = std::min(count, most);
    for (size_t i = 1; i < kept; ++i)
      std::swap(rounds[i],
                rounds[static_cast<size_t>(random.between(static_cast<int64_t>(i), std::ssize(rounds) - 1))]);
    rounds.resize(kept);
  } else if (!host_runs(target.isa)) {
    std::erase_if(rounds, [](size_t round) { return round % 5 != 0; });
  }
  return rounds;
}

// Those of the group that has the most.
std::vector<std::string> configurations_of(std::string_view generator, const graph::FusedGraph& fused,
                                           const Target& target) {
  std::vector<std::string> most;
  for (const graph::Group& group : fused.groups) {
    const std::vector<generate::Candidate> all = generate::candidates(fused, group, target);
    std::vector<std::string> own;
    for (const size_t offer : offers_of(generator, all)) own.push_back(all[offer].configuration);
    if (own.size() > most.size()) most = std::move(own);
  }
  return most;
}

// One configuration of a case, ready to run.
struct Trial {
  std::string configuration;
  artifact::Artifact artifact;
  std::shared_ptr<const runtime::Model> on_gpu;
  std::exception_ptr failure;
};

Trial prepare_trial(std::string_view generator, size_t round, const graph::FusedGraph& fused,
                    const Target& target) {
  Trial trial{format("offer {}", round)};
  try {
    trial.artifact = compile::compile_fused(fused, {target}, [&](size_t /*step*/, const auto& all) {
      const std::vector<size_t> offers = offers_of(generator, all);
      return offers.empty() ? 0 : offers[round % offers.size()];
    });
    for (const artifact::Launch& launch : trial.artifact.programs[0].launches) {
      if (!launch.configuration.empty()) trial.configuration += "; " + launch.configuration;
    }
    if (target.gpu) trial.on_gpu = load_on_gpu(trial.artifact);
  } catch (const std::exception&) {
    trial.failure = std::current_exception();
  }
  return trial;
}

void run_trial(const Trial& trial, const std::vector<Tensors>& feeds, const std::vector<Tensors>& wanted,
               double tolerance) {
  if (trial.failure) std::rethrow_exception(trial.failure);
  for (size_t feed = 0; feed < feeds.size(); ++feed) {
    if (trial.on_gpu) {
      expect_all_close(guarded_run(trial.on_gpu, feeds[feed]), wanted[feed], tolerance);
    } else {
      expect_right(trial.artifact, feeds[feed], wanted[feed], tolerance);
    }
  }
}

void check_case(std::string_view generator, Case& c, Target target) {
  // Caches that even these small problems overflow bring out the configurations that large ones get.
  if (c.random.one_in(2)) {
    target.l1_bytes = 1024;
    target.l2_bytes = 4096;
    target.l3_bytes_per_cycle = 0.25;
  }
  // Mostly a buffer for each value, so that Oclgrind sees its ends. Shared ones try the offsets and the
  // barriers.
  if (target.gpu && !c.random.one_in(4)) target.gpu->block_bytes = 0;
  if (target.gpu) target.gpu->precision = c.precision;
  if (!target.gpu && c.adjust_cpu) c.adjust_cpu(target);
  if (target.gpu && c.adjust_gpu) c.adjust_gpu(*target.gpu);
  const graph::FusedGraph fused = compile::optimise(c.graph);
  SCOPED_TRACE(to_string(fused));
  std::vector<Tensors> feeds = make_feeds(c);
  if (spares_oclgrind(target)) feeds.resize(1);
  std::vector<Tensors> wanted;
  for (const Tensors& inputs : feeds) wanted.push_back(interpret(c.graph, inputs));

  const std::vector<std::string> configurations =
      configurations_of(generator, compile::optimise(c.graph, target), target);
  ASSERT_FALSE(configurations.empty()) << generator << " offers nothing";
  const std::vector<size_t> rounds = sample_rounds(configurations, target, c);
  std::vector<Trial> trials(rounds.size());
  // Compiling is most of CUDA's time and of Metal's. Some other APIs' software devices serve only one thread.
  parallel_for(
      rounds.size(), [&](size_t i) { trials[i] = prepare_trial(generator, rounds[i], fused, target); },
      is_cuda(target) || is_metal(target) ? SIZE_MAX : 1);
  for (const Trial& trial : trials) {
    if (::testing::Test::HasFailure()) return;
    SCOPED_TRACE(trial.configuration);
    ASSERT_NO_THROW(run_trial(trial, feeds, wanted, c.tolerance));
  }
}

// A value that lies between two layers is rounded.
void feed_halves(Case& c) {
  c.precision = Precision::f16;
  c.feeds_halves = true;
  c.tolerance = 1e-3;
}

// CUDA's machines are dealt all the seeds again, and so are Metal's in each precision.
int dealing_of(std::string_view test) {
  if (test.find("/sm_") != std::string_view::npos) return 1;
  if (test.find("/metal_") == std::string_view::npos) return 0;
  return test.ends_with("_f16") ? 3 : 2;
}

uint64_t number_from(std::string_view name) { return hash_of(std::as_bytes(std::span(name))).low % 1000; }

// Each machine has seeds of its own, so that together they cover more.
uint64_t first_seed(const Machine& machine) {
  if (machine.target.gpu) return 1'000'000 * number_from(machine.target.gpu->family);
  return 1'000'000 * (machine.name.size() + static_cast<uint64_t>(machine.target.isa) * 100);
}

}  // namespace

bool is_long_run() { return std::getenv("STROP_TEST_SEEDS") != nullptr; }

void OnEveryMachine::SetUp() {
  const Target& wanted = GetParam().target;
  if (const auto reason = wanted.gpu ? why_no_gpu(wanted.gpu->api) : why_not_executable(wanted.isa))
    GTEST_SKIP() << *reason;
  if (is_cuda(wanted) && is_lost(Api::cuda)) GTEST_SKIP() << "an earlier test's kernel has ended the context";
}

Target OnEveryMachine::target() {
  Target usable = GetParam().target;
  if (usable.gpu) usable.gpu = cut_to_device(*usable.gpu);
  return usable;
}

void OnEveryMachine::check(std::string_view generator, int seeds, const std::function<void(Case&)>& make) {
  if (is_long_run()) {
    seeds *= std::stoi(std::getenv("STROP_TEST_SEEDS"));
  } else if (GetParam().target.gpu) {
    seeds = share_of(seeds);
  }
  // A few more, to take the place of those that are too large.
  const uint64_t first = first_seed(GetParam());
  const uint64_t end = first + static_cast<uint64_t>(seeds) + 20;
  for (uint64_t seed = first; seed < end && seeds > 0 && !HasFailure(); ++seed) {
    SCOPED_TRACE(format("seed {}", seed));
    Case c(seed);
    if (GetParam().target.gpu && GetParam().target.gpu->precision == Precision::f16) feed_halves(c);
    make(c);
    if (spares_oclgrind(GetParam().target) && is_large(c)) continue;
    ASSERT_NO_THROW(check_case(generator, c, target())) << to_string(c.graph);
    --seeds;
  }
}

// Each test deals from another machine on, and its next check goes on from where the last one stopped.
int OnEveryMachine::share_of(int seeds) {
  const ::testing::UnitTest& running = *::testing::UnitTest::GetInstance();
  const std::string_view own = running.current_test_info()->name();
  const std::string_view test = own.substr(0, own.find('/') + 1);
  std::vector<std::string_view> instances;
  for (int i = 0; i < running.current_test_suite()->total_test_count(); ++i) {
    const std::string_view name = running.current_test_suite()->GetTestInfo(i)->name();
    if (name.starts_with(test) && dealing_of(name) == dealing_of(own)) instances.push_back(name);
  }
  const Target& wanted = GetParam().target;
  const bool is_a_mac = is_metal(wanted) && requested_gpu();
  if (instances.size() == 1 && !is_a_mac && !runs_every_configuration(wanted))
    return static_cast<int>(ceil_divide(seeds, 6));
  // Metal's two precisions share one run's worth, since each kernel starts a compiler on the stand-in.
  if (is_metal(wanted) && !is_a_mac) seeds = static_cast<int>(ceil_divide(seeds, 2));
  // Such a run comes on top of the one over all APIs.
  if (std::getenv("STROP_TEST_API") != nullptr) seeds = static_cast<int>(ceil_divide(seeds, 4));
  int share = 0;
  for (; seeds > 0; --seeds)
    share += instances[(number_from(test) + dealt_++) % instances.size()] == own ? 1 : 0;
  return share;
}

}  // namespace strop::testing
