#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "target/target.hpp"

namespace strop::runtime {

struct Device {
  std::string id;  ///< as `--device` spells it
  std::string name;
  std::string driver;
  int64_t memory_bytes = 0;
  int default_threads = 1;
  std::vector<std::string> features;
  Target target;
};

struct MissingBackend {
  std::string name;
  std::string reason;
};

std::vector<Device> devices();
std::vector<MissingBackend> missing_backends();
/// The device that `--device` names. There is no fallback: one that is absent is refused with the reason.
Device find_device(std::string_view id);

}  // namespace strop::runtime
