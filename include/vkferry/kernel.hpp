// Kernels, and the memory that a launch uses.
// SPDX-License-Identifier: MIT OR Apache-2.0

#ifndef VKFERRY_KERNEL_HPP
#define VKFERRY_KERNEL_HPP

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "context.hpp"

namespace vkferry {

/// A specialisation constant, sized by its C++ type, which must match the shader's.
template <class T>
VkfConstant constant(std::uint32_t id, T value) noexcept {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) <= 8, "a constant is a bool or a number");
  if constexpr (std::is_same_v<T, bool>) {
    return {id, 4, value};
  } else if constexpr (std::is_integral_v<T>) {
    return {id, sizeof(T), static_cast<std::make_unsigned_t<T>>(value)};
  } else {
    std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t> bits;
    std::memcpy(&bits, &value, sizeof bits);
    return {id, sizeof(T), bits};
  }
}

/// The optional fields of VkfKernelDesc.
struct KernelOptions {
  const char* entry_point = nullptr;
  const char* name = nullptr;
  std::vector<VkfConstant> constants;
  /// VKF_KERNEL_* bits.
  std::uint64_t flags = 0;
};

/// Owns a VkfKernel.
class Kernel : public detail::Owner<VkfKernel, detail::Destroy<&VkfApi::kernel_destroy>> {
 public:
  Kernel() = default;

  Kernel(const Context& context, Span<const std::uint32_t> spirv, const KernelOptions& options = {})
      : Kernel(context, spirv.data(), spirv.size_bytes(), options) {}

  /// For a context with VKF_CONTEXT_PTX, whose devices have VKF_DEVICE_PTX.
  Kernel(const Context& context, std::string_view ptx, const KernelOptions& options = {})
      : Kernel(context, ptx.data(), ptx.size(), options) {}

  const std::vector<VkfArgInfo>& arg_info() const noexcept { return arg_info_; }

 private:
  Kernel(const Context& context, const void* module, std::size_t size, const KernelOptions& options)
      : Owner(context.library()) {
    VkfKernelDesc desc{};
    desc.struct_size = sizeof desc;
    desc.spirv = static_cast<const std::uint32_t*>(module);
    desc.spirv_size = size;
    desc.entry_point = options.entry_point;
    desc.constants = options.constants.data();
    desc.constant_count = options.constants.size();
    desc.name = options.name;
    desc.flags = options.flags;
    library().call(&VkfApi::kernel_create, context.get(), &desc, out());
    std::uint32_t count = 0;
    call(&VkfApi::kernel_arg_info, nullptr, 0u, &count);
    arg_info_.resize(count);
    call(&VkfApi::kernel_arg_info, arg_info_.data(), count, &count);
  }

  std::vector<VkfArgInfo> arg_info_;
};

/// A launch's counts of workgroups.
struct Groups {
  constexpr Groups(std::uint32_t count_x, std::uint32_t count_y = 1,
                   std::uint32_t count_z = 1) noexcept
      : x(count_x), y(count_y), z(count_z) {}

  std::uint32_t x, y, z;
};

/// The size of a call's workgroups. By default it is the module's.
struct GroupSize {
  constexpr GroupSize() noexcept = default;
  constexpr GroupSize(std::uint32_t size_x, std::uint32_t size_y = 1,
                      std::uint32_t size_z = 1) noexcept
      : x(size_x), y(size_y), z(size_z) {}

  /// With this many bytes of shared memory, as in VkfCall.shared_size.
  [[nodiscard]] constexpr GroupSize with_shared(std::uint32_t bytes) const noexcept {
    GroupSize size = *this;
    size.shared_size = bytes;
    return size;
  }

  std::uint32_t x = 0, y = 0, z = 0, shared_size = 0;
};

enum class Access : std::uint32_t {
  read = VKF_ACCESS_READ,
  read_write = VKF_ACCESS_READ_WRITE,
  overwrite = VKF_ACCESS_OVERWRITE,
};

/// A Use whose device address goes into a pointer member of the launch's arguments.
template <class Args, class Pointee>
struct BoundUse {
  VkfRange range;
  Pointee* Args::*member;
};

