// Owners of allocations and registrations.
// SPDX-License-Identifier: MIT OR Apache-2.0

#ifndef VKFERRY_MEMORY_HPP
#define VKFERRY_MEMORY_HPP

#include <cstddef>
#include <cstdint>
#include <string>
#include <type_traits>

#include "stream.hpp"

namespace vkferry {

/// The kinds of memory that can be allocated.
enum class Memory : std::uint32_t {
  device = VKF_MEMORY_DEVICE,
  host = VKF_MEMORY_HOST,
  upload = VKF_MEMORY_UPLOAD,
  managed = VKF_MEMORY_MANAGED,
};

namespace detail {

/// What the owners of allocations share. Destroying one is safe with work pending.
template <class T>
class Allocation : public Owner<void, ReturnTo<&VkfApi::mem_free>> {
  static_assert(std::is_trivially_copyable_v<T> && !std::is_const_v<T>,
                "a buffer holds trivially copyable elements that are not const");

 public:
  T* data() noexcept { return static_cast<T*>(get()); }
  const T* data() const noexcept { return static_cast<const T*>(get()); }

  /// Frees in the order of this stream alone, which allows earlier reuse than the destructor does.
  void free_on(const Stream& stream) {
    stream.library().call(&VkfApi::mem_free_async, stream.get(), get());
    static_cast<void>(release());
  }

 protected:
  Allocation() = default;
  Allocation(const Library& library, VkfContext* context) : Owner(library, {context}) {}

  static std::size_t bytes_for(std::size_t count) {
    if (count > SIZE_MAX / sizeof(T)) {
      throw Error(VKF_ERROR_OUT_OF_MEMORY, std::to_string(count) + " elements of " +
                                               std::to_string(sizeof(T)) +
                                               " bytes are more than an address space holds");
    }
    return count * sizeof(T);
  }
};

}  // namespace detail

/// Owns `size()` elements, whose values start undefined. It is constructed from a kind, a count,
/// VKF_ALLOC_* flags and an alignment.
template <class T>
class Buffer : public detail::Allocation<T> {
 public:
  Buffer() = default;

  /// Allocates for the context's first device.
  Buffer(const Context& context, Memory kind, std::size_t size, std::uint32_t flags = 0,
         std::size_t alignment = 0)
      : Buffer(context, 0, kind, size, flags, alignment) {}

  Buffer(const Context& context, std::int32_t device, Memory kind, std::size_t size,
         std::uint32_t flags = 0, std::size_t alignment = 0)
      : detail::Allocation<T>(context.library(), context.get()), size_(size) {
    context.library().call(&VkfApi::mem_alloc, context.get(), device,
                           static_cast<std::uint32_t>(kind), this->bytes_for(size),
                           alignment_for(alignment), flags, this->out());
  }

  /// Allocates in stream order, for the stream's device, as vkf_mem_alloc_async does.
  Buffer(const Stream& stream, Memory kind, std::size_t size, std::uint32_t flags = 0,
         std::size_t alignment = 0)
      : detail::Allocation<T>(stream.library(), stream.context()), size_(size) {
    stream.library().call(&VkfApi::mem_alloc_async, stream.get(), static_cast<std::uint32_t>(kind),
                          this->bytes_for(size), alignment_for(alignment), flags, this->out());
  }

  using detail::Allocation<T>::data;
  std::size_t size() const noexcept { return data() ? size_ : 0; }
  std::size_t size_bytes() const noexcept { return size() * sizeof(T); }
  bool empty() const noexcept { return size() == 0; }

  Span<T> subspan(std::size_t offset, std::size_t count) {
    return Span<T>(*this).subspan(offset, count);
  }
  Span<const T> subspan(std::size_t offset, std::size_t count) const {
    return Span<const T>(*this).subspan(offset, count);
  }

  // Only for memory that the host may touch.
  T& operator[](std::size_t index) noexcept { return data()[index]; }
  const T& operator[](std::size_t index) const noexcept { return data()[index]; }
  T* begin() noexcept { return data(); }
  const T* begin() const noexcept { return data(); }
  T* end() noexcept { return data() + size(); }
  const T* end() const noexcept { return data() + size(); }

