#pragma once

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include <map>

#include "runtime/gpu/driver.h"
#include "support/spirv.h"

namespace ferrule::runtime {

/// A Vulkan device with one compute queue, and every feature that kernels may need and that it has.
class VulkanContext {
 public:
  /// Takes the device that FERRULE_VULKAN_DEVICE numbers, or else the most capable kind.
  VulkanContext();

  /// The first of the kernel's modules that this device can run. Throws if there is none.
  SpirvModule choose_module(const DeviceKernel& kernel) const;
  /// How many threads can shuffle with each other in a block of `threads`, if its pipeline requires full
  /// subgroups. It is 1 where that cannot be required.
  int32_t full_subgroup_size(int64_t threads) const;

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
  bool has_extension(VkPhysicalDevice physical, std::string_view name) const;
  void create_device(VkPhysicalDevice physical);
  /// The name of a feature that the module needs and the device lacks, or null.
  const char* missing_feature(const SpirvModule& module) const;

  PFN_vkGetInstanceProcAddr find_ = nullptr;
  VkInstance instance_ = nullptr;
  std::map<SpirvModule::Capability, Feature> features_;
  std::map<uint32_t, Feature> exact_floats_;  ///< By their width.
  int32_t full_subgroup_size_ = 1;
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
