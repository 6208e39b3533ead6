#include "runtime/devices.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/process.hpp"
#include "base/processors.hpp"
#include "base/text.hpp"
#include "runtime/site.hpp"
#include "target/host.hpp"

namespace strop::runtime {
namespace {

Device (*board_finder)(std::string_view) = nullptr;

std::vector<Backend> built_backends() {
  return {{"cuda", cuda::list, cuda::connect},
          {"metal", metal::list, metal::connect},
          {"opencl", opencl::list, opencl::connect},
          {"vulkan", vulkan::list, vulkan::connect},
          {"opengl", opengl::list, opengl::connect}};
}

Device cpu_device() {
  return {.id = "cpu",
          .name = host_name(),
          .driver = "cpu",
          .memory_bytes = machine_memory_bytes(),
          .default_threads = processor_count(),
          .features = host_features(),
          .target = host_target()};
}

std::vector<std::string> features_of(const gpu::Listing& listing) {
  const GpuIdentity& identity = listing.identity;
  std::vector<std::string> features;
  for (const auto& [has, name] :
       {std::pair(identity.is_software, "software"), std::pair(identity.api == Api::opengl_es, "es"),
        std::pair(listing.is_unified, "unified"), std::pair(identity.limits.has_f16, "f16"),
        std::pair(identity.limits.has_f64, "f64"), std::pair(identity.limits.has_i64, "i64"),
        std::pair(identity.limits.has_matrices, "matrices")}) {
    if (has) features.emplace_back(name);
  }
  if (identity.limits.capability != 0) features.push_back(format("sm_{}", identity.limits.capability));
  return features;
}

// The back end's devices, or else why it has none.
struct Survey {
  std::vector<Device> devices;
  std::string reason;
  std::vector<MissingBackend> unfit;  // by their ids
};

std::string show_unfit(const Survey& found) {
  std::vector<std::string> each;
  for (const auto& [id, reason] : found.unfit) each.push_back(format("{}: {}", id, reason));
  return join(each, ". ");
}

Survey survey(const Backend& backend) {
  std::vector<gpu::Listing> listings;
  try {
    listings = backend.list();
  } catch (const Error& error) {
    return {.reason = error.what()};
  }
  if (listings.empty()) return {.reason = "its driver lists no device"};
  const Target host = host_target();
  Survey found;
  for (size_t position = 0; position < listings.size(); ++position) {
    const gpu::Listing& listing = listings[position];
    if (!listing.obstacle.empty()) {
      found.unfit.push_back({format("{}:{}", backend.name, position), listing.obstacle});
      continue;
    }
    found.devices.push_back(
        {.id = format("{}:{}", backend.name, position),
         .name = listing.identity.name,
         .driver = listing.driver,
         .memory_bytes = listing.memory_bytes,
         .default_threads = processor_count(),
         .features = features_of(listing),
         .target = with_gpu(host, describe_gpu(listing.identity)),
         .is_software = listing.identity.is_software,
         .is_unified = listing.is_unified,
         .gpu = listing.identity,
         .connect = [open = backend.connect, position]() -> gpu::Connection& { return open(position); }});
  }
  if (found.devices.empty()) found.reason = show_unfit(found);
  return found;
}

bool mentions(std::string_view text, std::string_view part) {
  return lower_case(text).find(lower_case(part)) != std::string::npos;
}

bool is_embedded(const Device& device) { return device.gpu->api == Api::opengl_es; }

std::string show_devices(const std::vector<Device>& devices) {
  std::vector<std::string> each;
  for (const Device& device : devices)
    each.push_back(format("{} ({}{})", device.id, device.name, is_embedded(device) ? ", OpenGL ES" : ""));
  return join(each, ", ");
}

// Those that `selector` picks: an index, or part of a name, or failing that of a vendor's or a driver's.
std::vector<Device> matching(std::vector<Device> devices, std::string_view selector, bool counts_places) {
  const auto narrow = [&](const std::function<bool(const Device&)>& fits) {
    if (std::ranges::none_of(devices, fits)) return false;
    std::erase_if(devices, std::not_fn(fits));
    return true;
  };
  if (selector.find_first_not_of("0123456789") == std::string_view::npos) {
    if (narrow([&](const Device& each) { return each.id.ends_with(format(":{}", selector)); }))
      return devices;
    // The ids count both kinds of OpenGL, so `opengl-es:0` may be left to mean a place among its own kind.
    for (size_t place = 0; counts_places && place < devices.size(); ++place) {
      if (format("{}", place) == selector) return {devices[place]};
    }
    return {};
  }
  if (!narrow([&](const Device& each) { return mentions(each.name, selector); }) &&
      !narrow([&](const Device& each) { return mentions(each.gpu->vendor + " " + each.driver, selector); })) {
    return {};
  }
  // One GPU may be listed for both kinds of OpenGL, which is no ambiguity.
  narrow(std::not_fn(is_embedded));
  return devices;
}

}  // namespace

std::vector<Device> devices() {
  std::vector<Device> all{cpu_device()};
  for (const Backend& backend : built_backends()) {
    for (Device& device : survey(backend).devices) all.push_back(std::move(device));
  }
  return all;
}

std::vector<MissingBackend> missing_backends() {
  std::vector<MissingBackend> missing;
  for (const Backend& backend : built_backends()) {
    if (const Survey found = survey(backend); found.devices.empty()) {
      missing.push_back({backend.name, found.reason});
    } else {
      missing.insert(missing.end(), found.unfit.begin(), found.unfit.end());
    }
  }
  return missing;
}

void set_board_finder(Device (*finder)(std::string_view id)) { board_finder = finder; }

Device find_device(std::string_view id) {
  if (!id.starts_with(board_scheme)) return find_device(id, built_backends());
  if (board_finder != nullptr) return board_finder(id);
  refuse(Fault::device,
         "device '{}' cannot be used: boards are reached by libstrop_compiler, which is not loaded", id);
}

Device cpu_beside(const Device& device) { return device.site ? device.site->find("cpu") : cpu_device(); }

Device find_device(std::string_view id, const std::vector<Backend>& backends) {
  if (id == "cpu" || id == "cpu:0" || id == "auto") return cpu_device();
  const size_t colon = id.find(':');
  const bool wants_embedded = id.substr(0, colon) == to_string(Api::opengl_es);
  const std::string_view kind = wants_embedded ? "opengl" : id.substr(0, colon);
  const auto backend = std::ranges::find(backends, kind, &Backend::name);
  if (backend == backends.end()) {
    std::vector<std::string> kinds{"cpu"};
    for (const Backend& each : backends) kinds.push_back(each.name + ":N");
    kinds.push_back(format("{}HOST/DEVICE", board_scheme));
    refuse(Fault::device, "there is no device '{}'. Expected one of {}, as `strop devices` lists them", id,
           join(kinds, ", "));
  }

  const Survey found = survey(*backend);
  if (found.devices.empty()) refuse(Fault::device, "device '{}' cannot be used: {}", id, found.reason);
  std::vector<Device> chosen = found.devices;
  if (wants_embedded) std::erase_if(chosen, std::not_fn(is_embedded));
  if (colon != std::string_view::npos)
    chosen = matching(std::move(chosen), id.substr(colon + 1), wants_embedded);
  if (chosen.empty()) {
    refuse(Fault::device, "there is no device '{}'. The {} back end has: {}{}", id, kind,
           show_devices(found.devices), found.unfit.empty() ? "" : ". It cannot use " + show_unfit(found));
  }
  if (colon != std::string_view::npos && chosen.size() > 1) {
    refuse(Fault::device, "the name '{}' fits several devices: {}. Give the id of one", id,
           show_devices(chosen));
  }
  return chosen.front();
}

}  // namespace strop::runtime
