// A program of its own, since replacing operator new hides mismatched deletes from the sanitizer.
#include <cstdlib>
#include <new>
#include <utility>

#include "add.spv.h"
#include "support.hpp"

namespace {

thread_local std::size_t allocations = 0;

/// The real slot, less what the driver and its layers allocate inside it.
template <auto Slot, class... Args>
VkfStatus uncounted(Args... args) {
  const std::size_t before = allocations;
  const VkfStatus status = (vkf_get_api(VKF_API_VERSION)->*Slot)(args...);
  allocations = before;
  return status;
}

template <auto... Slots>
const VkfApi* table_with_uncounted(std::uint32_t version) {
  static VkfApi table = *vkf_get_api(version);
  ((table.*Slots = &uncounted<Slots>), ...);
  return &table;
}

template <class Action>
std::size_t allocations_in(Action action) {
  allocations = 0;
  action();
  return allocations;
}

TEST(Allocations, NoneInACopyASetOrALaunch) {
  const Library library(
      table_with_uncounted<&VkfApi::mem_copy, &VkfApi::mem_copy_async, &VkfApi::kernel_launch,
                           &VkfApi::mem_copy_batch_async, &VkfApi::mem_set_pattern_async,
                           &VkfApi::stream_synchronize>,
      "vkferry");
  const Context context(library);
  const Stream stream(context);
  const Kernel add(context, add_spv);
  Buffer<std::uint32_t> source(context, Memory::device, 8), result(context, Memory::managed, 8);
  Values values = counting(8);

  const auto work = [&] {
    stream.fill(source, 0);
    stream.copy(source.subspan(0, 4), Span(values).subspan(0, 4));
    const VkfCopy rest[] = {{&source[4], &values[4], 16}};
    stream.copy_batch(rest);
    stream.launch(add, 8, AddArgs{5, nullptr, nullptr}, reads(source).as(&AddArgs::source),
                  overwrites(result).as(&AddArgs::result), reads(source));
    stream.synchronize();
    context.copy(values, result);
  };
  EXPECT_EQ(allocations_in(work), 0u);
  EXPECT_EQ(values, counting(8, 5));

  // A callback must be stored, which shows that the count works.
  EXPECT_GT(allocations_in([&] { stream.callback([](VkfStatus) {}); }), 0u);
}

}  // namespace

// Not inlined, or GCC takes the free for a mismatch with new.
[[gnu::noinline]] void* operator new(std::size_t size, const std::nothrow_t&) noexcept {
  ++allocations;
  return std::malloc(size == 0 ? 1 : size);
}

[[gnu::noinline]] void* operator new(std::size_t size) {
  void* ptr = operator new(size, std::nothrow);
  return ptr ? ptr : throw std::bad_alloc();
}

[[gnu::noinline]] void operator delete(void* ptr) noexcept { std::free(ptr); }
[[gnu::noinline]] void operator delete(void* ptr, std::size_t) noexcept { std::free(ptr); }
