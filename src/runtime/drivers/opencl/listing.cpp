// The machine's OpenCL devices, before any is opened.
#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/pci_vendors.hpp"
#include "runtime/drivers/opencl/device.hpp"

namespace strop::runtime::opencl {
namespace {

// From cl_khr_icd, cl_nv_device_attribute_query and cl_amd_device_attribute_query.
constexpr cl_int platform_not_found = -1001;
constexpr cl_device_info warp_size_query = 0x4003;
constexpr cl_device_info wavefront_width_query = 0x4043;

using Found = gpu::Found<Handles>;

std::string device_text(cl_device_id id, cl_device_info query) {
  return text_of(cl().GetDeviceInfo, id, query);
}

template <class Number>
int64_t device_number(cl_device_id id, cl_device_info query) {
  return static_cast<int64_t>(number_of<Number>(cl().GetDeviceInfo, id, query));
}

GpuLimits limits_of(cl_device_id id, uint32_t vendor) {
  std::array<size_t, 16> extents{};
  cl().GetDeviceInfo(id, CL_DEVICE_MAX_WORK_ITEM_SIZES, sizeof extents, extents.data(), nullptr);
  // NVIDIA's compiler adds a few bytes of its own to a kernel's local memory.
  const int64_t kept_bytes = vendor == pci::nvidia ? 64 : 0;
  // An argument is a pointer and a padded offset, which counts up to 2^32 units of 16 bytes.
  constexpr int64_t argument_bytes = 16;
  constexpr int64_t reachable_bytes = int64_t{1} << 36U;
  return {
      .group_size = static_cast<int>(std::min(device_number<size_t>(id, CL_DEVICE_MAX_WORK_GROUP_SIZE),
                                              static_cast<int64_t>(extents[0]))),
      .shared_bytes = device_number<cl_ulong>(id, CL_DEVICE_LOCAL_MEM_SIZE) - kept_bytes,
      .buffer_bytes = std::min(device_number<cl_ulong>(id, CL_DEVICE_MAX_MEM_ALLOC_SIZE), reachable_bytes),
      .buffers = static_cast<int>(device_number<size_t>(id, CL_DEVICE_MAX_PARAMETER_SIZE) / argument_bytes),
      .has_i64 = device_text(id, CL_DEVICE_PROFILE) == "FULL_PROFILE" || has_extension(id, "cles_khr_int64"),
      .has_f64 = has_extension(id, "cl_khr_fp64"),
      .has_f16 = has_extension(id, "cl_khr_fp16"),
      .has_dot_products = has_extension(id, "cl_khr_integer_dot_product") ||
                          has_extension(id, "cl_arm_integer_dot_product_int8")};
}

int subgroup_of(cl_device_id id) {
  if (has_extension(id, "cl_nv_device_attribute_query"))
    return static_cast<int>(device_number<cl_uint>(id, warp_size_query));
  if (has_extension(id, "cl_amd_device_attribute_query"))
    return static_cast<int>(device_number<cl_uint>(id, wavefront_width_query));
  return 0;
}

gpu::Listing listing_of(cl_platform_id platform, cl_device_id id) {
  const auto vendor = static_cast<uint32_t>(device_number<cl_uint>(id, CL_DEVICE_VENDOR_ID));
  const auto type = number_of<cl_device_type>(cl().GetDeviceInfo, id, CL_DEVICE_TYPE);
  const std::string name = device_text(id, CL_DEVICE_NAME);
  // Oclgrind claims every type, and Mesa's OpenCL may present its software rasteriser as a GPU.
  const bool is_software = (type & CL_DEVICE_TYPE_CPU) != 0 || name.starts_with("llvmpipe");
  return {.identity = {.api = Api::opencl,
                       .vendor = device_text(id, CL_DEVICE_VENDOR),
                       // Mali's, for one, is a model's number.
                       .vendor_id = vendor <= UINT16_MAX ? vendor : 0,
                       .name = name,
                       .is_software = is_software,
                       .limits = limits_of(id, vendor),
                       .units = static_cast<int>(device_number<cl_uint>(id, CL_DEVICE_MAX_COMPUTE_UNITS)),
                       .subgroup = subgroup_of(id)},
          .driver = format("{} {}", text_of(cl().GetPlatformInfo, platform, CL_PLATFORM_NAME),
                           device_text(id, CL_DRIVER_VERSION)),
          .memory_bytes = device_number<cl_ulong>(id, CL_DEVICE_GLOBAL_MEM_SIZE),
          .is_unified =
              device_number<cl_bool>(id, CL_DEVICE_HOST_UNIFIED_MEMORY) != 0 && gpu::may_unify_memory()};
}

/// Empty if Strop can use it.
std::string obstacle_of(cl_device_id id) {
  const std::string version = device_text(id, CL_DEVICE_VERSION);
  if (version.starts_with("OpenCL 1.0") || version.starts_with("OpenCL 1.1"))
    return format("has {}, and Strop needs 1.2", version);
  if (device_number<cl_bool>(id, CL_DEVICE_AVAILABLE) == 0) return "is not available";
  if (device_number<cl_bool>(id, CL_DEVICE_COMPILER_AVAILABLE) == 0) return "has no compiler";
  return {};
}

std::vector<Found> find_all() {
  cl_uint count = 0;
  const cl_int status = cl().GetPlatformIDs(0, nullptr, &count);
  if (status != CL_SUCCESS && status != platform_not_found)
    refuse(Fault::device, "the OpenCL drivers could not be listed ({})", status_name(status));
  if (count == 0)
    refuse(Fault::device, "no OpenCL driver was found; install the GPU maker's, or pocl-opencl-icd");
  std::vector<cl_platform_id> platforms(count);
  cl().GetPlatformIDs(count, platforms.data(), nullptr);

  std::vector<Found> found;
  std::vector<std::string> obstacles;
  for (cl_platform_id platform : platforms) {
    const cl_int listed = cl().GetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 0, nullptr, &count);
    if (listed != CL_SUCCESS || count == 0) {
      obstacles.push_back(format("the driver '{}' has no device ({})",
                                 text_of(cl().GetPlatformInfo, platform, CL_PLATFORM_NAME),
                                 status_name(listed)));
      continue;
    }
    std::vector<cl_device_id> ids(count);
    cl().GetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, count, ids.data(), nullptr);
    for (cl_device_id id : ids) {
      if (const std::string obstacle = obstacle_of(id); obstacle.empty()) {
        gpu::insert_cards_first(found, Found{{platform, id}, listing_of(platform, id)});
      } else {
        obstacles.push_back(format("{} {}", device_text(id, CL_DEVICE_NAME), obstacle));
      }
    }
  }
  if (found.empty()) refuse(Fault::device, "{}", join(obstacles, "; "));
  return found;
}

using Roster = gpu::Roster<Device, Handles, find_all>;

}  // namespace

bool has_extension(cl_device_id id, std::string_view name) {
  return gpu::has_word(device_text(id, CL_DEVICE_EXTENSIONS), name);
}

std::vector<gpu::Listing> list() { return Roster::list(); }

gpu::Connection& connect(size_t device) {
  fork_guard().check();
  return Roster::connect(device);
}

}  // namespace strop::runtime::opencl