 private:
  /// Raises a valid alignment to the type's own. An invalid one is left for the library to refuse.
  static std::size_t alignment_for(std::size_t asked) noexcept {
    constexpr std::size_t library_default = 256;
    if (asked == 0) asked = library_default;
    const bool power_of_two = (asked & (asked - 1)) == 0;
    return power_of_two && asked < alignof(T) ? alignof(T) : asked;
  }

  std::size_t size_ = 0;
};

/// Owns `rows()` rows of `width()` elements, each on a 256-byte boundary, for Stream::copy_2d and
/// its kin. For a volume, ask for height * depth rows.
template <class T>
class PitchedBuffer : public detail::Allocation<T> {
  static_assert(alignof(T) <= 256, "rows are aligned to 256 bytes");

 public:
  PitchedBuffer() = default;

  /// Allocates for the context's first device.
  PitchedBuffer(const Context& context, Memory kind, std::size_t width, std::size_t rows,
                std::uint32_t flags = 0)
      : PitchedBuffer(context, 0, kind, width, rows, flags) {}

  PitchedBuffer(const Context& context, std::int32_t device, Memory kind, std::size_t width,
                std::size_t rows, std::uint32_t flags = 0)
      : detail::Allocation<T>(context.library(), context.get()), width_(width), rows_(rows) {
    context.library().call(&VkfApi::mem_alloc_pitched, context.get(), device,
                           static_cast<std::uint32_t>(kind), this->bytes_for(width), rows, flags,
                           this->out(), &pitch_);
  }

  std::size_t width() const noexcept { return *this ? width_ : 0; }
  std::size_t rows() const noexcept { return *this ? rows_ : 0; }

  /// The distance between rows, in bytes.
  std::size_t pitch() const noexcept { return pitch_; }

  /// All of it, the gaps between rows included, as for a launch's ranges.
  Span<std::byte> bytes() noexcept { return all_bytes(); }
  Span<const std::byte> bytes() const noexcept { return all_bytes(); }

  /// Throws VKF_ERROR_OUT_OF_RANGE past the last row.
  Span<T> row(std::size_t index) { return checked_row(index); }
  Span<const T> row(std::size_t index) const { return checked_row(index); }

 private:
  Span<std::byte> all_bytes() const noexcept {
    return {static_cast<std::byte*>(this->get()), rows() * pitch_};
  }

  Span<T> checked_row(std::size_t index) const {
    if (index >= rows()) {
      throw Error(VKF_ERROR_OUT_OF_RANGE, "there is no row " + std::to_string(index) +
                                              " in a buffer of " + std::to_string(rows()));
    }
    return {reinterpret_cast<T*>(all_bytes().data() + index * pitch_), width_};
  }

  std::size_t width_ = 0;
  std::size_t rows_ = 0;
  std::size_t pitch_ = 0;
};

/// Keeps the caller's own memory registered; declare it after that memory, so that it dies first.
/// Its destructor waits for the work that uses the memory, and so must not run inside a stream
/// callback: there the library refuses, and the memory stays registered. Of several that start at
/// the same address, the one that dies undoes the latest: destroy them in reverse order.
class Registration : public detail::Owner<const void, detail::ReturnTo<&VkfApi::host_unregister>> {
 public:
  Registration() = default;

  /// `flags` are VKF_REGISTER_* bits. With no elements it registers nothing, and is empty.
  template <class Elements>
  Registration(const Context& context, Elements&& elements, std::uint32_t flags = 0)
      : Owner(context.library(), {context.get()}) {
    static_assert(
        std::is_lvalue_reference_v<Elements> || std::is_trivially_destructible_v<Elements>,
        "a temporary container would be gone before it is unregistered");
    const Span span(elements);
    if (span.empty()) return;
    library().call(&VkfApi::host_register, context.get(), span.data(), span.size_bytes(), flags);
    *out() = span.data();
  }
};

}  // namespace vkferry

#endif
