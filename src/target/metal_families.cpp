// The limits are those of Apple's "Metal Feature Set Tables". Every rate and time is an estimate.
#include <algorithm>
#include <cstdint>
#include <string_view>

#include "base/pci_vendors.hpp"
#include "target/gpu_families.hpp"

namespace strop {
namespace {

constexpr int metal_buffer_arguments = 31;
// The M1 is of this family, the first that has SIMD-scoped matrices.
constexpr int first_mac_family_of_apple = 7;

// Intel's compiler makes each kernel 8, 16 or 32 wide. AMD's GPUs are 64 wide, or from RDNA 32.
int least_simd_width(uint32_t vendor) {
  if (vendor == pci::apple || vendor == pci::amd) return 32;
  return vendor == pci::intel ? 8 : 0;
}

// The groups are smaller than a Mac allows, since a kernel of many registers is allowed fewer items.
GpuLimits limits_of_every_mac(uint32_t vendor) {
  return {.group_size = 256,
          .shared_bytes = 32 << 10,
          .buffer_bytes = 256 << 20,
          .buffers = metal_buffer_arguments,
          .exchange_width = least_simd_width(vendor)};
}

// An M1: 8 cores of 128 lanes at 1.3 GHz, on memory of 68 GB/s.
Gpu apple_gpu() {
  Gpu gpu{.family = "apple",
          .limits = limits_of_every_mac(pci::apple),
          .units = 8,
          .multiplies_per_unit = 128,
          .subgroup = 32,
          .items_per_unit = 1024,
          .registers_per_unit = 53248,
          .registers_per_item = 112,
          .l1_bytes_per_cycle = 64,
          .l2_bytes_per_cycle = 32,
          .memory_bytes_per_cycle = 50,
          .memory_latency = 400,
          .launch_cycles = 4000};
  gpu.matrix_multiplies_per_unit = gpu.multiplies_per_unit;  // matrices use the ordinary lanes
  gpu.limits.group_size = 512;
  gpu.limits.buffer_bytes = 1 << 30;
  gpu.limits.has_i64 = gpu.limits.has_f16 = gpu.limits.has_matrices = true;
  return through(Api::metal, gpu);
}

Gpu metal_family_of(uint32_t vendor) {
  if (vendor == pci::apple) return apple_gpu();
  const std::string_view name = vendor == pci::intel ? "intel" : vendor == pci::amd ? "amd" : "generic";
  const std::vector<Gpu> families = gpu_families(Api::metal);
  Gpu gpu = *std::ranges::find(families, name, &Gpu::family);
  gpu.limits = limits_of_every_mac(vendor);
  return gpu;
}

// Metal does not count a GPU's cores. Each of Apple's larger chips has about twice those of the one below.
int size_by_name(std::string_view name) {
  if (name.ends_with(" Ultra")) return 8;
  if (name.ends_with(" Max")) return 4;
  return name.ends_with(" Pro") ? 2 : 1;
}

}  // namespace

std::vector<Gpu> metal_families() {
  return {metal_family_of(0), metal_family_of(pci::apple), metal_family_of(pci::intel),
          metal_family_of(pci::amd)};
}

GpuIdentity identify_metal_gpu(const MetalReport& report) {
  const auto names = [&](std::string_view word) { return report.name.find(word) != std::string::npos; };
  const bool is_apples = report.apple_family >= first_mac_family_of_apple;
  GpuIdentity identity{.api = Api::metal, .name = report.name};
  // A virtual machine's GPU is named for Apple too, but is of an earlier family or of none.
  if (is_apples) {
    identity.vendor = "Apple";
    identity.vendor_id = pci::apple;
    identity.subgroup = matrix_team;
  } else if (names("Intel")) {
    identity.vendor = "Intel";
    identity.vendor_id = pci::intel;
  } else if (names("AMD") || names("Radeon")) {
    identity.vendor = "AMD";
    identity.vendor_id = pci::amd;
  }
  identity.limits = {
      .group_size = report.group_size,
      .shared_bytes = report.shared_bytes,
      .buffer_bytes = report.buffer_bytes,
      .buffers = metal_buffer_arguments,
      .has_i64 = report.apple_family >= 3 || report.is_metal3,
      .has_f16 = true,
      .has_matrices = is_apples,
      .exchange_width = is_apples || report.is_mac2 ? least_simd_width(identity.vendor_id) : 0};
  return identity;
}

Gpu describe_metal_gpu(const GpuIdentity& identity) {
  Gpu gpu = metal_family_of(identity.vendor_id);
  gpu.limits = usable_limits(identity.limits, gpu);
  if (identity.vendor_id == pci::apple) {
    gpu.units *= size_by_name(identity.name);
    gpu.memory_bytes_per_cycle *= size_by_name(identity.name);
  }
  return gpu;
}

}  // namespace strop
