// Kernels reach memory by address, so there are no descriptor sets.

#include <array>

#include "runtime/gpu/vulkan_context.h"
#include "support/scope_exit.h"

namespace ferrule::runtime {
namespace {

class VulkanDriver final : public Driver {
 public:
  VulkanDriver() {
    const VkPhysicalDeviceLimits& limits = vk_.properties.limits;
    properties = {vk_.properties.deviceName,
                  std::min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0]),
                  limits.maxComputeSharedMemorySize,
                  // More would overflow a thread's 32-bit number.
                  std::min<int64_t>(limits.maxComputeWorkGroupCount[0], 1 << 20)};
    VkCommandPoolCreateInfo pool{.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                 .queueFamilyIndex = vk_.queue_family};
    FERRULE_VK_CHECKED(vk_, vkCreateCommandPool, vk_.device, &pool, nullptr, &pool_);
    VkPushConstantRange arguments{VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(DeviceAddress)};
    VkPipelineLayoutCreateInfo layout{.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                      .pushConstantRangeCount = 1,
                                      .pPushConstantRanges = &arguments};
    FERRULE_VK_CHECKED(vk_, vkCreatePipelineLayout, vk_.device, &layout, nullptr, &layout_);
    staging_ = make_buffer(staging_bytes, /*for_host=*/true);
    staging = static_cast<std::byte*>(staging_->mapped);
  }

  DeviceAddress allocate(int64_t bytes) override {
    constexpr int64_t alignment = 256;
    std::unique_ptr<Allocation> block = make_buffer(bytes + alignment, /*for_host=*/false);
    DeviceAddress start = (block->address + alignment - 1) / alignment * alignment;
    blocks_[start] = std::move(block);
    return start;
  }
  void free(DeviceAddress block) noexcept override { blocks_.erase(block); }

