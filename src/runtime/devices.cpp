#include "runtime/devices.hpp"

#include <array>

#include "base/error.hpp"
#include "base/process.hpp"
#include "base/processors.hpp"
#include "target/host.hpp"

namespace strop::runtime {
namespace {

constexpr std::array absent_backends{"cuda", "opencl", "vulkan", "opengl", "metal", "ssh"};
constexpr const char* not_built = "not in this version of Strop";

Device cpu() {
  return {.id = "cpu",
          .name = host_name(),
          .driver = "cpu",
          .memory_bytes = machine_memory_bytes(),
          .default_threads = processor_count(),
          .features = host_features(),
          .target = host_target()};
}

}  // namespace

std::vector<Device> devices() { return {cpu()}; }

std::vector<MissingBackend> missing_backends() {
  std::vector<MissingBackend> missing;
  for (const char* name : absent_backends) missing.push_back({name, not_built});
  return missing;
}

Device find_device(std::string_view id) {
  if (id == "cpu" || id == "cpu:0" || id == "auto") return cpu();
  for (const MissingBackend& backend : missing_backends()) {
    if (id.substr(0, id.find(':')) != backend.name) continue;
    refuse(Fault::device, "device '{}' cannot be used: the {} back end is {}. Use the device 'cpu'", id,
           backend.name, backend.reason);
  }
  refuse(Fault::device, "there is no device '{}'. This machine has: cpu", id);
}

}  // namespace strop::runtime
