#include "emit/source/ptx.hpp"

#include <algorithm>
#include <array>

#include "base/format.hpp"

namespace strop::emit {
namespace {

// Whether a bitwise instruction reads the register, or may do so through a copy.
bool feeds_logic(std::string_view ptx, std::string_view name) {
  constexpr std::array readers{"\tand.b", "\tor.b", "\txor.b", "\tmov.", "\tcvt."};
  for (size_t at = ptx.find(name); at != std::string_view::npos; at = ptx.find(name, at + 1)) {
    const size_t start = ptx.rfind('\n', at) + 1;
    const std::string_view line = ptx.substr(start, at - start);
    if (ptx.find_first_of(",;}", at) == at + name.size() &&
        std::ranges::any_of(readers, [&](const char* reader) { return line.starts_with(reader); })) {
      return true;
    }
  }
  return false;
}

}  // namespace

bool respell_complements(std::string& ptx) {
  constexpr std::string_view complement = "\tnot.b";
  bool has_any = false;
  for (size_t at = ptx.find(complement); at != std::string::npos; at = ptx.find(complement, at + 1)) {
    const size_t name = ptx.find('%', at);
    const size_t comma = ptx.find(',', at);
    if (!feeds_logic(ptx, std::string_view(ptx).substr(name, comma - name))) continue;
    ptx.insert(comma, ", -1").replace(at, complement.size(), "\tsub.s");
    has_any = true;
  }
  return has_any;
}

// NVRTC takes PTX only inside a function, so this ends that function before the module's, and begins another.
std::string ptx_as_source(std::string_view ptx) {
  ptx.remove_prefix(ptx.find('\n', ptx.find(".address_size")));
  return format(
      "__global__ void before() {{ asm volatile(R\"ptx(ret; }}{}\n.visible .entry after() {{)ptx\"); }}\n",
      ptx);
}

}  // namespace strop::emit
