// What NVIDIA's own compiler makes of the printed CUDA, for each generation of cards. Nothing is executed.
#include "emit/nvrtc.hpp"

#include <gmock/gmock.h>

#include <array>
#include <cstdlib>
#include <functional>
#include <map>
#include <memory>
#include <regex>
#include <set>
#include <string>
#include <vector>

#include "base/overloaded.hpp"
#include "base/parallel.hpp"
#include "compile/stages.hpp"
#include "emit/gpu_code.hpp"
#include "graph/builder.hpp"
#include "graph/decomposition.hpp"
#include "graph/elements.hpp"
#include "kernel/for_device.hpp"
#include "kernel/instructions.hpp"
#include "kernel/properties.hpp"
#include "kernel/walk.hpp"
#include "support/random.hpp"

namespace strop::testing {
namespace {

using graph::Reduction;
using graph::Scalar;
using graph::ValueId;

// Small models whose layers together meet every generator.
class Layers {
 public:
  static std::vector<graph::Graph> all() {
    std::vector<graph::Graph> graphs;
    const auto add = [&](const std::function<void(Layers&)>& make) {
      Layers layers;
      make(layers);
      graphs.push_back(std::move(layers.graph_));
    };
    add([](Layers& layers) { layers.residual_block(1, 7, 128); });
    add([](Layers& layers) { layers.residual_block(32, 28, 64); });
    add([](Layers& layers) { layers.inverted_block(); });
    add([](Layers& layers) { layers.encoder(128); });
    add([](Layers& layers) { layers.encoder(Index::symbol("tokens", {1, 300})); });
    add([](Layers& layers) { layers.selections(); });
    return graphs;
  }

 private:
  ValueId input(const Shape& shape, DType dtype = DType::f32) {
    return b_.input(format("x{}", graph_.inputs.size()), {dtype, shape});
  }
  void output(ValueId value) { b_.output(format("y{}", graph_.outputs.size()), value); }
  ValueId weights(const Extents& extents) { return b_.constant(random_.tensor(extents)); }

  ValueId activate(ValueId x, ValueId addend) {
    return b_.map({x, addend}, [](const std::vector<Scalar>& v) { return clamp(v[0] + v[1], 0, 6); });
  }

  ValueId convolve(ValueId x, int64_t filters, int64_t taps, int64_t groups = 1) {
    const Shape shape = b_.shape(x);
    const ValueId w = weights({filters, shape[1].value() / groups, taps, taps});
    const graph::Window window(2, {.size = taps, .padding = taps / 2});
    return activate(b_.convolution(x, w, window, groups, {shape[2], shape[3]}), weights({filters, 1, 1}));
  }

  void residual_block(int64_t batch, int64_t side, int64_t channels) {
    const ValueId x = convolve(input({batch, 3, side, side}), channels, 3);
    const ValueId y = activate(convolve(convolve(x, channels, 3), channels, 1), x);
    const graph::Window window(2, {.size = 2, .stride = 2});
    output(
        b_.reduce(b_.window_reduce(y, Reduction::max, window, {side / 2, side / 2}), Reduction::sum, {2, 3}));
  }

  void inverted_block() {
    const ValueId x = convolve(input({1, 3, 28, 28}), 32, 3);
    output(convolve(convolve(convolve(convolve(x, 192, 1), 192, 3, 192), 32, 1), 16, 1));
  }

  void encoder(const Index& tokens) {
    constexpr int64_t heads = 2;
    constexpr int64_t width = 64 * heads;
    const auto project = [&](ValueId x) { return b_.matmul(x, weights({width, width})); };
    const auto normalise = [&](ValueId x) { return decompose(b_, graph::Normalize{{1}, 1e-5}, {x}); };
    const ValueId x = normalise(b_.take(weights({50, width}), input({tokens}, DType::i64), 0));
    const auto by_head = [&](const graph::AxisOrder& order) {
      return b_.transpose(b_.reshape(project(x), {tokens, heads, width / heads}), order);
    };
    const ValueId mixed = decompose(b_, graph::Attention{graph::operand(0, DType::f32) * 0.125},
                                    {by_head({1, 0, 2}), by_head({1, 2, 0}), by_head({1, 0, 2})});
    const ValueId joined = b_.reshape(b_.transpose(mixed, {1, 0, 2}), {tokens, width});
    output(decompose(b_, graph::Softmax{1}, {project(normalise(activate(project(joined), x)))}));
  }

  void selections() {
    const ValueId x = input({5000});
    const auto same = [](const Coordinates& at) { return at; };
    output(b_.scatter(x, input({9000}), {0}, {input({9000}, DType::i64)}, same, Reduction::sum));
    output(b_.scan(input({2, 20000}, DType::i8), Reduction::sum, 1));
    output(b_.sort(input({2, 3000}, DType::f64), true, 100));
    output(b_.compact(input({5000}, DType::boolean)));
    const ValueId half = b_.scalar(0.5, DType::f32);
    output(b_.suppress(input({1, 200, 4}), input({1, 3, 200}), half, half, 20));
  }

