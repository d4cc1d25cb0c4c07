#include <unistd.h>

#include <memory_resource>
#include <type_traits>

#include "support.hpp"

namespace {

template <class... Owners>
constexpr bool move_only = (... && (!std::is_copy_constructible_v<Owners> &&
                                    !std::is_copy_assignable_v<Owners> &&
                                    std::is_nothrow_move_constructible_v<Owners> &&
                                    std::is_nothrow_move_assignable_v<Owners>));
static_assert(
    move_only<Context, Stream, Event, Kernel, Buffer<int>, PitchedBuffer<int>, Registration>);
static_assert(!std::is_constructible_v<Span<int>, const Buffer<int>&>);

std::uintptr_t address(const void* ptr) { return reinterpret_cast<std::uintptr_t>(ptr); }

TEST(Spans, SubspansAreChecked) {
  Values values = counting(10);
  const Span span(values);
  EXPECT_EQ(span.subspan(3, 2).data(), &values[3]);
  EXPECT_EQ(span.subspan(3).size_bytes(), 28u);
  EXPECT_TRUE(span.subspan(10).empty());
  EXPECT_TRUE(fails(VKF_ERROR_OUT_OF_RANGE, {"8", "3", "10"}, [&] { span.subspan(3, 8); }));
  EXPECT_TRUE(fails(VKF_ERROR_OUT_OF_RANGE, {"11"}, [&] { span.subspan(11); }));
  EXPECT_TRUE(fails(VKF_ERROR_OUT_OF_RANGE, {}, [&] { span.subspan(2, SIZE_MAX); }));
}

using Owners = OnDevice;

TEST_F(Owners, MovingHandsOverAndAssigningFrees) {
  Buffer<std::uint32_t> first(context, Memory::device, 100);
  Buffer<std::uint32_t> second(std::move(first));
  EXPECT_TRUE(!first && first.empty());
  EXPECT_EQ(context.stats().bytes_in_use, 400u);

  second = Buffer<std::uint32_t>(context, Memory::host, 10);
  EXPECT_EQ(second.size(), 10u);
  EXPECT_EQ(context.stats().bytes_in_use, 40u);

  auto& itself = second;
  second = std::move(itself);
  EXPECT_EQ(second.size(), 10u);
  second = {};
  EXPECT_EQ(context.stats().bytes_in_use, 0u);
}

TEST_F(Owners, DestructorsDestroyTheirHandles) {
  VkfStream* stream_handle = Stream(context).get();
  VkfEvent* event_handle = Event(context).get();
  VkfContext* context_handle = Context(library).get();
  EXPECT_EQ(library->stream_query(stream_handle), VKF_ERROR_INVALID_HANDLE);
  EXPECT_EQ(library->event_query(event_handle), VKF_ERROR_INVALID_HANDLE);
  EXPECT_EQ(library->context_synchronize(context_handle), VKF_ERROR_INVALID_HANDLE);
}

TEST_F(Owners, ReleaseLeavesTheHandleToTheCaller) {
  VkfEvent* handle = Event(context).release();
  EXPECT_EQ(library->event_destroy(handle), VKF_OK);
}

TEST_F(Owners, AnEmptyOneThrows) {
  EXPECT_TRUE(fails(VKF_ERROR_INVALID_HANDLE, {"empty"}, [] { Stream().synchronize(); }));
  EXPECT_TRUE(fails(VKF_ERROR_INVALID_HANDLE, {"empty"}, [] { Event event{Context()}; }));
  EXPECT_TRUE(fails(VKF_ERROR_INVALID_HANDLE, {}, [&] { stream.wait(Event()); }));
}

TEST_F(Owners, MayOutliveTheirContextWithoutHarmingANewOne) {
  Context first(library);
  Buffer<std::uint32_t> orphan(first, Memory::host, 100);
  const Stream orphaned_stream(first);
  first.close();

  const Context second(library);
  const Buffer<std::uint32_t> heir(second, Memory::host, 100);
  EXPECT_TRUE(fails(VKF_ERROR_INVALID_HANDLE, {}, [&] { orphaned_stream.synchronize(); }));
  EXPECT_TRUE(fails(VKF_ERROR_INVALID_HANDLE, {}, [&] { orphan.close(); }));
  orphan = {};
  EXPECT_EQ(second.stats().bytes_in_use, 400u);
}

using Buffers = OnDevice;

TEST_F(Buffers, HaveTheKindAskedFor) {
  for (const Memory kind : {Memory::device, Memory::host, Memory::upload, Memory::managed}) {
    const Buffer<double> plain(context, kind, 7), ordered(stream, kind, 7);
    for (const double* data : {plain.data(), ordered.data()}) {
      EXPECT_EQ(context.pointer_info(data).kind, static_cast<std::uint32_t>(kind));
      EXPECT_EQ(context.pointer_info(data).size, 56u);
    }
  }
}

TEST_F(Buffers, AreAlignedForTheirType) {
  struct alignas(65536) Wide {
    char byte;
  };
  const Buffer<char> in_front(context, Memory::host, 1);
  const Buffer<Wide> wide(context, Memory::host, 1, 0, 16);
  EXPECT_EQ(address(wide.data()) % alignof(Wide), 0u);
  EXPECT_TRUE(fails(VKF_ERROR_INVALID_ARGUMENT, {"48"},
                    [&] { Buffer<Wide>(context, Memory::host, 1, 0, 48); }));
}

TEST_F(Buffers, ACountThatOverflowsIsRefused) {
  constexpr std::size_t wraps_to_one = SIZE_MAX / 8 + 2;
  EXPECT_TRUE(fails(VKF_ERROR_OUT_OF_MEMORY, {std::to_string(wraps_to_one)},
                    [&] { Buffer<double>(context, Memory::device, wraps_to_one); }));
}

TEST_F(Buffers, OfNoElementsWorkInCopies) {
  Buffer<std::uint32_t> none(context, Memory::device, 0);
  stream.copy(none, Values());
  stream.fill(none, 1);
  none.free_on(stream);
  EXPECT_EQ(download(none), Values());
}

TEST_F(Buffers, AreFreedInStreamOrderAndTrimmed) {
  Buffer<std::uint32_t> scratch(stream, Memory::device, 100);
  scratch.free_on(stream);
  EXPECT_FALSE(scratch);
  stream.synchronize();
  context.trim();
  EXPECT_EQ(context.stats().bytes_reserved, 0u);
}

TEST_F(Buffers, AreReleasedAboveTheThresholdBySynchronising) {
  context.set_release_threshold(0);
  Buffer<float>(stream, Memory::device, 1024).free_on(stream);
  stream.synchronize();
  EXPECT_GT(context.device_stats().peak_bytes_reserved, 0u);
  context.reset_peaks();
  EXPECT_EQ(context.device_stats().peak_bytes_reserved, 0u);
}

TEST_F(Buffers, PitchedOnesTakePitchedCopiesAndSets) {
  PitchedBuffer<std::uint32_t> image(context, Memory::device, 3, 4);
  EXPECT_EQ(image.pitch(), 256u);
  EXPECT_EQ(image.bytes().size(), context.pointer_info(image.data()).size);
  stream.copy_2d(image.data(), image.pitch(), counting(12).data(), 12, 12, image.rows());
  EXPECT_EQ(download(image.row(3)), counting(3, 9));

  stream.set_2d(image.row(1).data(), image.pitch(), 1, 4, 2);
  VkfSet3D last_column{};
  last_column.dst = &image.row(0)[2];
  last_column.row_pitch = image.pitch();
  last_column.width = 4;
  last_column.height = last_column.depth = 2;
  stream.set_3d(last_column);

  Values dense(12);
  VkfCopy3D all{};
  all.dst = dense.data();
  all.src = image.data();
  all.src_row_pitch = image.pitch();
  all.width = 12;
  all.height = all.depth = 2;
  stream.copy_3d(all);
  EXPECT_EQ(dense, (Values{0, 1, 0, 0x01010101, 4, 0, 0x01010101, 7, 0, 9, 10, 0}));
  EXPECT_TRUE(fails(VKF_ERROR_OUT_OF_RANGE, {"row 4"}, [&] { image.row(4); }));
}

TEST_F(Buffers, ExportGivesADescriptor) {
  if (!(context.properties().flags & VKF_DEVICE_EXPORT)) GTEST_SKIP() << "the device cannot export";
  const Buffer<char> shared(context, Memory::device, 5000, VKF_ALLOC_EXPORTABLE);
  const VkfExport exported = context.export_memory(shared.data());
  EXPECT_GE(exported.memory_size, exported.offset + 5000);
  EXPECT_EQ(close(exported.fd), 0);
}

using Registrations = OnDevice;

TEST_F(Registrations, LastAsLongAsTheirOwner) {
  Values values(14);
  {
    const Registration registration(context, values, VKF_REGISTER_READ_ONLY);
    EXPECT_EQ(context.pointer_info(&values[13]).size, 56u);
    EXPECT_TRUE(fails(VKF_ERROR_INVALID_ARGUMENT, {}, [&] { stream.fill(values, 1); }));
  }
  EXPECT_EQ(context.pointer_info(values.data()).kind, VKF_MEMORY_PAGEABLE);
  EXPECT_FALSE(Registration(context, Span<int>()));
}

template <class Resource>
void expect_containers_of(const Context& context, std::uint32_t kind) {
  Resource resource(context);
  {
    std::pmr::vector<std::uint32_t> grown(&resource);
    for (std::uint32_t value = 0; value < 1000; ++value) grown.push_back(value);
    EXPECT_EQ(context.pointer_info(grown.data()).kind, kind);
    Values copied(1000);
    context.copy(copied, grown);
    EXPECT_EQ(copied, counting(1000));
  }
  EXPECT_EQ(context.stats().bytes_in_use, 0u);
}

using Resources = OnDevice;

TEST_F(Resources, ServeContainersOfEachKind) {
  expect_containers_of<HostResource>(context, VKF_MEMORY_HOST);
  expect_containers_of<UploadResource>(context, VKF_MEMORY_UPLOAD);
  expect_containers_of<ManagedResource>(context, VKF_MEMORY_MANAGED);
}

TEST_F(Resources, KeepTheStandardsPromises) {
  if (!(context.properties().same_address_kinds >> VKF_MEMORY_HOST & 1)) {
    GTEST_SKIP() << "host memory cannot have the same address";
  }
  HostResource resource(context, 0, VKF_ALLOC_SAME_ADDRESS), other(context);
  EXPECT_TRUE(resource == resource && resource != other);
  void* nothing = resource.allocate(0, 65536);
  EXPECT_EQ(address(nothing) % 65536, 0u);
  EXPECT_EQ(context.device_address(Span(static_cast<char*>(nothing), 1)), address(nothing));
  resource.deallocate(nothing, 0, 65536);

  static_assert(std::is_base_of_v<std::bad_alloc, BadAlloc>);
  EXPECT_TRUE(fails<BadAlloc>(VKF_ERROR_INVALID_ARGUMENT, {"4194304"},
                              [&] { return resource.allocate(1, 4 << 20); }));
}

}  // namespace
