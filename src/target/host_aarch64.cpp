#ifdef __aarch64__
#include <sys/auxv.h>

#include <array>
#include <cstdlib>
#include <optional>

#include "base/format.hpp"
#include "base/process.hpp"
#include "base/processors.hpp"
#include "target/host.hpp"

namespace strop {
namespace {

struct Part {
  uint64_t number;
  const char* core;
};

// Arm's own cores, smallest first.
constexpr std::array parts{Part{0xd03, "cortex-a53"}, Part{0xd05, "cortex-a55"}, Part{0xd08, "cortex-a72"},
                           Part{0xd0b, "cortex-a76"}, Part{0xd0c, "neoverse-n1"}};

std::optional<size_t> part_of(int processor) {
  constexpr uint64_t arm_limited = 0x41;
  const std::string text =
      read_system_file(format("/sys/devices/system/cpu/cpu{}/regs/identification/midr_el1", processor));
  const uint64_t identity = std::strtoull(text.c_str(), nullptr, 16);
  for (size_t i = 0; i < parts.size(); ++i) {
    if ((identity >> 24U & 0xffU) == arm_limited && (identity >> 4U & 0xfffU) == parts.at(i).number) return i;
  }
  return std::nullopt;
}

// The biggest core that this process may use, since that does most of the work. Null if any is unknown.
const char* core_name() {
  size_t biggest = 0;
  for (const int processor : allowed_processors()) {
    const std::optional<size_t> part = part_of(processor);
    if (!part) return nullptr;
    if (*part > biggest) biggest = *part;
  }
  return parts.at(biggest).core;
}

}  // namespace

bool host_runs(Isa isa) {
  constexpr unsigned long needed = HWCAP_FP | HWCAP_ASIMD;
  return isa == Isa::aarch64 && (getauxval(AT_HWCAP) & needed) == needed;
}

Target host_core() {
  const char* core = core_name();
  return parse_target(core == nullptr ? to_string(Isa::aarch64) : format("{}:{}", Isa::aarch64, core));
}

std::string host_name() {
  const char* core = core_name();
  return core == nullptr ? to_string(Isa::aarch64) : format("Arm {}", core);
}

std::vector<std::string> host_features() { return {"neon", "fma"}; }

}  // namespace strop
#endif
