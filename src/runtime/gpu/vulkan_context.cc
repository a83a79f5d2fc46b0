#include "runtime/gpu/vulkan_context.h"

#include <dlfcn.h>

#include <array>

namespace ferrule::runtime {
namespace {

Error no_vulkan_driver(std::string_view reason) {
  return Error(ErrorKind::Unsupported, "there is no Vulkan driver: {}", reason)
      .hint("on Debian, install libvulkan1 and your GPU's driver, such as mesa-vulkan-drivers");
}

int preference(VkPhysicalDeviceType type) {
  constexpr std::array order = {VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU, VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU,
                                VK_PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU};
  return static_cast<int>(std::ranges::find(order, type) - order.begin());
}

}  // namespace

void check_vulkan(VkResult result, const char* function) {
  if (result >= VK_SUCCESS) return;
  if (result == VK_ERROR_OUT_OF_HOST_MEMORY || result == VK_ERROR_OUT_OF_DEVICE_MEMORY)
    throw Error(ErrorKind::Memory, "the Vulkan driver ran out of memory in {}", function);
  throw Error(ErrorKind::Unsupported, "the Vulkan driver failed in {}: {} ({})", function,
              result == VK_ERROR_DEVICE_LOST ? "the device was lost" : "error", static_cast<int>(result));
}

VulkanContext::VulkanContext() {
  void* loader = dlopen("libvulkan.so.1", RTLD_NOW | RTLD_LOCAL);
  if (loader == nullptr) throw no_vulkan_driver(dlerror());
  find_ = reinterpret_cast<PFN_vkGetInstanceProcAddr>(dlsym(loader, "vkGetInstanceProcAddr"));
  create_instance();
  try {
    create_device(choose_device());
  } catch (const Error&) {
    FERRULE_VK(*this, vkDestroyInstance)(instance_, nullptr);
    throw;
  }
}

void VulkanContext::create_instance() {
  VkApplicationInfo application{.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                .pEngineName = "Ferrule",
                                .apiVersion = VK_API_VERSION_1_2};
  VkInstanceCreateInfo info{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                            .pApplicationInfo = &application};
  VkResult result = FERRULE_VK(*this, vkCreateInstance)(&info, nullptr, &instance_);
  if (result == VK_ERROR_INCOMPATIBLE_DRIVER) throw no_vulkan_driver("the loader found none");
  check_vulkan(result, "vkCreateInstance");
}

VkPhysicalDevice VulkanContext::choose_device() {
  std::vector<VkPhysicalDevice> devices(64);
  auto count = static_cast<uint32_t>(devices.size());
  if (FERRULE_VK(*this, vkEnumeratePhysicalDevices)(instance_, &count, devices.data()) < VK_SUCCESS ||
      count == 0)
    throw Error(ErrorKind::Unsupported, "there is no Vulkan device, though a driver is installed");
  Ints numbers = iota(0, count);
  auto all = map(numbers, [&](int64_t i) {
    VkPhysicalDeviceProperties own;
    FERRULE_VK(*this, vkGetPhysicalDeviceProperties)(devices[i], &own);
    return own;
  });
  auto chosen =
      std::ranges::min_element(numbers, {}, [&](int64_t i) { return preference(all[i].deviceType); });
  if (const char* wanted = std::getenv("FERRULE_VULKAN_DEVICE"); wanted != nullptr && *wanted != '\0') {
    chosen = std::ranges::find(numbers, std::string(wanted), [](int64_t i) { return std::to_string(i); });
    if (chosen == numbers.end()) {
      throw Error(ErrorKind::Value, "there is no Vulkan device {}, which FERRULE_VULKAN_DEVICE asks for",
                  quote(wanted))
          .hint("the devices are " + join(numbers, ", ", [&](int64_t i) {
                  return fmt::format("{} ({})", i, printable(all[i].deviceName));
                }));
    }
  }
  properties = all[*chosen];
  return devices[*chosen];
}

bool VulkanContext::has_extension(VkPhysicalDevice physical, std::string_view name) const {
  uint32_t count = 0;
  FERRULE_VK_CHECKED(*this, vkEnumerateDeviceExtensionProperties, physical, nullptr, &count, nullptr);
  std::vector<VkExtensionProperties> all(count);
  FERRULE_VK_CHECKED(*this, vkEnumerateDeviceExtensionProperties, physical, nullptr, &count, all.data());
  return std::ranges::any_of(all,
                             [&](const VkExtensionProperties& own) { return own.extensionName == name; });
}

void VulkanContext::create_device(VkPhysicalDevice physical) {
  auto lacks = [&](const char* what) {
    return Error(ErrorKind::Unsupported, "the Vulkan device {} lacks {}", quote(properties.deviceName), what);
  };
  if (properties.apiVersion < VK_API_VERSION_1_2) throw lacks("Vulkan 1.2");

  VkPhysicalDeviceVulkan12Properties limits12{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES};
  VkPhysicalDeviceVulkan11Properties limits11{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES,
                                              &limits12};
  VkPhysicalDeviceProperties2 limits{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &limits11};
  FERRULE_VK(*this, vkGetPhysicalDeviceProperties2)(physical, &limits);
  FERRULE_VK(*this, vkGetPhysicalDeviceMemoryProperties)(physical, &memory);
  largest_allocation = limits11.maxMemoryAllocationSize;
  limits_loops = limits12.driverID == VK_DRIVER_ID_MESA_LLVMPIPE;

  VkPhysicalDeviceVulkan12Features has12{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES},
      uses12 = has12;
  VkPhysicalDeviceVulkan11Features has11{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES, &has12},
      uses11{has11.sType, &uses12};
  VkPhysicalDeviceFeatures2 has{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, &has11},
      uses{has.sType, &uses11};
  const char* size_control = VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME;
  VkPhysicalDeviceSubgroupSizeControlFeaturesEXT has_control{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES_EXT},
      uses_control = has_control;
  if (has_extension(physical, size_control)) has12.pNext = &has_control;
  FERRULE_VK(*this, vkGetPhysicalDeviceFeatures2)(physical, &has);
  auto enable = [](VkBool32& used, VkBool32 present) { return (used = present) != VK_FALSE; };
  if (!enable(uses12.bufferDeviceAddress, has12.bufferDeviceAddress)) throw lacks("bufferDeviceAddress");
  if (!enable(uses.features.shaderInt64, has.features.shaderInt64)) throw lacks("shaderInt64");
  bool fills_subgroups = enable(uses_control.computeFullSubgroups, has_control.computeFullSubgroups);
  if (fills_subgroups) {
    uses12.pNext = &uses_control;
    full_subgroup_size_ = static_cast<int32_t>(limits11.subgroupSize);
  }
  using enum SpirvModule::Capability;
  features_ = {
      {Float64, {"shaderFloat64", enable(uses.features.shaderFloat64, has.features.shaderFloat64)}},
      {Int16, {"shaderInt16", enable(uses.features.shaderInt16, has.features.shaderInt16)}},
      {Int8, {"shaderInt8", enable(uses12.shaderInt8, has12.shaderInt8)}},
      {GroupNonUniformShuffle,
       {"subgroup shuffles", (limits11.subgroupSupportedOperations & VK_SUBGROUP_FEATURE_SHUFFLE_BIT) != 0}},
      {StorageBuffer16BitAccess,
       {"storageBuffer16BitAccess", enable(uses11.storageBuffer16BitAccess, has11.storageBuffer16BitAccess)}},
      {StorageBuffer8BitAccess,
       {"storageBuffer8BitAccess", enable(uses12.storageBuffer8BitAccess, has12.storageBuffer8BitAccess)}},
  };
  exact_floats_ = {
      {16,
       {"shaderSignedZeroInfNanPreserveFloat16", limits12.shaderSignedZeroInfNanPreserveFloat16 != VK_FALSE}},
      {32,
       {"shaderSignedZeroInfNanPreserveFloat32", limits12.shaderSignedZeroInfNanPreserveFloat32 != VK_FALSE}},
      {64,
       {"shaderSignedZeroInfNanPreserveFloat64", limits12.shaderSignedZeroInfNanPreserveFloat64 != VK_FALSE}},
  };

  std::vector<VkQueueFamilyProperties> families(32);
  auto count = static_cast<uint32_t>(families.size());
  FERRULE_VK(*this, vkGetPhysicalDeviceQueueFamilyProperties)(physical, &count, families.data());
  while (queue_family < count && (families[queue_family].queueFlags & VK_QUEUE_COMPUTE_BIT) == 0)
    ++queue_family;
  if (queue_family == count) throw lacks("a compute queue");
  const float priority = 1;
  VkDeviceQueueCreateInfo queues{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                 .queueFamilyIndex = queue_family,
                                 .queueCount = 1,
                                 .pQueuePriorities = &priority};
  VkDeviceCreateInfo info{.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                          .pNext = &uses,
                          .queueCreateInfoCount = 1,
                          .pQueueCreateInfos = &queues,
                          .enabledExtensionCount = fills_subgroups ? 1U : 0U,
                          .ppEnabledExtensionNames = &size_control};
  FERRULE_VK_CHECKED(*this, vkCreateDevice, physical, &info, nullptr, &device);
  FERRULE_VK(*this, vkGetDeviceQueue)(device, queue_family, 0, &queue);
}

const char* VulkanContext::missing_feature(const SpirvModule& module) const {
  for (const auto& [capability, feature] : features_) {
    if (!feature.is_present && module.declares(capability)) return feature.name;
  }
  for (const auto& [bits, feature] : exact_floats_) {
    if (!feature.is_present && module.has_floats(bits)) return feature.name;
  }
  return nullptr;
}

SpirvModule VulkanContext::choose_module(const DeviceKernel& kernel) const {
  const char* missing = nullptr;
  for (SpirvModule& module : SpirvModule::split(kernel.code)) {
    missing = missing_feature(module);
    if (missing == nullptr) return std::move(module);
  }
  throw Error(ErrorKind::Unsupported, "kernel {} needs {}, which the Vulkan device {} lacks",
              quote(kernel.name), missing, quote(properties.deviceName));
}

int32_t VulkanContext::full_subgroup_size(int64_t threads) const {
  return threads % full_subgroup_size_ == 0 ? full_subgroup_size_ : 1;
}

}  // namespace ferrule::runtime