  std::unique_ptr<Resource> load(const DeviceKernel& kernel) override {
    SpirvModule code = vk_.choose_module(kernel);
    // Kernels in older files ask for exact floats in f32 alone. They also shuffle as far as the built-in
    // size, in an order of threads that no driver promises, and with a size of 1 they use shared memory.
    code.preserve_special_floats();
    code.replace_subgroup_size(1);
    std::vector<uint32_t> words = code.words();
    VkShaderModuleCreateInfo source{.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                    .codeSize = words.size() * sizeof(uint32_t),
                                    .pCode = words.data()};
    VkShaderModule module = nullptr;
    FERRULE_VK_CHECKED(vk_, vkCreateShaderModule, vk_.device, &source, nullptr, &module);
    ScopeExit drop_module([&] { FERRULE_VK(vk_, vkDestroyShaderModule)(vk_.device, module, nullptr); });

    bool shuffles = code.declares(SpirvModule::Capability::GroupNonUniformShuffle);
    int32_t subgroup_size = shuffles ? vk_.full_subgroup_size(kernel.threads) : 1;
    VkPipelineShaderStageCreateFlags flags = 0;
    if (subgroup_size > 1) flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT_EXT;
    const std::array<int32_t, 2> values = {vk_.limits_loops ? 1 : 0, subgroup_size};
    const std::array<VkSpecializationMapEntry, 2> entries = {
        {{0, 0, sizeof(int32_t)}, {1, sizeof(int32_t), sizeof(int32_t)}}};
    VkSpecializationInfo constants{entries.size(), entries.data(), sizeof values, values.data()};
    VkComputePipelineCreateInfo info{.sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
                                     .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                                               .flags = flags,
                                               .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                                               .module = module,
                                               .pName = "main",
                                               .pSpecializationInfo = &constants},
                                     .layout = layout_};
    auto loaded = std::make_unique<Pipeline>(vk_);
    FERRULE_VK_CHECKED(vk_, vkCreateComputePipelines, vk_.device, nullptr, 1, &info, nullptr,
                       &loaded->handle);
    return loaded;
  }

  std::unique_ptr<Resource> record(std::span<const Dispatch> dispatches) override {
    auto commands = std::make_unique<Commands>(*this);
    for (const Dispatch& dispatch : dispatches) commands->dispatch(dispatch);
    commands->end();
    return commands;
  }

  void upload(DeviceAddress to, int64_t offset, int64_t bytes) override {
    transfers().copy(locate(to), staged(offset), bytes);
  }
  void download(int64_t offset, DeviceAddress from, int64_t bytes) override {
    transfers().copy(staged(offset), locate(from), bytes);
  }
  void copy(DeviceAddress to, DeviceAddress from, int64_t bytes) override {
    transfers().copy(locate(to), locate(from), bytes);
  }
  void replay(Resource& recording) override { queue_.push_back(static_cast<Commands&>(recording).handle()); }

  void wait() override {
    std::vector<VkCommandBuffer> queue = std::exchange(queue_, {});
    std::vector<std::unique_ptr<Commands>> transfers = std::exchange(transfers_, {});
    for (const auto& commands : transfers) commands->end();
    VkSubmitInfo submission{.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                            .commandBufferCount = static_cast<uint32_t>(queue.size()),
                            .pCommandBuffers = queue.data()};
    FERRULE_VK_CHECKED(vk_, vkQueueSubmit, vk_.queue, 1, &submission, nullptr);
    FERRULE_VK_CHECKED(vk_, vkQueueWaitIdle, vk_.queue);
  }

 private:
  struct Allocation final : Resource {
    explicit Allocation(const VulkanContext& vk) : vk(vk) {}
    ~Allocation() override {
      FERRULE_VK(vk, vkDestroyBuffer)(vk.device, buffer, nullptr);
      FERRULE_VK(vk, vkFreeMemory)(vk.device, memory, nullptr);
    }

    const VulkanContext& vk;
    VkBuffer buffer = nullptr;
    VkDeviceMemory memory = nullptr;
    DeviceAddress address = 0;
    void* mapped = nullptr;
  };

  struct Location {
    VkBuffer buffer;
    VkDeviceSize offset = 0;
  };

  struct Pipeline final : Resource {
    explicit Pipeline(const VulkanContext& vk) : vk(vk) {}
    ~Pipeline() override { FERRULE_VK(vk, vkDestroyPipeline)(vk.device, handle, nullptr); }

    const VulkanContext& vk;
    VkPipeline handle = nullptr;
  };

  /// A command buffer in which each command that waits sees what all earlier ones wrote.
  class Commands final : public Resource {
   public:
    explicit Commands(const VulkanDriver& driver) : driver_(driver), vk_(driver.vk_) {
      VkCommandBufferAllocateInfo one{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                      .commandPool = driver.pool_,
                                      .commandBufferCount = 1};
      FERRULE_VK_CHECKED(vk_, vkAllocateCommandBuffers, vk_.device, &one, &handle_);
      VkCommandBufferBeginInfo begin{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
      FERRULE_VK_CHECKED(vk_, vkBeginCommandBuffer, handle_, &begin);
    }
    ~Commands() override { FERRULE_VK(vk_, vkFreeCommandBuffers)(vk_.device, driver_.pool_, 1, &handle_); }

    VkCommandBuffer handle() const { return handle_; }

    void copy(Location to, Location from, int64_t bytes) {
      order();
      VkBufferCopy span{from.offset, to.offset, static_cast<VkDeviceSize>(bytes)};
      FERRULE_VK(vk_, vkCmdCopyBuffer)(handle_, from.buffer, to.buffer, 1, &span);
    }

    void dispatch(const Dispatch& launch) {
      if (launch.waits) order();
      FERRULE_VK(vk_, vkCmdBindPipeline)(handle_, VK_PIPELINE_BIND_POINT_COMPUTE,
                                         static_cast<const Pipeline*>(launch.kernel)->handle);
      FERRULE_VK(vk_, vkCmdPushConstants)(handle_, driver_.layout_, VK_SHADER_STAGE_COMPUTE_BIT, 0,
                                          sizeof launch.arguments, &launch.arguments);
      FERRULE_VK(vk_, vkCmdDispatch)(handle_, launch.blocks, 1, 1);
    }

    void end() {
      order();
      FERRULE_VK_CHECKED(vk_, vkEndCommandBuffer, handle_);
    }

   private:
    void order() {
      constexpr VkPipelineStageFlags stages =
          VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
      VkMemoryBarrier barrier{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, VK_ACCESS_MEMORY_WRITE_BIT,
                              VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT};
      FERRULE_VK(vk_, vkCmdPipelineBarrier)(handle_, stages, stages | VK_PIPELINE_STAGE_HOST_BIT, 0, 1,
                                            &barrier, 0, nullptr, 0, nullptr);
    }

    const VulkanDriver& driver_;
    const VulkanContext& vk_;
    VkCommandBuffer handle_ = nullptr;
  };

  /// The first that has all the flags of the first choice that any has.
  uint32_t memory_type(uint32_t allowed, std::initializer_list<VkMemoryPropertyFlags> choices) const {
    for (VkMemoryPropertyFlags wanted : choices) {
      for (uint32_t i = 0; i < vk_.memory.memoryTypeCount; ++i) {
        if ((allowed >> i & 1) != 0 && (vk_.memory.memoryTypes[i].propertyFlags & wanted) == wanted) return i;
      }
    }
    FERRULE_UNREACHABLE();  // Vulkan promises a type for each last choice.
  }

  std::unique_ptr<Allocation> make_buffer(int64_t bytes, bool for_host) {
    if (bytes > static_cast<int64_t>(vk_.largest_allocation)) throw out_of_device_memory(bytes);
    auto block = std::make_unique<Allocation>(vk_);
    VkBufferCreateInfo info{.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                            .size = static_cast<VkDeviceSize>(bytes),
                            .usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT};
    if (!for_host)
      info.usage |= VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT;
    FERRULE_VK_CHECKED(vk_, vkCreateBuffer, vk_.device, &info, nullptr, &block->buffer);

    VkMemoryRequirements needs;
    FERRULE_VK(vk_, vkGetBufferMemoryRequirements)(vk_.device, block->buffer, &needs);
    constexpr VkMemoryPropertyFlags visible =
        VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
    uint32_t type =
        for_host ? memory_type(needs.memoryTypeBits, {visible | VK_MEMORY_PROPERTY_HOST_CACHED_BIT, visible})
                 : memory_type(needs.memoryTypeBits, {VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT});
    VkMemoryAllocateFlagsInfo addressed{.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                        .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
    VkMemoryAllocateInfo request{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, for_host ? nullptr : &addressed,
                                 needs.size, type};
    if (needs.size > vk_.memory.memoryHeaps[vk_.memory.memoryTypes[type].heapIndex].size ||
        FERRULE_VK(vk_, vkAllocateMemory)(vk_.device, &request, nullptr, &block->memory) != VK_SUCCESS)
      throw out_of_device_memory(bytes);
    FERRULE_VK_CHECKED(vk_, vkBindBufferMemory, vk_.device, block->buffer, block->memory, 0);

    if (for_host) {
      FERRULE_VK_CHECKED(vk_, vkMapMemory, vk_.device, block->memory, 0, VK_WHOLE_SIZE, 0, &block->mapped);
    } else {
      VkBufferDeviceAddressInfo which{VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO, nullptr, block->buffer};
      block->address = FERRULE_VK(vk_, vkGetBufferDeviceAddress)(vk_.device, &which);
    }
    return block;
  }

  Location locate(DeviceAddress address) const {
    const Allocation& block = *std::prev(blocks_.upper_bound(address))->second;
    return {block.buffer, address - block.address};
  }

  Location staged(int64_t offset) const { return {staging_->buffer, static_cast<VkDeviceSize>(offset)}; }

  /// The open command buffer at the end of the queue.
  Commands& transfers() {
    if (transfers_.empty() || transfers_.back()->handle() != queue_.back())
      queue_.push_back(transfers_.emplace_back(std::make_unique<Commands>(*this))->handle());
    return *transfers_.back();
  }

  VulkanContext vk_;
  VkCommandPool pool_ = nullptr;
  VkPipelineLayout layout_ = nullptr;
  std::unique_ptr<Allocation> staging_;
  std::map<DeviceAddress, std::unique_ptr<Allocation>> blocks_;
  std::vector<VkCommandBuffer> queue_;  ///< It is submitted as a whole, by `wait`.
  std::vector<std::unique_ptr<Commands>> transfers_;
};

}  // namespace

std::unique_ptr<Driver> open_vulkan() { return std::make_unique<VulkanDriver>(); }

}  // namespace ferrule::runtime
