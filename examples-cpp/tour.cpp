// The manual's short samples, each with a check of what the manual says about it.
#include <algorithm>
#include <memory_resource>
#include <vector>

#include "example.hpp"
#include "scale.hpp"

namespace {

using vkferry::Buffer;
using vkferry::Context;
using vkferry::Memory;
using vkferry::Stream;

constexpr std::uint32_t count = 4096;

bool all_are(vkferry::Span<const float> values, float expected) {
  return values.size() == count &&
         std::all_of(values.begin(), values.end(), [&](float value) { return value == expected; });
}

void use_a_pinned_container(const Context& context, const Stream& stream) {
  vkferry::HostResource pinned(context);
  std::pmr::vector<float> energies(count, &pinned);
  stream.fill(energies, 1.5f);
  stream.synchronize();
  require(all_are(energies, 1.5f), "the container was not filled");
}

void register_a_vector(const Context& context, const Stream& stream) {
  Buffer<float> on_device(context, Memory::device, count);

  std::vector<float> samples(count, 3.0f);
  const vkferry::Registration registration(context, samples);
  stream.copy(on_device, samples);  // Returns at once; leave `samples` alone until it is done.
  stream.synchronize();

  std::vector<float> back(count);
  context.copy(back, on_device);
  require(all_are(back, 3.0f), "the registered vector did not arrive");
}

void read_managed_memory(const Context& context, const Stream& stream) {
  const vkferry::Kernel scale(context, scale_spv);

  Buffer<float> image(context, Memory::managed, count);
  std::fill(image.begin(), image.end(), 2.0f);  // A new allocation belongs to the host.
  stream.launch(scale, scale_groups(count), ScaleArgs{nullptr, nullptr, count, 4.0f},
                vkferry::reads(image).as(&ScaleArgs::source),
                vkferry::updates(image).as(&ScaleArgs::result));
  stream.acquire_host(image, vkferry::Access::read);  // Synchronising alone brings nothing back.
  stream.synchronize();
  require(all_are(image, 8.0f), "the managed image did not come back");
}

void sweep_a_large_array(const Context& context, const Stream& compute) {
  const vkferry::Kernel scale(context, scale_spv);
  constexpr std::uint32_t slab = count / 4;
  Buffer<float> volume(context, Memory::managed, count);
  std::fill(volume.begin(), volume.end(), 2.0f);

  const Stream ahead(context);
  for (std::size_t at = 0; at < volume.size(); at += slab) {
    if (at + slab < volume.size()) ahead.prefetch(volume.subspan(at + slab, slab), 0);
    const auto part = volume.subspan(at, slab);
    compute.launch(scale, scale_groups(slab), ScaleArgs{nullptr, nullptr, slab, 3.0f},
                   vkferry::reads(part).as(&ScaleArgs::source),
                   vkferry::updates(part).as(&ScaleArgs::result));
  }
  compute.acquire_host(volume, vkferry::Access::read);
  compute.synchronize();
  require(all_are(volume, 6.0f), "the sweep missed a slab");
}

void order_two_streams(const Context& context, const Stream& producer) {
  const Stream consumer(context);
  Buffer<float> on_device(context, Memory::device, count);
  Buffer<float> on_host(context, Memory::host, count);
  bool arrived = false;

  const vkferry::Event filled(context);
  producer.fill(on_device, 5.0f);
  producer.record(filled);
  consumer.wait(filled);  // The host does not wait.
  consumer.copy(on_host, on_device);
  consumer.callback(
      [&](VkfStatus status) { arrived = status == VKF_OK && all_are(on_host, 5.0f); });
  consumer.synchronize();
  require(arrived, "the consumer overtook the producer");
}

void allocate_in_stream_order(const Context& context, const Stream& stream) {
  Buffer<float> on_host(context, Memory::host, count);

  Buffer<float> scratch(stream, Memory::device, count);
  stream.fill(scratch, 6.0f);
  stream.copy(on_host, scratch);
  scratch.free_on(stream);  // The stream's next allocation may have the same bytes.

  stream.synchronize();
  require(all_are(on_host, 6.0f), "the scratch memory was reused too early");
}

void tour() {
  const Context context(load_vkferry());
  const Stream stream(context);
  use_a_pinned_container(context, stream);
  register_a_vector(context, stream);
  read_managed_memory(context, stream);
  sweep_a_large_array(context, stream);
  order_two_streams(context, stream);
  allocate_in_stream_order(context, stream);
  std::printf("%s: every sample gave its result\n", context.properties().name);
}

}  // namespace

int main() { return run_example(tour); }
