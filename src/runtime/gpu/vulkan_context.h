#pragma once

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include <map>

#include "runtime/gpu/driver.h"

namespace ferrule::runtime {

/// A Vulkan device with one compute queue, and every feature that kernels may need and that it has.
class VulkanContext {
 public:
  /// Takes the device that FERRULE_VULKAN_DEVICE numbers, or else the most capable kind.
  VulkanContext();

  /// Throws if the SPIR-V declares a capability that the device lacks.
  void require_capabilities(const DeviceKernel& kernel) const;

  PFN_vkVoidFunction find(const char* name) const { return find_(instance_, name); }

  VkDevice device = nullptr;
  VkQueue queue = nullptr;
  uint32_t queue_family = 0;
  VkPhysicalDeviceProperties properties{};
  VkPhysicalDeviceMemoryProperties memory{};
  VkDeviceSize largest_allocation = 0;
  bool limits_loops = false;

 private:
  struct Feature {
    const char* name;
    bool is_present;
  };

  void create_instance();
  VkPhysicalDevice choose_device();
  void create_device(VkPhysicalDevice physical);

  PFN_vkGetInstanceProcAddr find_ = nullptr;
  VkInstance instance_ = nullptr;
  std::map<uint32_t, Feature> features_;  ///< By SPIR-V's number for the capability.
};

void check_vulkan(VkResult result, const char* function);

}  // namespace ferrule::runtime

/// A Vulkan function, looked up once: a process has one context.
#define FERRULE_VK(context, name)                                                     \
  [&] {                                                                               \
    static const auto function = reinterpret_cast<PFN_##name>((context).find(#name)); \
    return function;                                                                  \
  }()
/// Calls one that gives a `VkResult`, and throws if that is an error.
#define FERRULE_VK_CHECKED(context, name, ...) check_vulkan(FERRULE_VK(context, name)(__VA_ARGS__), #name)
