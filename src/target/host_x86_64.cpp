#ifdef __x86_64__
#include <cpuid.h>

#include <array>
#include <cstring>

#include "base/hardware.hpp"
#include "base/text.hpp"
#include "target/host.hpp"

namespace strop {
namespace {

constexpr unsigned extended = 0x80000000;

struct Leaf {
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
};

// All zero for a leaf that the processor lacks.
Leaf cpuid(unsigned number) {
  Leaf leaf;
  __get_cpuid_count(number, 0, &leaf.eax, &leaf.ebx, &leaf.ecx, &leaf.edx);
  return leaf;
}

bool has_all(unsigned word, unsigned bits) { return (word & bits) == bits; }

// Asked once: in a virtual machine each question traps to the hypervisor.
struct Processor {
  Leaf vendor = cpuid(0);
  Leaf basic = cpuid(1);
  Leaf structured = cpuid(7);
  Leaf more = cpuid(extended + 1);
};

const Processor& processor() {
  static const Processor asked;
  return asked;
}

// XCR0: the registers that the operating system saves when it switches threads.
bool system_saves(unsigned registers) {
  if (!has_all(processor().basic.ecx, bit_OSXSAVE)) return false;
  unsigned low = 0;
  unsigned high = 0;
  asm volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return has_all(low, registers);
}

// The levels are those of the x86-64 psABI. Each includes those before it.
bool runs_v2() {
  return has_all(processor().basic.ecx,
                 bit_SSE3 | bit_SSSE3 | bit_SSE4_1 | bit_SSE4_2 | bit_POPCNT | bit_CMPXCHG16B) &&
         has_all(processor().more.ecx, bit_LAHF_LM);
}

bool runs_v3() {
  constexpr unsigned xmm_and_ymm = 0x06;
  return runs_v2() && has_all(processor().basic.ecx, bit_AVX | bit_FMA | bit_F16C | bit_MOVBE | bit_XSAVE) &&
         has_all(processor().structured.ebx, bit_AVX2 | bit_BMI | bit_BMI2) &&
         has_all(processor().more.ecx, bit_LZCNT) && system_saves(xmm_and_ymm);
}

bool runs_v4() {
  constexpr unsigned masks_and_zmm = 0xe0;
  return runs_v3() && (system_saves(masks_and_zmm) || saves_avx512_on_demand()) &&
         has_all(processor().structured.ebx,
                 bit_AVX512F | bit_AVX512BW | bit_AVX512CD | bit_AVX512DQ | bit_AVX512VL);
}

bool runs_vnni() { return runs_v4() && has_all(processor().structured.ecx, bit_AVX512VNNI); }

// 1 to 5 on AMD's Zen cores, else 0.
int zen_generation() {
  const unsigned signature = processor().basic.eax;
  const unsigned family = (signature >> 8U & 0xfU) + (signature >> 20U & 0xffU);
  const unsigned model = (signature >> 4U & 0xfU) | (signature >> 12U & 0xf0U);
  if (processor().vendor.ebx != signature_AMD_ebx || family < 0x17) return 0;
  if (family == 0x17) return model < 0x30 ? 1 : 2;
  if (family == 0x19) return runs_v4() ? 4 : 3;
  return 5;
}

}  // namespace

bool host_runs(Isa isa) {
  switch (isa) {
    case Isa::x86_64: return true;
    case Isa::x86_64_v3: return runs_v3();
    case Isa::x86_64_v4: return runs_v4();
    case Isa::x86_64_v4_vnni: return runs_vnni();
    case Isa::aarch64:
    case Isa::aarch64_dotprod: break;
  }
  return false;
}

Target host_core() {
  Isa isa = Isa::x86_64;
  if (runs_v3()) isa = runs_v4() ? Isa::x86_64_v4 : Isa::x86_64_v3;
  if (runs_vnni()) isa = Isa::x86_64_v4_vnni;
  Target target = parse_target(to_string(isa));
  const int zen = zen_generation();
  if (zen == 0) return target;
  // Zen 5 is scheduled as Zen 4, which is the newest that every supported LLVM knows.
  target.tuning = "znver" + std::to_string(zen < 5 ? zen : 4);
  target.l3_bytes_per_cycle = 16;
  target.memory_bytes_per_cycle = 6;
  // These two split their widest vectors into halves.
  if ((zen == 1 && isa == Isa::x86_64_v3) || zen == 4) {
    target.multiplies_per_cycle = 1;
    target.loads_per_cycle = 1;
  }
  if (zen <= 2) target.multiply_latency = 5;
  return target;
}

std::string host_name() {
  const std::array brand{cpuid(extended + 2), cpuid(extended + 3), cpuid(extended + 4)};
  std::array<char, sizeof brand + 1> text{};
  std::memcpy(text.data(), brand.data(), sizeof brand);
  const std::string_view name = trimmed(text.data());
  return name.empty() ? to_string(Isa::x86_64) : std::string(name);
}

std::vector<std::string> host_features() {
  std::vector<std::string> features{"sse2"};
  if (runs_v2()) features.emplace_back("sse4.2");
  if (runs_v3()) features.insert(features.end(), {"avx", "avx2", "fma", "f16c"});
  if (runs_v4()) features.insert(features.end(), {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"});
  if (runs_vnni()) features.emplace_back("avx512vnni");
  return features;
}

}  // namespace strop
#endif
