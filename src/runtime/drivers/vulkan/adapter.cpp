#include "runtime/drivers/vulkan/adapter.hpp"

#include <algorithm>
#include <climits>
#include <optional>

#include "runtime/drivers/vulkan/matrices.hpp"

namespace strop::runtime::vulkan {
namespace {

// Structures that extend another, each linked in only if the device has its extension.
class Chain {
 public:
  Chain(VkPhysicalDevice device, void*& head)
      : head_(head), offered_(enumerate<VkExtensionProperties>([&](uint32_t* count, auto items) {
          return vk().vkEnumerateDeviceExtensionProperties(device, nullptr, count, items);
        })) {}

  template <class Structure>
  void add(Structure& structure, VkStructureType type, const char* extension = nullptr) {
    if (extension != nullptr) {
      const auto is_it = [&](const auto& one) { return std::string_view(one.extensionName) == extension; };
      if (std::ranges::none_of(offered_, is_it)) return;
      extensions_.push_back(extension);
    }
    structure.sType = type;
    structure.pNext = std::exchange(head_, &structure);
  }
  [[nodiscard]] const std::vector<const char*>& extensions() const { return extensions_; }

 private:
  void*& head_;
  std::vector<VkExtensionProperties> offered_;
  std::vector<const char*> extensions_;
};

// What the device has of the features that kernels use. It points into itself.
struct Features {
  explicit Features(VkPhysicalDevice device) : chain(device, core.pNext) {
    chain.add(storage, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_16BIT_STORAGE_FEATURES);
    chain.add(arithmetic, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_FLOAT16_INT8_FEATURES,
              VK_KHR_SHADER_FLOAT16_INT8_EXTENSION_NAME);
    chain.add(dots, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_FEATURES,
              VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME);
    chain.add(matrices, matrix_features_type, matrix_extension);
    if (matrices.sType != 0) {
      chain.add(memory_model, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_MEMORY_MODEL_FEATURES,
                VK_KHR_VULKAN_MEMORY_MODEL_EXTENSION_NAME);
      chain.add(subgroups, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES,
                VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME);
    }
    vk().vkGetPhysicalDeviceFeatures2(device, &core);
    // The rest stay off: checking bounds, above all, costs time in every load.
    core.features = {.shaderFloat64 = core.features.shaderFloat64,
                     .shaderInt64 = core.features.shaderInt64,
                     .shaderInt16 = core.features.shaderInt16};
    matrices.cooperativeMatrixRobustBufferAccess = VK_FALSE;
  }
  Features(const Features&) = delete;
  Features& operator=(const Features&) = delete;

