#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>

#include <vector>

#include "runtime/devices.hpp"

namespace strop::python {

/// Each is the fields of a `strop.Device`.
inline nanobind::list describe_devices(const std::vector<runtime::Device>& devices) {
  nanobind::list described;
  for (const runtime::Device& device : devices) {
    nanobind::list features;
    for (const std::string& feature : device.features) features.append(feature);
    const nanobind::object memory =
        device.memory_bytes > 0 ? nanobind::cast(device.memory_bytes) : nanobind::none();
    described.append(nanobind::make_tuple(device.id, device.name, device.driver, memory,
                                          nanobind::tuple(features), device.target.name,
                                          device.default_threads, device.is_software));
  }
  return described;
}

}  // namespace strop::python
