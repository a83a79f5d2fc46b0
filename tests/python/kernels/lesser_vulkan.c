// Stands in front of the Vulkan loader at REAL_LOADER, and hides the features that $LACKS names. It prints
// whether each pipeline requires full subgroups. One that does not is refused if it reads the built-in
// subgroup size, since a driver such as Intel's would then run fewer lanes than it reports.

#define VK_NO_PROTOTYPES
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <vulkan/vulkan_core.h>

static PFN_vkGetPhysicalDeviceFeatures2 real_features;
static PFN_vkGetPhysicalDeviceProperties2 real_properties;
static PFN_vkCreateShaderModule real_module;
static PFN_vkCreateComputePipelines real_pipelines;
static int reads_subgroup_size;

static void* part_of(void* chain, VkStructureType type) {
  VkBaseOutStructure* part = chain;
  while (part != NULL && part->sType != type) part = part->pNext;
  return part;
}

#define HIDE(chain, Type, TYPE, feature)                                      \
  do {                                                                        \
    Type* part = part_of(chain, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_##TYPE);    \
    if (part != NULL && strstr(getenv("LACKS"), #feature)) part->feature = 0; \
  } while (0)

static void features(VkPhysicalDevice device, VkPhysicalDeviceFeatures2* all) {
  real_features(device, all);
  HIDE(all, VkPhysicalDeviceVulkan12Features, VULKAN_1_2_FEATURES, storageBuffer8BitAccess);
  HIDE(all, VkPhysicalDeviceVulkan12Features, VULKAN_1_2_FEATURES, shaderInt8);
  HIDE(all, VkPhysicalDeviceSubgroupSizeControlFeaturesEXT, SUBGROUP_SIZE_CONTROL_FEATURES_EXT,
       computeFullSubgroups);
}

static void properties(VkPhysicalDevice device, VkPhysicalDeviceProperties2* all) {
  real_properties(device, all);
  HIDE(all, VkPhysicalDeviceVulkan12Properties, VULKAN_1_2_PROPERTIES, shaderSignedZeroInfNanPreserveFloat64);
}

static VkResult module(VkDevice device, const VkShaderModuleCreateInfo* info,
                       const VkAllocationCallbacks* allocator, VkShaderModule* made) {
  enum { load = 61, decorate = 71, built_in = 11, subgroup_size = 36 };
  const uint32_t* end = info->pCode + info->codeSize / 4;
  uint32_t variable = 0;
  reads_subgroup_size = 0;
  for (const uint32_t* at = info->pCode + 5; at < end; at += *at >> 16) {
    if (*at == (4 << 16 | decorate) && at[2] == built_in && at[3] == subgroup_size) variable = at[1];
    if ((*at & 0xFFFF) == load && at[3] == variable) reads_subgroup_size = 1;
  }
  return real_module(device, info, allocator, made);
}

static VkResult pipelines(VkDevice device, VkPipelineCache cache, uint32_t count,
                          const VkComputePipelineCreateInfo* info, const VkAllocationCallbacks* allocator,
                          VkPipeline* made) {
  int is_full = (info->stage.flags & VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT_EXT) != 0;
  if (reads_subgroup_size && !is_full) return VK_ERROR_UNKNOWN;
  puts(is_full ? "full" : "any");
  return real_pipelines(device, cache, count, info, allocator, made);
}

#define REPLACE(function, real, own) \
  if (strcmp(name, #function) == 0) return real = (PFN_##function)found, (PFN_vkVoidFunction)(own)

PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance, const char* name) {
  void* loader = dlopen(REAL_LOADER, RTLD_NOW | RTLD_DEEPBIND);
  PFN_vkVoidFunction found =
      ((PFN_vkGetInstanceProcAddr)dlsym(loader, "vkGetInstanceProcAddr"))(instance, name);
  REPLACE(vkGetPhysicalDeviceFeatures2, real_features, features);
  REPLACE(vkGetPhysicalDeviceProperties2, real_properties, properties);
  REPLACE(vkCreateShaderModule, real_module, module);
  REPLACE(vkCreateComputePipelines, real_pipelines, pipelines);
  return found;
}
