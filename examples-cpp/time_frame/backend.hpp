// What the framework asks of a GPU backend. A plugin implements it; nothing else names vkferry.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

/// What the kernel finds in one page.
struct Summary {
  std::uint32_t hits, charge, peak;
};

/// The kernel's work on one page. The pointers are into the pool.
struct PageTask {
  const std::uint32_t* samples;
  Summary* summary;
  std::uint32_t sample_count;
  std::uint32_t threshold;
};

/// Failures throw a std::exception. Work on one stream runs in order.
class Backend {
 public:
  virtual ~Backend() = default;

  /// The device, and how the traffic has travelled so far.
  virtual std::string report() const = 0;

  /// The memory must outlive the backend.
  virtual void register_memory(void* ptr, std::size_t size) = 0;

  /// Device memory that lasts as long as the backend. Pointers into it also work in kernels.
  virtual std::byte* allocate_pool(std::size_t size) = 0;

  virtual void copy(unsigned stream, void* dst, const void* src, std::size_t size) = 0;
  virtual void summarise(unsigned stream, const PageTask* tasks, std::uint32_t count) = 0;
  virtual void synchronize() = 0;
};

/// The plugin's only export.
extern "C" __attribute__((visibility("default"))) Backend* create_backend(unsigned stream_count);
