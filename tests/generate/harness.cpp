#include "generate/harness.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <map>

#include "compile/stages.hpp"
#include "graph/elements.hpp"
#include "graph/interpreter.hpp"
#include "support/execute.hpp"
#include "target/host.hpp"

namespace strop::testing {
namespace {

using graph::Scalar;
using graph::Tensor;
using graph::ValueId;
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
    std::vector<double> values = to_doubles(c.random.tensor(extents));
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
void expect_close(const Tensor& got, const Tensor& wanted) {
  ASSERT_EQ(got.extents, wanted.extents);
  const std::vector<double> x = to_doubles(got);
  const std::vector<double> y = to_doubles(wanted);
  double largest = 1;
  for (double value : y) largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
  const double tolerance = is_float(got.dtype) ? 2e-5 * largest : 0;
  for (size_t i = 0; i < x.size(); ++i) {
    if (x[i] == y[i] || std::abs(x[i] - y[i]) <= tolerance || (std::isnan(x[i]) && std::isnan(y[i])))
      continue;
    FAIL() << "element " << i << " is " << x[i] << " and should be " << y[i];
  }
}

void expect_right(const artifact::Artifact& artifact, const Tensors& inputs, const Tensors& wanted) {
  const Tensors got = execute(artifact, inputs, 3);
  for (size_t i = 0; i < wanted.size(); ++i) expect_close(got.at(i), wanted[i]);
  if (!host_runs(artifact.programs[0].isa))
    return;  // emulation is slow, and the division of work is the same
  const Tensors alone = execute(artifact, inputs, 1);
  for (size_t i = 0; i < got.size(); ++i) {
    EXPECT_TRUE(got[i].bytes.text() == alone[i].bytes.text()) << "the bits depend on the threads";
  }
}

// The positions of the generator's candidates, for each group.
std::vector<std::vector<size_t>> offers_of(std::string_view generator, const graph::FusedGraph& fused,
                                           const Target& target) {
  std::vector<std::vector<size_t>> offers;
  for (const graph::Group& group : fused.groups) {
    std::vector<size_t>& positions = offers.emplace_back();
    for (size_t position = 0;
         const generate::Candidate& candidate : generate::candidates(fused, group, target)) {
      if (generator == best_estimates ? position == 0 : candidate.generator == generator)
        positions.push_back(position);
      ++position;
    }
  }
  return offers;
}

void check_case(std::string_view generator, Case& c, Target target) {
  // Caches that even these small problems overflow bring out the configurations that large ones get.
  if (c.random.one_in(2)) {
    target.l1_bytes = 1024;
    target.l2_bytes = 4096;
    target.l3_bytes_per_cycle = 0.25;
  }
  const graph::FusedGraph fused = compile::optimise(c.graph);
  SCOPED_TRACE(to_string(fused));
  const std::vector<Tensors> feeds = make_feeds(c);
  std::vector<Tensors> wanted;
  for (const Tensors& inputs : feeds) wanted.push_back(interpret(c.graph, inputs));

  const std::vector<std::vector<size_t>> offers = offers_of(generator, fused, target);
  const size_t rounds = std::ranges::max(offers, {}, &std::vector<size_t>::size).size();
  ASSERT_GT(rounds, 0) << generator << " offers nothing";
  // Each run under the emulator is a process of its own, so it meets every configuration only in a long run.
  const bool samples = !host_runs(target.isa) && std::getenv("STROP_TEST_SEEDS") == nullptr;
  for (size_t round = 0; round < rounds && !::testing::Test::HasFailure(); round += samples ? 5 : 1) {
    const artifact::Artifact artifact =
        compile::compile_fused(fused, {target}, [&](size_t group, const auto& /*all*/) {
          return offers[group].empty() ? 0 : offers[group][round % offers[group].size()];
        });
    std::vector<std::string> chosen;
    for (const artifact::Launch& launch : artifact.programs[0].launches)
      chosen.push_back(launch.configuration);
    SCOPED_TRACE(join(chosen, "; "));
    for (size_t feed = 0; feed < feeds.size(); ++feed) expect_right(artifact, feeds[feed], wanted[feed]);
  }
}

}  // namespace

Index Case::size(const std::string& name, int64_t least, int64_t most, int64_t dynamic_one_in) {
  const int64_t number = random.between(least, most);
  return random.one_in(dynamic_one_in) ? Index::symbol(name, {least, std::max(number, least + 2)}) : number;
}

ValueId Case::input(const Shape& shape, DType dtype) {
  return b.input(format("x{}", graph.inputs.size()), {dtype, shape});
}

ValueId Case::constant(const Shape& shape) { return b.constant(random.tensor(to_extents(shape))); }

ValueId Case::image(const Shape& shape) {
  if (random.one_in(4)) return input(shape);
  Shape fed = shape;
  std::rotate(fed.begin() + 1, fed.begin() + 2, fed.end());
  graph::AxisOrder back = graph::row_major(shape.size());
  std::rotate(back.begin() + 1, back.end() - 1, back.end());
  return b.transpose(input(fed), back);
}

ValueId Case::maybe_prologue(ValueId value) {
  if (!random.one_in(3)) return value;
  return b.map({value}, [](const std::vector<Scalar>& x) { return x[0] * 0.5 + 0.25; });
}

ValueId Case::maybe_epilogue(ValueId value, size_t axis) {
  const Shape shape = b.shape(value);
  const auto add = [](const std::vector<Scalar>& x) { return x[0] + x[1]; };
  if (random.one_in(2) && shape[axis].is_constant()) {
    Shape bias(shape.size(), 1);
    bias[axis] = shape[axis];
    value = b.map({value, constant(bias)}, add);
  }
  if (random.one_in(3) && is_static(shape))
    value = b.map({value, axis == 1 && shape.size() > 2 ? image(shape) : input(shape)}, add);
  if (random.one_in(2))
    value = b.map({value}, [](const std::vector<Scalar>& x) { return clamp(x[0], -1, 6); });
  return value;
}

void Case::output_image(ValueId value) {
  b.output("y", random.one_in(4) ? value : b.transpose(value, graph::channels_last(b.shape(value).size())));
}

Case::Geometry Case::geometry(size_t rank, int64_t largest, int64_t size) {
  Geometry result;
  for (size_t i = 0; i < rank; ++i) {
    graph::WindowAxis axis{size};
    if (size == 0)
      axis = {random.among<int64_t>({1, 2, 3, 3, 5}), random.among<int64_t>({1, 1, 2, 3}),
              random.among<int64_t>({1, 1, 1, 2})};
    const int64_t span = (axis.size - 1) * axis.dilation + 1;
    const int64_t before = size == 1 ? 0 : random.between(0, span - 1);
    const int64_t after = size == 1 ? 0 : random.between(0, span - 1);
    const int64_t least = std::max<int64_t>(span - before - after, 1);
    axis.padding = before;
    result.window.push_back(axis);
    result.input.push_back(this->size(format("side{}", i), least, least + largest, 8));
    result.output.push_back((result.input.back() + before + after - span) / axis.stride + 1);
  }
  return result;
}

std::vector<Machine> machines() {
  std::vector<Machine> all{{"sse2", parse_target("x86-64")},
                           {"avx2", parse_target("x86-64-v3")},
                           {"avx512", parse_target("x86-64-v4")},
                           {"neon", parse_target("aarch64")}};
  if (!host_runs(Isa::x86_64_v4)) {
    // The kernels that AVX-512 gets, with LLVM splitting their vectors into the host's.
    Target wide = host_target();
    wide.vector_bytes = 64;
    wide.vector_registers = 32;
    wide.has_masks = true;
    all.push_back({"avx512_kernels_on_this_processor", wide});
  }
  return all;
}

void PrintTo(const Machine& machine, std::ostream* stream) { *stream << machine.name; }

void OnEveryMachine::SetUp() {
  if (const auto reason = why_not_executable(GetParam().target.isa)) GTEST_SKIP() << *reason;
}

void OnEveryMachine::check(std::string_view generator, int seeds, const std::function<void(Case&)>& make) {
  const char* factor = std::getenv("STROP_TEST_SEEDS");
  if (factor != nullptr) seeds *= std::stoi(factor);
  // Each machine has seeds of its own, so that together they cover more.
  const uint64_t first =
      1'000'000 * (GetParam().name.size() + static_cast<uint64_t>(GetParam().target.isa) * 100);
  for (uint64_t seed = first; seed < first + static_cast<uint64_t>(seeds) && !HasFailure(); ++seed) {
    SCOPED_TRACE(format("seed {}", seed));
    Case c(seed);
    make(c);
    ASSERT_NO_THROW(check_case(generator, c, GetParam().target)) << to_string(c.graph);
  }
}

}  // namespace strop::testing