  VkPhysicalDeviceFeatures2 core{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2};
  VkPhysicalDevice16BitStorageFeatures storage{};
  VkPhysicalDeviceShaderFloat16Int8Features arithmetic{};
  VkPhysicalDeviceShaderIntegerDotProductFeatures dots{};
  MatrixFeatures matrices{};
  VkPhysicalDeviceSubgroupSizeControlFeatures subgroups{};
  VkPhysicalDeviceVulkanMemoryModelFeatures memory_model{};
  Chain chain;
};

bool has_subgroups_for_matrices(VkPhysicalDevice device) {
  VkPhysicalDeviceProperties2 core{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
  VkPhysicalDeviceSubgroupSizeControlProperties sizes{};
  Chain(device, core.pNext)
      .add(sizes, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES,
           VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME);
  vk().vkGetPhysicalDeviceProperties2(device, &core);
  return sizes.minSubgroupSize <= matrix_team && matrix_team <= sizes.maxSubgroupSize &&
         (sizes.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) != 0;
}

GpuLimits limits_of(const Adapter& adapter, VkDeviceSize largest_allocation) {
  const VkPhysicalDeviceLimits& limits = adapter.properties.limits;
  const Features features(adapter.handle);
  const bool has_f16 =
      features.arithmetic.shaderFloat16 != VK_FALSE && features.storage.storageBuffer16BitAccess != VK_FALSE;
  return {.group_size = static_cast<int>(
              std::min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0])),
          .shared_bytes = limits.maxComputeSharedMemorySize,
          .buffer_bytes =
              static_cast<int64_t>(std::min<VkDeviceSize>(limits.maxStorageBufferRange, largest_allocation)),
          .buffers = static_cast<int>(
              std::min({limits.maxPerStageDescriptorStorageBuffers, limits.maxDescriptorSetStorageBuffers,
                        limits.maxPerStageResources, uint32_t{INT_MAX}})),
          .has_i64 = features.core.features.shaderInt64 != VK_FALSE,
          .has_f64 = features.core.features.shaderFloat64 != VK_FALSE,
          .has_f16 = has_f16,
          .has_matrices = has_f16 && features.matrices.cooperativeMatrix != VK_FALSE &&
                          features.memory_model.vulkanMemoryModel != VK_FALSE &&
                          features.subgroups.subgroupSizeControl != VK_FALSE &&
                          features.subgroups.computeFullSubgroups != VK_FALSE &&
                          has_subgroups_for_matrices(adapter.handle) &&
                          multiplies_half_matrices(adapter.handle),
          .loop_rounds = std::string_view(adapter.properties.deviceName).starts_with("llvmpipe") ? 65535 : 0,
          .has_dot_products = features.dots.shaderIntegerDotProduct != VK_FALSE};
}

int64_t largest_local_heap(const VkPhysicalDeviceMemoryProperties& memory) {
  VkDeviceSize bytes = 0;
  for (const VkMemoryHeap& heap : std::span(memory.memoryHeaps, memory.memoryHeapCount)) {
    if ((heap.flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) != 0) bytes = std::max(bytes, heap.size);
  }
  return static_cast<int64_t>(bytes);
}

gpu::Listing listing_of(const Adapter& adapter) {
  VkPhysicalDeviceProperties2 core{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
  VkPhysicalDeviceSubgroupProperties subgroup{};
  VkPhysicalDeviceMaintenance3Properties allocation{};
  VkPhysicalDeviceDriverProperties driver{};  // NOLINT(*-enum-default-initialization): the driver fills it
  VkPhysicalDeviceShaderSMBuiltinsPropertiesNV nvidia{};
  VkPhysicalDeviceShaderCorePropertiesAMD amd{};
  VkPhysicalDeviceShaderCoreBuiltinsPropertiesARM arm{};
  Chain chain(adapter.handle, core.pNext);
  chain.add(subgroup, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES);
  chain.add(allocation, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_3_PROPERTIES);
  chain.add(driver, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_DRIVER_PROPERTIES,
            VK_KHR_DRIVER_PROPERTIES_EXTENSION_NAME);
  chain.add(nvidia, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV,
            VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME);
  chain.add(amd, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_AMD,
            VK_AMD_SHADER_CORE_PROPERTIES_EXTENSION_NAME);
  chain.add(arm, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_BUILTINS_PROPERTIES_ARM,
            VK_ARM_SHADER_CORE_BUILTINS_EXTENSION_NAME);
  vk().vkGetPhysicalDeviceProperties2(adapter.handle, &core);

  const VkPhysicalDeviceProperties& properties = adapter.properties;
  const uint32_t amd_units =
      amd.shaderEngineCount * amd.shaderArraysPerEngineCount * amd.computeUnitsPerShaderArray;
  const bool is_software = properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
  const bool is_unified = (is_software || properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU) &&
                          gpu::may_unify_memory();
  return {.identity = {.api = Api::vulkan,
                       .vendor_id = properties.vendorID,
                       .name = properties.deviceName,
                       .is_software = is_software,
                       .limits = limits_of(adapter, allocation.maxMemoryAllocationSize),
                       .units =
                           static_cast<int>(std::max({nvidia.shaderSMCount, amd_units, arm.shaderCoreCount})),
                       .subgroup = static_cast<int>(subgroup.subgroupSize)},
          .driver = format("Vulkan {}.{}, {}", VK_API_VERSION_MAJOR(properties.apiVersion),
                           VK_API_VERSION_MINOR(properties.apiVersion),
                           driver.sType != 0 ? format("{} {}", +driver.driverName, +driver.driverInfo)
                                             : format("driver {:#x}", properties.driverVersion)),
          .memory_bytes = largest_local_heap(adapter.memory),
          .is_unified = is_unified};
}

std::optional<Adapter> examine(VkPhysicalDevice device) {
  Adapter adapter{.handle = device};
  vk().vkGetPhysicalDeviceProperties(device, &adapter.properties);
  if (adapter.properties.apiVersion < VK_API_VERSION_1_1) return std::nullopt;
  vk().vkGetPhysicalDeviceMemoryProperties(device, &adapter.memory);

  const auto families = enumerate<VkQueueFamilyProperties>([&](uint32_t* count, auto items) {
    vk().vkGetPhysicalDeviceQueueFamilyProperties(device, count, items);
    return VK_SUCCESS;
  });
  // A queue that does not draw is not held up by the desktop.
  const auto merit = [](const VkQueueFamilyProperties& family) {
    if ((family.queueFlags & VK_QUEUE_COMPUTE_BIT) == 0) return 0;
    return 1 + (family.timestampValidBits > 0 ? 2 : 0) +
           ((family.queueFlags & VK_QUEUE_GRAPHICS_BIT) == 0 ? 1 : 0);
  };
  const auto best = std::ranges::max_element(families, {}, merit);
  if (best == families.end() || merit(*best) == 0) return std::nullopt;
  adapter.family = static_cast<uint32_t>(best - families.begin());
  adapter.queues = *best;
  adapter.listing = listing_of(adapter);
  return adapter;
}

std::vector<Adapter> find_adapters() {
  VkResult result = VK_SUCCESS;
  const auto devices = enumerate<VkPhysicalDevice>([&](uint32_t* count, auto items) {
    return result = vk().vkEnumeratePhysicalDevices(vk().instance, count, items);
  });
  if (devices.empty()) {
    refuse(Fault::device, "no Vulkan driver found a device{}; install your GPU's driver",
           result < 0 ? format(" ({})", words_for(result)) : "");
  }
  const auto rank = [](const Adapter& adapter) {
    return std::pair(adapter.listing.identity.is_software,
                     adapter.properties.deviceType != VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU);
  };
  std::vector<Adapter> found;
  for (VkPhysicalDevice device : devices) {
    if (auto adapter = examine(device)) gpu::insert_by_rank(found, std::move(*adapter), rank);
  }
  if (found.empty()) refuse(Fault::device, "no device computes with Vulkan 1.1; install a newer driver");
  return found;
}

}  // namespace

const std::vector<Adapter>& adapters() {
  static const auto* const found = new std::vector<Adapter>(find_adapters());
  return *found;
}

VkDevice create_device(const Adapter& adapter, uint32_t queues) {
  const Features features(adapter.handle);
  const std::vector<float> priorities(queues, 1.0F);
  const VkDeviceQueueCreateInfo queue_info{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                           .queueFamilyIndex = adapter.family,
                                           .queueCount = queues,
                                           .pQueuePriorities = priorities.data()};
  const VkDeviceCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
      .pNext = &features.core,
      .queueCreateInfoCount = 1,
      .pQueueCreateInfos = &queue_info,
      .enabledExtensionCount = static_cast<uint32_t>(features.chain.extensions().size()),
      .ppEnabledExtensionNames = features.chain.extensions().data()};
  VkDevice device = VK_NULL_HANDLE;
  if (const VkResult result = vk().vkCreateDevice(adapter.handle, &info, nullptr, &device); result < 0)
    refuse(Fault::device, "Vulkan cannot open {}: {}", adapter.listing.identity.name, words_for(result));
  return device;
}

std::vector<gpu::Listing> list() {
  std::vector<gpu::Listing> listings;
  for (const Adapter& adapter : adapters()) listings.push_back(adapter.listing);
  return listings;
}

}  // namespace strop::runtime::vulkan
