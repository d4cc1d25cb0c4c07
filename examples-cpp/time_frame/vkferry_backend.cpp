// The backend on vkferry, built as a plugin.
#include <vector>

#include "../example.hpp"
#include "backend.hpp"
#include "summarise.spv.h"

namespace {

class VkferryBackend final : public Backend {
 public:
  explicit VkferryBackend(unsigned stream_count) {
    while (streams_.size() < stream_count) streams_.emplace_back(context_);
  }

  void register_memory(void* ptr, std::size_t size) override {
    registrations_.emplace_back(context_, vkferry::Span(static_cast<std::byte*>(ptr), size));
  }

  std::byte* allocate_pool(std::size_t size) override {
    pools_.emplace_back(context_, vkferry::Memory::device, size, VKF_ALLOC_SAME_ADDRESS);
    return pools_.back().data();
  }

  void copy(unsigned stream, void* dst, const void* src, std::size_t size) override {
    streams_.at(stream).copy_bytes(dst, src, size);
  }

  void summarise(unsigned stream, const PageTask* tasks, std::uint32_t count) override {
    struct Args {
      const PageTask* tasks;
    };
    streams_.at(stream).launch(kernel_, count, Args{tasks});
  }

  void synchronize() override { context_.synchronize(); }

  std::string report() const override {
    std::string text = context_.properties().name;
    for (std::uint32_t route = 0; const char* name = context_.library()->route_name(route);
         ++route) {
      const std::uint64_t copies = context_.route_stats(route).operations;
      if (copies > 0) text += "; " + std::to_string(copies) + " copies by the " + name + " route";
    }
    return text;
  }

 private:
  vkferry::Context context_{load_vkferry()};
  vkferry::Kernel kernel_{context_, summarise_spv};
  std::vector<vkferry::Stream> streams_;
  std::vector<vkferry::Buffer<std::byte>> pools_;
  std::vector<vkferry::Registration> registrations_;
};

}  // namespace

Backend* create_backend(unsigned stream_count) { return new VkferryBackend(stream_count); }