  Random random_{1};
  graph::Graph graph_;
  graph::Builder b_{graph_};
};

struct Sample {
  std::string generator;
  std::string description;
  Precision precision = Precision::f32;
  std::shared_ptr<const kernel::Kernel> kernel;
};

// Configurations that differ only in their numbers above 1 are of one kind.
std::string kind_of(const generate::Candidate& candidate) {
  static const std::regex larger("[0-9]{2,}|[2-9]");
  return candidate.generator + std::regex_replace(candidate.configuration, larger, "n");
}

// Kernels that have the same are not compiled twice, unless the run is a long one.
std::set<std::string> features_of(const Sample& sample) {
  if (std::getenv("STROP_TEST_SEEDS") != nullptr) return {to_string(*sample.kernel)};
  std::set<std::string> features{sample.generator};
  for_each_form(sample.kernel->body,
                Overloaded{[&](const kernel::Issue& s) { features.emplace(name_of(s.instruction)); },
                           [&](const kernel::Barrier& /*barrier*/) { features.emplace("barrier"); },
                           [&](const kernel::Atomic& /*atomic*/) { features.emplace("atomic"); },
                           [](const auto& /*other*/) {}});
  if (uses_type(*sample.kernel, DType::f16)) features.emplace("f16");
  if (sample.precision == Precision::tf32 && features.contains("multiply_tiles")) features.emplace("tf32");
  return features;
}

// Schedules the graph until each of its steps has had each kind of configuration.
void sample_kernels(const graph::Graph& graph, const Target& target,
                    std::map<std::set<std::string>, Sample>& samples) {
  const graph::FusedGraph fused = compile::optimise(graph, target);
  std::set<std::string> seen;
  for (size_t before = SIZE_MAX; seen.size() != before;) {
    before = seen.size();
    const auto choose = [&](size_t /*step*/, const std::vector<generate::Candidate>& all) -> size_t {
      for (size_t position = 0; position < all.size(); ++position)
        if (seen.insert(kind_of(all[position])).second) return position;
      return 0;
    };
    const compile::Outline outline = compile::outline(target, compile::schedule(fused, target, choose));
    for (size_t position = 0; const artifact::Launch& launch : outline.launches) {
      const Sample sample{
          launch.generator,
          format("{} in {}: {}", launch.generator, target.gpu->precision, launch.configuration),
          target.gpu->precision, outline.kernels[position++]};
      if (launch.action == artifact::Action::device) samples.try_emplace(features_of(sample), sample);
    }
  }
}

struct Mnemonic {
  const char* text;
  int since;
};

// Each must occur in some kernel of the cards that have it, and in none of the others'.
constexpr std::array mnemonics{
    Mnemonic{"ld.global.nc.v4", turing},
    Mnemonic{"st.global.v4", turing},
    Mnemonic{"ld.shared.v4", turing},
    Mnemonic{"ldmatrix", turing},
    Mnemonic{"mma.sync", turing},
    Mnemonic{"m16n8k16.row.col.f32.f16", ampere},
    Mnemonic{"m16n8k8.row.col.f32.tf32", ampere},
    Mnemonic{"cp.async.cg", ampere},
    Mnemonic{"cvt.rn.f16x2.f32", ampere},
    Mnemonic{"max.NaN.f32", ampere},
    Mnemonic{"wgmma.mma_async", hopper},
    Mnemonic{"cp.async.bulk", hopper},
    Mnemonic{"barrier.cluster", hopper},
    Mnemonic{"griddepcontrol", hopper},
};

class Nvrtc : public ::testing::TestWithParam<int> {
 protected:
  void SetUp() override {
    try {
      emit::nvrtc_identity();
    } catch (const Error& error) {
      GTEST_SKIP() << error.what();
    }
  }

  static Target target(Precision precision = Precision::f32) {
    Target found = parse_target(format("cuda:sm_{}", GetParam()));
    found.gpu->precision = precision;
    return found;
  }

