// vkferry as a backend of vecmem: memory resources, copies and events.
// SPDX-License-Identifier: MIT OR Apache-2.0
//
// Header-only; link vecmem::core. The classes are named as in vecmem's own backends.
//
// vecmem's views and jagged containers store pointers inside their data, so the resources here
// allocate with VKF_ALLOC_SAME_ADDRESS: those pointers work in kernels on the resource's device.
// Where host memory cannot have that, as on AMD, kernels can follow pointers only into device memory.

#ifndef VKFERRY_VECMEM_HPP
#define VKFERRY_VECMEM_HPP

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vecmem/memory/memory_resource.hpp>
#include <vecmem/utils/abstract_event.hpp>
#include <vecmem/utils/copy.hpp>

#include "vkferry.hpp"

namespace vkferry_vecmem {
namespace detail {

inline bool has_same_address(const vkferry::Context& context, std::int32_t device,
                             vkferry::Memory kind) {
  return context.properties(device).same_address_kinds >> static_cast<std::uint32_t>(kind) & 1;
}

/// Allocates with the same address where the device has that for the kind.
template <vkferry::Memory Kind>
class resource : public vkferry::detail::Resource {
 public:
  explicit resource(const vkferry::Context& context, std::int32_t device = 0)
      : Resource(context, Kind, device,
                 has_same_address(context, device, Kind) ? VKF_ALLOC_SAME_ADDRESS : 0) {}

 protected:
  void* do_allocate(std::size_t size, std::size_t alignment) override {
    // vecmem requires this of every resource.
    if (size == 0) {
      throw vkferry::BadAlloc(
          vkferry::Error(VKF_ERROR_INVALID_ARGUMENT, "a vecmem resource cannot allocate 0 bytes"));
    }
    return Resource::do_allocate(size, alignment);
  }
};

/// As vecmem's own events do, it waits in its destructor unless it was waited for or ignored.
class event final : public vecmem::abstract_event {
 public:
  explicit event(vkferry::Event recorded) noexcept : event_(std::move(recorded)) {}

  ~event() override {
    // A destructor cannot throw, and a lost context shows in the next call anyway.
    if (event_) event_.library()->event_wait(event_.get(), UINT64_MAX);
  }

  void wait() override {
    if (event_) event_.wait();
    ignore();
  }

  // Without `override`, since the base class of older vecmem releases lacks it.
#if defined(__clang__)
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Winconsistent-missing-override"
#endif
  bool is_ready() const { return !event_ || event_.ready(); }
#if defined(__clang__)
#pragma clang diagnostic pop
#endif

  void ignore() override { event_ = {}; }

 private:
  vkferry::Event event_;
};

}  // namespace detail

/// Device memory, which the host must not touch.
class device_memory_resource final : public detail::resource<vkferry::Memory::device> {
 public:
  using resource::resource;
};

/// Pinned host memory.
class host_memory_resource final : public detail::resource<vkferry::Memory::host> {
 public:
  using resource::resource;
};

/// Memory that both the host and kernels touch, in place of vecmem's managed and shared resources.
///
/// It is host memory, which kernels reach over the bus. It cannot be VKF_MEMORY_MANAGED: vecmem's
/// users read after a plain wait, and their launches do not list the memory that they use.
/// Allocating throws vkferry::BadAlloc on a device whose host memory cannot have the same address.
class shared_memory_resource final : public detail::resource<vkferry::Memory::host> {
 public:
  explicit shared_memory_resource(const vkferry::Context& context, std::int32_t device = 0)
      : resource(context, device),
        is_offered_(detail::has_same_address(context, device, vkferry::Memory::host)) {}

 private:
  void* do_allocate(std::size_t size, std::size_t alignment) override {
    if (!is_offered_) {
      throw vkferry::BadAlloc(vkferry::Error(
          VKF_ERROR_UNSUPPORTED,
          "this device has no shared memory resource, since its kernels cannot follow pointers into "
          "host memory; copy between host_memory_resource and device_memory_resource instead"));
    }
    return resource::do_allocate(size, alignment);
  }

  bool is_offered_;
};

/// Copies that come after the context's earlier work, and are complete on return. The direction
/// follows from the pointers, so the copy type is ignored. Failures throw vkferry::Error.
class copy : public vecmem::copy {
 public:
  explicit copy(const vkferry::Context& context)
      : library_(context.library()), context_(context.get()) {}

 protected:
  void do_copy(std::size_t size, const void* from, void* to, type::copy_type) const override {
    library_.call(&VkfApi::mem_copy, context_, to, from, size);
  }

  void do_memset(std::size_t size, void* ptr, int value) const override {
    library_.call(&VkfApi::mem_set, context_, ptr, static_cast<std::uint8_t>(value), size);
  }

 private:
  vkferry::Library library_;
  VkfContext* context_;
};

/// Copies in the order of a stream, which it does not own. Each operation returns an event.
class async_copy : public vecmem::copy {
 public:
  explicit async_copy(const vkferry::Stream& stream)
      : library_(stream.library()), context_(stream.context()), stream_(stream.get()) {}

 protected:
  void do_copy(std::size_t size, const void* from, void* to, type::copy_type) const override {
    library_.call(&VkfApi::mem_copy_async, stream_, to, from, size);
  }

  void do_memset(std::size_t size, void* ptr, int value) const override {
    library_.call(&VkfApi::mem_set_async, stream_, ptr, static_cast<std::uint8_t>(value), size);
  }

  event_type create_event() const override {
    vkferry::Event event(library_, context_);
    library_.call(&VkfApi::event_record, event.get(), stream_);
    return std::make_unique<detail::event>(std::move(event));
  }

 private:
  vkferry::Library library_;
  VkfContext* context_;
  VkfStream* stream_;
};

}  // namespace vkferry_vecmem

#endif
