// std::pmr memory resources.
// SPDX-License-Identifier: MIT OR Apache-2.0

#ifndef VKFERRY_RESOURCE_HPP
#define VKFERRY_RESOURCE_HPP

#include <cstddef>
#include <cstdint>
#include <memory_resource>
#include <new>

#include "memory.hpp"

namespace vkferry {

/// What a memory resource throws: a std::bad_alloc that carries the library's sentence.
class BadAlloc : public std::bad_alloc {
 public:
  explicit BadAlloc(const Error& cause) noexcept : cause_(cause) {}

  const char* what() const noexcept override { return cause_.what(); }
  VkfStatus status() const noexcept { return cause_.status(); }

 private:
  Error cause_;
};

namespace detail {

/// Allocates one kind from a context's pools. It is thread-safe, and equal only to itself.
class Resource : public std::pmr::memory_resource {
 public:
  Resource(const Resource&) = delete;
  Resource& operator=(const Resource&) = delete;

 protected:
  Resource(const Context& context, Memory kind, std::int32_t device, std::uint32_t flags)
      : library_(context.library()),
        context_(context.get()),
        kind_(kind),
        device_(device),
        flags_(flags) {}

  void* do_allocate(std::size_t size, std::size_t alignment) override {
    void* ptr = nullptr;
    try {
      // A resource may not return null, which is what the library gives for 0 bytes.
      library_.call(&VkfApi::mem_alloc, context_, device_, static_cast<std::uint32_t>(kind_),
                    size == 0 ? 1 : size, alignment, flags_, &ptr);
    } catch (const Error& error) {
      throw BadAlloc(error);
    }
    return ptr;
  }

  /// Containers call this from destructors, also after the context is gone, so it cannot throw.
  void do_deallocate(void* ptr, std::size_t, std::size_t) override {
    library_->mem_free(context_, ptr);
  }

  bool do_is_equal(const std::pmr::memory_resource& other) const noexcept override {
    return this == &other;
  }

 private:
  Library library_;
  VkfContext* context_;
  Memory kind_;
  std::int32_t device_;
  std::uint32_t flags_;
};

template <Memory Kind>
class ResourceOf : public Resource {
 public:
  /// `flags` are VKF_ALLOC_* bits.
  explicit ResourceOf(const Context& context, std::int32_t device = 0, std::uint32_t flags = 0)
      : Resource(context, Kind, device, flags) {}
};

}  // namespace detail

/// Cached host memory that copies and kernels reach without staging.
using HostResource = detail::ResourceOf<Memory::host>;

/// Memory for the host to write and kernels to read. A container that grows reads it, slowly.
using UploadResource = detail::ResourceOf<Memory::upload>;

/// Managed memory. After a stream has used a container, call Stream::acquire_host and wait before
/// touching it again; growing and shrinking count as touching.
using ManagedResource = detail::ResourceOf<Memory::managed>;

}  // namespace vkferry

#endif
