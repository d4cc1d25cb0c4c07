// Runs a Vulkan pipeline of the program's own, with descriptors, between two copies on a stream.
#define VK_NO_PROTOTYPES
#include <vulkan/vulkan.h>

#include <array>
#include <numeric>

#include "../example.hpp"
#include "pedestal.spv.h"

namespace {

/// Looks up a Vulkan function with its own type. The program does not link the Vulkan loader.
#define VULKAN(native, name)                                                \
  reinterpret_cast<PFN_##name>(reinterpret_cast<PFN_vkGetInstanceProcAddr>( \
      (native).get_instance_proc_addr)(static_cast<VkInstance>((native).instance), #name))

template <class Struct>
Struct with_type(VkStructureType type) {
  Struct value{};
  value.sType = type;
  return value;
}

void check(VkResult result, const char* making) {
  require(result == VK_SUCCESS,
          std::string("cannot make the ") + making + ": VkResult " + std::to_string(result));
}

/// Computes signal = counts - level, with a fill and a dispatch. It must die before the context.
class Pedestal {
 public:
  using Bindings = std::array<VkDescriptorBufferInfo, 2>;
  static constexpr int level = 100;

  // Delegating makes the destructor run if a later step throws.
  explicit Pedestal(const vkferry::Context& context) : Pedestal(context.native_device()) {
    make_layout();
    make_pipeline();
  }

  Pedestal(const Pedestal&) = delete;
  Pedestal& operator=(const Pedestal&) = delete;

  ~Pedestal() {
    VULKAN(native_, vkDestroyPipeline)(device_, pipeline_, nullptr);
    VULKAN(native_, vkDestroyShaderModule)(device_, module_, nullptr);
    VULKAN(native_, vkDestroyPipelineLayout)(device_, layout_, nullptr);
    VULKAN(native_, vkDestroyDescriptorSetLayout)(device_, set_layout_, nullptr);
  }

  void record(VkCommandBuffer commands, const Bindings& buffers, std::uint32_t groups) const {
    const VkDescriptorBufferInfo& signal = buffers[1];
    VULKAN(native_, vkCmdFillBuffer)(commands, signal.buffer, signal.offset, signal.range, -level);
    record_barrier(commands);

    constexpr auto compute = VK_PIPELINE_BIND_POINT_COMPUTE;
    VULKAN(native_, vkCmdBindPipeline)(commands, compute, pipeline_);
    for (std::uint32_t binding = 0; binding < buffers.size(); ++binding) {
      auto write = with_type<VkWriteDescriptorSet>(VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET);
      write.dstBinding = binding;
      write.descriptorCount = 1;
      write.descriptorType = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER;
      write.pBufferInfo = &buffers[binding];
      VULKAN(native_, vkCmdPushDescriptorSetKHR)(commands, compute, layout_, 0, 1, &write);
    }
    VULKAN(native_, vkCmdDispatch)(commands, groups, 1, 1);
  }

 private:
  explicit Pedestal(const VkfNativeDevice& native)
      : native_(native), device_(static_cast<VkDevice>(native.device)) {}

  // The library orders the recording against the stream; within it, barriers are the caller's.
  void record_barrier(VkCommandBuffer commands) const {
    auto barrier = with_type<VkMemoryBarrier2KHR>(VK_STRUCTURE_TYPE_MEMORY_BARRIER_2_KHR);
    barrier.srcStageMask = VK_PIPELINE_STAGE_2_TRANSFER_BIT_KHR;
    barrier.srcAccessMask = VK_ACCESS_2_TRANSFER_WRITE_BIT_KHR;
    barrier.dstStageMask = VK_PIPELINE_STAGE_2_COMPUTE_SHADER_BIT_KHR;
    barrier.dstAccessMask = VK_ACCESS_2_SHADER_READ_BIT_KHR | VK_ACCESS_2_SHADER_WRITE_BIT_KHR;
    auto dependency = with_type<VkDependencyInfoKHR>(VK_STRUCTURE_TYPE_DEPENDENCY_INFO_KHR);
    dependency.memoryBarrierCount = 1;
    dependency.pMemoryBarriers = &barrier;
    VULKAN(native_, vkCmdPipelineBarrier2KHR)(commands, &dependency);
  }

  void make_layout() {
    const VkDescriptorSetLayoutBinding bindings[] = {
        {0, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1, VK_SHADER_STAGE_COMPUTE_BIT, nullptr},
        {1, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1, VK_SHADER_STAGE_COMPUTE_BIT, nullptr}};
    auto set = with_type<VkDescriptorSetLayoutCreateInfo>(
        VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO);
    set.flags = VK_DESCRIPTOR_SET_LAYOUT_CREATE_PUSH_DESCRIPTOR_BIT_KHR;
    set.bindingCount = 2;
    set.pBindings = bindings;
    check(VULKAN(native_, vkCreateDescriptorSetLayout)(device_, &set, nullptr, &set_layout_),
          "descriptor set layout");

    auto layout =
        with_type<VkPipelineLayoutCreateInfo>(VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO);
    layout.setLayoutCount = 1;
    layout.pSetLayouts = &set_layout_;
    check(VULKAN(native_, vkCreatePipelineLayout)(device_, &layout, nullptr, &layout_),
          "pipeline layout");
  }

  void make_pipeline() {
    auto code = with_type<VkShaderModuleCreateInfo>(VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO);
    code.codeSize = sizeof pedestal_spv;
    code.pCode = pedestal_spv;
    check(VULKAN(native_, vkCreateShaderModule)(device_, &code, nullptr, &module_), "shader");

    auto info =
        with_type<VkComputePipelineCreateInfo>(VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO);
    info.stage.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO;
    info.stage.stage = VK_SHADER_STAGE_COMPUTE_BIT;
    info.stage.module = module_;
    info.stage.pName = "main";
    info.layout = layout_;
    check(VULKAN(native_, vkCreateComputePipelines)(device_, {}, 1, &info, nullptr, &pipeline_),
          "pipeline");
  }

  VkfNativeDevice native_;
  VkDevice device_;
  VkDescriptorSetLayout set_layout_{};
  VkPipelineLayout layout_{};
  VkShaderModule module_{};
  VkPipeline pipeline_{};
};

vkferry::Context make_context(const vkferry::Library& library) try {
  VkPhysicalDeviceSynchronization2FeaturesKHR barriers{};
  barriers.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SYNCHRONIZATION_2_FEATURES_KHR;
  barriers.synchronization2 = VK_TRUE;

  vkferry::ContextOptions options;
  options.extensions = {VK_KHR_PUSH_DESCRIPTOR_EXTENSION_NAME,
                        VK_KHR_SYNCHRONIZATION_2_EXTENSION_NAME};
  options.features = {{&barriers, sizeof barriers}};
  return vkferry::Context(library, options);
} catch (const vkferry::Error& error) {
  if (error.status() == VKF_ERROR_UNSUPPORTED) throw Skipped(error.what());
  throw;
}

template <class T>
VkDescriptorBufferInfo describe(const vkferry::Context& context, const vkferry::Buffer<T>& buffer) {
  const VkfNativeBuffer native = context.native_buffer(buffer);
  return {reinterpret_cast<VkBuffer>(native.buffer), native.offset, buffer.size_bytes()};
}

void subtract_pedestal() {
  const vkferry::Context context = make_context(load_vkferry());
  const vkferry::Stream stream(context);
  const Pedestal pedestal(context);

  constexpr std::uint32_t count = 64 * 1000;
  vkferry::Buffer<int> raw(context, vkferry::Memory::host, count);
  vkferry::Buffer<int> counts(context, vkferry::Memory::device, count);
  vkferry::Buffer<int> signal(context, vkferry::Memory::managed, count);
  std::iota(raw.begin(), raw.end(), 0);

  const Pedestal::Bindings buffers{describe(context, counts), describe(context, signal)};
  stream.copy(counts, raw);
  stream.record_native(
      [&](void* commands) {
        pedestal.record(static_cast<VkCommandBuffer>(commands), buffers, count / 64);
      },
      vkferry::overwrites(signal));
  stream.acquire_host(signal, vkferry::Access::read);
  stream.synchronize();

  for (std::uint32_t i = 0; i < count; ++i) {
    if (signal[i] != raw[i] - Pedestal::level) {
      throw std::runtime_error("value " + std::to_string(i) + " is " + std::to_string(signal[i]));
    }
  }
  std::printf("%s: the program's own pipeline gave all %u values, in stream order\n",
              context.properties().name, count);
}

}  // namespace

int main() { return run_example(subtract_pedestal); }
