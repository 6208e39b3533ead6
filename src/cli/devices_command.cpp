#include <algorithm>

#include "cli/commands.hpp"
#include "measure/table.hpp"
#include "remote/board.hpp"

namespace strop::cli {
namespace {

constexpr const char* software_note =
    "A software device is the CPU acting as a GPU. It serves for testing, and is far slower than the device "
    "'cpu'.";
constexpr const char* apple_note =
    "Metal and macOS have not run on Apple hardware. On a Mac, `make check-mac` tests them and writes a "
    "report.";

}  // namespace

Report devices_command(const Arguments& arguments) {
  const auto [devices, missing] = remote::survey_beside(arguments.devices[0]);

  measure::Table present{.rows = {{"id", "name", "driver", "memory", "threads", "target", "features"}}};
  for (const runtime::Device& device : devices) {
    present.rows.push_back({device.id, device.name, device.driver,
                            device.memory_bytes > 0 ? measure::show_bytes(device.memory_bytes) : "unknown",
                            device.gpu ? "-" : std::to_string(device.default_threads), device.target.name,
                            join(device.features, " ")});
  }
  measure::Table absent{.rows = {{}, {"missing", "why"}}};
  for (const auto& [name, reason] : missing) absent.rows.push_back({name, reason});

  const auto device_to_json = [](const runtime::Device& device) {
    return Json::object({{"id", device.id},
                         {"name", device.name},
                         {"driver", device.driver},
                         {"software", device.is_software},
                         {"memory_bytes", device.memory_bytes > 0 ? Json(device.memory_bytes) : Json()},
                         {"default_threads", device.default_threads},
                         {"target", device.target.name},
                         {"features", Json::array(device.features)}});
  };
  const auto backend_to_json = [](const runtime::MissingBackend& backend) {
    return Json::object({{"name", backend.name}, {"reason", backend.reason}});
  };
  std::string text = to_string(present);
  if (std::ranges::any_of(devices, &runtime::Device::is_software)) text += format("\n{}\n", software_note);
  return {text + (missing.empty() ? "" : to_string(absent)) + format("\n{}\n", apple_note),
          Json::object({{"devices", Json::array(devices, device_to_json)},
                        {"missing", Json::array(missing, backend_to_json)},
                        {"note", apple_note}})};
}

}  // namespace strop::cli