/// Memory that a launch uses, from reads, updates or overwrites.
template <class T>
struct Use {
  /// Has the launch put the device address of this memory into `member`.
  template <class Args, class Pointee>
  BoundUse<Args, Pointee> as(Pointee* Args::*member) const noexcept {
    static_assert(std::is_void_v<Pointee> || std::is_same_v<const Pointee, const T>,
                  "the argument must point to the range's element type");
    static_assert(std::is_const_v<Pointee> || !std::is_const_v<T>,
                  "memory that is only read needs an argument that points to const");
    return {range, member};
  }

  VkfRange range;
};

namespace detail {

template <class T>
Use<T> use(Span<T> span, Access access) noexcept {
  return {{span.data(), span.size_bytes(), static_cast<std::uint32_t>(access), VKF_NO_ARG}};
}

template <class Args, class T>
VkfRange bind(Args&, const Use<T>& use) noexcept {
  return use.range;
}

template <class Args, class Owner, class Pointee>
VkfRange bind(Args& args, const BoundUse<Owner, Pointee>& use) noexcept {
  static_assert(sizeof(Pointee*) == 8, "a device address has 64 bits");
  Pointee*& slot = args.*use.member;
  slot = nullptr;
  VkfRange range = use.range;
  range.arg_offset = static_cast<std::uint32_t>(reinterpret_cast<const char*>(&slot) -
                                                reinterpret_cast<const char*>(&args));
  return range;
}

/// The values and ranges of a call with at most N of each, which must outlive it.
template <std::size_t N>
class CallArguments {
 public:
  explicit CallArguments(const Kernel& kernel) noexcept : info_(kernel.arg_info()) {}

  template <class T>
  void add(const T& value) {
    static_assert(std::is_trivially_copyable_v<T> && !std::is_array_v<T>,
                  "an argument is passed by value: for memory, give its data() or reads(...)");
    if (count_ < info_.size()) check<T>(info_[count_]);
    values_[count_++] = const_cast<T*>(std::addressof(value));
  }

  void add(std::nullptr_t) { add(null_); }

  void add(const VkfRange& range) noexcept { ranges_[range_count_++] = range; }

  template <class T>
  void add(const Use<T>& use) {
    add(use.range.ptr);
    add(use.range);
  }

  VkfCall describe(Groups groups, GroupSize size) const noexcept {
    return {sizeof(VkfCall),          count_,           values_.data(), {groups.x, groups.y, groups.z},
            {size.x, size.y, size.z}, size.shared_size, range_count_,   ranges_.data()};
  }

 private:
  template <class T>
  void check(VkfArgInfo taken) const {
    const auto refuse = [&](const std::string& problem) {
      throw Error(VKF_ERROR_INVALID_ARGUMENT, "argument " + std::to_string(count_) + problem);
    };
    // A module does not tell the padding at the end of a struct.
    const std::size_t padding = std::is_class_v<T> ? alignof(T) - 1 : 0;
    if (sizeof(T) < taken.size || sizeof(T) > taken.size + padding)
      refuse(" has " + std::to_string(sizeof(T)) + " bytes, but the kernel takes " +
             std::to_string(taken.size));
    if (std::is_integral_v<T> && taken.kind == VKF_ARG_FLOAT)
      refuse(" is an integer, but the kernel takes a float");
    if (std::is_floating_point_v<T> && taken.kind == VKF_ARG_INTEGER)
      refuse(" is a float, but the kernel takes an integer");
  }

  static constexpr const void* null_ = nullptr;
  const std::vector<VkfArgInfo>& info_;
  std::array<void*, N> values_{};
  std::array<VkfRange, N> ranges_{};
  std::uint32_t count_ = 0, range_count_ = 0;
};

}  // namespace detail

/// The elements are only read.
template <class Elements>
auto reads(const Elements& elements) noexcept {
  return detail::use(Span<const detail::ElementOf<const Elements>>(elements), Access::read);
}

/// The elements are read and written.
template <class Elements>
auto updates(Elements&& elements) noexcept {
  return detail::use(detail::writable(elements), Access::read_write);
}

/// Every element is written, and none is read first.
template <class Elements>
auto overwrites(Elements&& elements) noexcept {
  return detail::use(detail::writable(elements), Access::overwrite);
}

}  // namespace vkferry

#endif
