// Shares device memory with CUDA: CUDA reads what a vkferry kernel wrote, and then the reverse.
#include <algorithm>
#include <cstring>
#include <numeric>
#include <vector>

#include "../example.hpp"
#include "../scale.hpp"
#include "cuda_driver.hpp"

namespace {

/// CUDA and Vulkan number devices differently, but give them the same UUID.
int same_device(const cuda::Driver& cu, const VkfDeviceProperties& properties) {
  int count = 0;
  cu("cuDeviceGetCount", &count);
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    int device = 0;
    std::uint8_t uuid[sizeof properties.uuid];
    cu("cuDeviceGet", &device, ordinal);
    cu("cuDeviceGetUuid_v2", &uuid, device);
    if (std::memcmp(uuid, properties.uuid, sizeof uuid) == 0) return device;
  }
  throw Skipped(std::string(properties.name) + " is no CUDA device; VKFERRY_DEVICE picks another");
}

void share_with_cuda() {
  const cuda::Driver cu;
  const vkferry::Context context(load_vkferry());
  const VkfDeviceProperties properties = context.properties();
  const int device = same_device(cu, properties);
  void* cuda_context = nullptr;
  cu("cuDevicePrimaryCtxRetain", &cuda_context, device);
  cu("cuCtxSetCurrent", cuda_context);

  constexpr std::uint32_t count = 1 << 20;
  vkferry::Buffer<float> shared(context, vkferry::Memory::device, count, VKF_ALLOC_EXPORTABLE);
  const VkfExport exported = context.export_memory(shared.data());

  cuda::ImportDesc handle;  // An opaque descriptor, with CUDA_EXTERNAL_MEMORY_DEDICATED.
  handle.fd = exported.fd;  // Once the import succeeds, CUDA owns the descriptor.
  handle.size = exported.memory_size;
  void* external = nullptr;
  cu("cuImportExternalMemory", &external, &handle);

  cuda::MapDesc whole;
  whole.size = exported.memory_size;
  cuda::DevicePointer mapped = 0;
  cu("cuExternalMemoryGetMappedBuffer", &mapped, external, &whole);
  const cuda::DevicePointer in_cuda = mapped + exported.offset;

  const vkferry::Stream stream(context);
  const vkferry::Kernel scale(context, scale_spv);
  vkferry::Buffer<float> source(context, vkferry::Memory::host, count);
  std::iota(source.begin(), source.end(), 0.0f);
  stream.launch(scale, scale_groups(count), ScaleArgs{nullptr, nullptr, count, 3.0f},
                vkferry::reads(source).as(&ScaleArgs::source),
                vkferry::overwrites(shared).as(&ScaleArgs::result));
  stream.synchronize();  // Neither runtime knows of the other's work.

  std::vector<float> seen(count);
  cu("cuMemcpyDtoH_v2", seen.data(), in_cuda, shared.size_bytes());
  require(std::equal(seen.begin(), seen.end(), source.begin(),
                     [](float tripled, float value) { return tripled == 3.0f * value; }),
          "CUDA does not see what vkferry wrote");
  std::printf("%s: CUDA read all %u values that a vkferry kernel wrote\n", properties.name, count);

  constexpr unsigned bits_of_one = 0x3f800000;
  cu("cuMemsetD32_v2", in_cuda, bits_of_one, shared.size());
  cu("cuCtxSynchronize");
  context.copy(seen, shared);
  require(seen == std::vector<float>(count, 1.0f), "vkferry does not see what CUDA wrote");
  std::printf("%s: vkferry read all %u values that CUDA wrote\n", properties.name, count);

  cu("cuMemFree_v2", mapped);
  cu("cuDestroyExternalMemory", external);
  cu("cuDevicePrimaryCtxRelease_v2", device);
}

}  // namespace

int main() { return run_example(share_with_cuda); }
