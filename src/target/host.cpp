#include "target/host.hpp"

#include <cstdlib>

#include "base/format.hpp"
#include "base/process.hpp"
#include "base/processors.hpp"

namespace strop {
namespace {

// Where the system does not say, the description's own sizes stay.
void read_cache_sizes(Target& target) {
  const int processor = allowed_processors().front();
  for (int index = 0;; ++index) {
    const std::string folder = format("/sys/devices/system/cpu/cpu{}/cache/index{}/", processor, index);
    const std::string level = read_system_file(folder + "level");
    if (level.empty()) return;
    const int64_t bytes = std::strtoll(read_system_file(folder + "size").c_str(), nullptr, 10) * 1024;
    if (bytes <= 0 || read_system_file(folder + "type") == "Instruction\n") continue;
    if (level == "1\n") target.l1_bytes = bytes;
    if (level == "2\n") target.l2_bytes = bytes;
  }
}

}  // namespace

Target host_target() {
  Target target = host_core();
  read_cache_sizes(target);
  return target;
}

}  // namespace strop