  static std::string ptx_of(const kernel::Kernel& kernel) {
    const Gpu gpu = *target().gpu;
    emit::CudaCode code = emit::compile_with_nvrtc(emit::gpu_source(kernel, gpu), gpu);
    EXPECT_TRUE(code.cubin.text().starts_with("\177ELF"));
    return std::move(code.ptx);
  }
};
INSTANTIATE_TEST_SUITE_P(Sm, Nvrtc, ::testing::Values(turing, ampere, hopper),
                         ::testing::PrintToStringParamName());

void expect_sound(const Sample& sample, const std::string& ptx, int capability) {
  SCOPED_TRACE(sample.description);
  const auto has = [&](const char* text) { return ptx.find(text) != std::string::npos; };
  EXPECT_TRUE(has(capability == hopper ? ".target sm_90a" : format(".target sm_{}", capability).c_str()));
  EXPECT_EQ(has("griddepcontrol.wait"), capability == hopper);
  EXPECT_EQ(has(".reqnctapercluster"), sample.kernel->cluster_size > 1);
  // Without `.rn`, ptxas may fuse a product and a sum.
  for (const char* banned :
       {"mul.f32", "add.f32", "div.approx", "div.full", "sqrt.approx", "atom.global.add.f", ".local"})
    EXPECT_FALSE(has(banned)) << banned;
  if (sample.precision == Precision::f32) {
    EXPECT_FALSE(has("mma") || has(".f16") || has(".tf32"));
  } else if (sample.generator.starts_with("tensor")) {
    EXPECT_TRUE(has("mma"));
  }
}

TEST_P(Nvrtc, CompilesEveryGeneratorWithTheInstructionsOfItsCard) {
  std::map<std::set<std::string>, Sample> by_features;
  for (const graph::Graph& graph : Layers::all()) {
    for (const Precision precision : {Precision::f32, Precision::f16, Precision::tf32})
      if (precision != Precision::tf32 || GetParam() >= ampere)
        sample_kernels(graph, target(precision), by_features);
  }
  std::vector<Sample> samples;
  std::set<std::string> generators;
  for (const auto& [features, sample] : by_features) {
    samples.push_back(sample);
    generators.insert(sample.generator);
  }
  EXPECT_THAT(generators,
              ::testing::IsSupersetOf({"attention", "contraction", "depthwise", "generic", "normalization",
                                       "pooling", "row_reduction", "scan", "scatter", "selection",
                                       "tensor cores", "tensor_attention", "nested window"}));

  std::vector<std::string> texts(samples.size());
  parallel_for(samples.size(), [&](size_t i) { texts[i] = ptx_of(*samples[i].kernel); });
  for (size_t i = 0; i < samples.size(); ++i) expect_sound(samples[i], texts[i], GetParam());
  const std::string all = join(texts, "");
  for (const auto& [text, since] : mnemonics)
    EXPECT_EQ(all.find(text) != std::string::npos, GetParam() >= since) << text;
  RecordProperty("kernels", static_cast<int>(samples.size()));
}

// ptxas would store 0 here.
TEST_P(Nvrtc, KeepsAComplementUnderABranchOnItsOperand) {
  const std::string source = R"(extern "C" __global__ void run(int* y) {
  int x = y[0], same = x;
  asm("" : "+r"(same));
  if (same == 0) y[1] = ~x & 0x5a5b5c5d;
})";
  const emit::CudaCode code = emit::compile_with_nvrtc(source, *target().gpu);
  // The mask would be folded away with the complement.
  EXPECT_THAT(std::string(code.cubin.text()), ::testing::HasSubstr("\x5d\x5c\x5b\x5a"));
  EXPECT_THAT(code.ptx, ::testing::ContainsRegex("sub.s32[^;]*, -1, %r"));
  EXPECT_THAT(code.ptx, ::testing::Not(::testing::HasSubstr("not.b32")));
}

TEST_P(Nvrtc, MovesTheWidestAlignedPiecesAndReadsOnlyConstantsEarly) {
  kernel::Builder b({});
  const Index item = b.items(32);
  const kernel::Buffer weights = b.constant(DType::f32, 1024);
  const kernel::Buffer halves = b.argument(kernel::Memory::input, DType::f16, 1024);
  const kernel::Buffer bytes = b.argument(kernel::Memory::input, DType::u8, 1024);
  const kernel::Buffer results = b.argument(kernel::Memory::output, DType::f16, 1024);
  const kernel::Buffer copies = b.argument(kernel::Memory::output, DType::u8, 1024);
  const kernel::Value scale = b.load(weights, item * 8 + 256, 8);
  b.prefetch(b.constant(DType::f32, 1024), item * 64, kernel::CacheLevel::l2);
  const kernel::Value x = b.cast_quickly(b.load(halves, item * 8 + 256, 8), DType::f32);
  b.store(results, item * 8 + 16, b.cast_quickly(b.multiply(x, scale), DType::f16));
  b.store(copies, item * 8 + 1, b.load(bytes, item * 8, 7));
  kernel::Kernel kernel = std::move(b).finish();
  if (GetParam() == hopper) await_earlier_kernels(kernel);

  const std::string ptx = ptx_of(kernel);
  std::vector<std::string> accesses;
  const std::regex access(
      R"((griddepcontrol\.wait|prefetch\.global\.L2|(?:ld|st)\.global[.\w]*?)(?:\.[bfu](\d+))?[;\s](?:.*\+(\d+)\])?)");
  for (auto found = std::sregex_iterator(ptx.begin(), ptx.end(), access); found != std::sregex_iterator();
       ++found)
    accesses.push_back(format("{} {} +{}", found->str(1), found->str(2), found->str(3)));
  std::vector<std::string> wanted{
      "ld.global.nc.v4 32 +1024", "ld.global.nc.v4 32 +1040", "prefetch.global.L2  +", "ld.global.v4 32 +512",
      "st.global.v4 32 +32",      "ld.global 32 +",           "ld.global 16 +4",       "ld.global 8 +6",
      "st.global 8 +1",           "st.global 16 +2",          "st.global 32 +4"};
  if (GetParam() == hopper) wanted.insert(wanted.begin() + 3, "griddepcontrol.wait  +");
  EXPECT_EQ(accesses, wanted) << ptx;
}

}  // namespace
}  // namespace strop::testing
