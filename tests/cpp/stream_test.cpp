#include <array>
#include <chrono>
#include <memory>

#include "add.spv.h"
#include "support.hpp"

namespace {

using namespace std::chrono_literals;

using Copies = OnDevice;

TEST_F(Copies, TakeAnythingWithDataAndSize) {
  Buffer<std::uint32_t> buffer(context, Memory::device, 7);
  const std::uint32_t plain[] = {0, 1};
  stream.copy(buffer.subspan(0, 2), plain);
  stream.copy(buffer.subspan(2, 2), std::array<std::uint32_t, 2>{2, 3});
  stream.copy(buffer.subspan(4, 3), counting(3, 4));
  EXPECT_EQ(download(buffer), counting(7));
}

TEST_F(Copies, OfUnequalLengthsChangeNothing) {
  Buffer<std::uint32_t> buffer(context, Memory::device, 5);
  stream.fill(buffer, 9);
  EXPECT_TRUE(fails(VKF_ERROR_OUT_OF_RANGE, {"4", "5"}, [&] { stream.copy(buffer, Values(4)); }));
  EXPECT_TRUE(fails(VKF_ERROR_OUT_OF_RANGE, {"6", "5"}, [&] { context.copy(buffer, Values(6)); }));
  EXPECT_TRUE(
      fails(VKF_ERROR_OUT_OF_RANGE, {"21"}, [&] { stream.set_bytes(buffer.data(), 0, 21); }));
  EXPECT_EQ(download(buffer), Values(5, 9));
}

TEST_F(Copies, BatchesAndSetsReachTheirBytes) {
  Buffer<std::uint32_t> buffer(context, Memory::device, 4);
  const Values source{7, 8};
  const VkfCopy swapped[] = {{&buffer[1], &source[0], 4}, {&buffer[0], &source[1], 4}};
  stream.copy_batch(swapped);
  stream.set_bytes(&buffer[2], 1, 4);
  context.set_bytes(&buffer[3], 2, 4);
  EXPECT_EQ(download(buffer), (Values{8, 7, 0x01010101, 0x02020202}));
}

TEST_F(Copies, FillRepeatsAStruct) {
  using Point = std::array<float, 3>;
  Buffer<Point> points(context, Memory::device, 1000);
  stream.fill(points, {1, 2, 3});
  std::vector<Point> back(1000);
  stream.copy(back, points);
  EXPECT_EQ(back, std::vector<Point>(1000, {1, 2, 3}));
}

class Launches : public OnDevice {
 protected:
  Launches() { stream.copy(source, counting(24)); }

  Values add(const Kernel& kernel, Groups groups, std::uint32_t addend) {
    stream.launch(kernel, groups, AddArgs{addend, nullptr, nullptr},
                  overwrites(result).as(&AddArgs::result), reads(source).as(&AddArgs::source));
    return download(result);
  }

  const Kernel plain{context, add_spv};
  Buffer<std::uint32_t> source{context, Memory::device, 24};
  Buffer<std::uint32_t> result{context, Memory::managed, 24};
};

TEST_F(Launches, BindRangesToMembersInThreeDimensions) {
  EXPECT_EQ(add(plain, {2, 3, 4}, 100), counting(24, 100));
}

TEST_F(Launches, TakeConstantsOfEachType) {
  KernelOptions options;
  options.constants = {constant(0, -3), constant(1, 2.0f), constant(2, true)};
  Values expected = counting(24);
  for (std::uint32_t& value : expected) value = ~(value * 2 + 10 - 3);
  EXPECT_EQ(add(Kernel(context, add_spv, options), 24, 10), expected);
}

TEST_F(Launches, StateTheirAccessToManagedMemory) {
  if (context.properties().flags & VKF_DEVICE_UNIFIED) GTEST_SKIP() << "unified: nothing migrates";
  Buffer<std::uint32_t> input(context, Memory::managed, 24);
  std::iota(input.begin(), input.end(), 0);
  stream.launch(plain, 24, AddArgs{}, reads(input).as(&AddArgs::source),
                overwrites(result).as(&AddArgs::result));
  EXPECT_TRUE(context.residency(input).on_host);
  EXPECT_FALSE(context.residency(result).on_host);
  stream.synchronize();
  EXPECT_EQ(context.stats().bytes_migrated, input.size_bytes());

  stream.prefetch(result, VKF_LOCATION_HOST);
  EXPECT_TRUE(context.residency(result).on_host);
  stream.acquire_host(result, Access::read_write);
  stream.synchronize();
  result[0] = 50;
  stream.launch(plain, 24, AddArgs{1, nullptr, nullptr}, updates(result).as(&AddArgs::source),
                updates(result).as(&AddArgs::result));
  EXPECT_EQ(download(result.subspan(0, 3)), (Values{51, 2, 3}));
}

TEST_F(Launches, PassUnboundPointersAsTheyAre) {
  Buffer<std::uint32_t> same(context, Memory::device, 24, VKF_ALLOC_SAME_ADDRESS);
  stream.fill(same, 1);
  stream.launch(plain, 24, AddArgs{2, same.data(), same.data()});
  stream.launch(plain, 24, AddArgs{4, same.data(), same.data()}, updates(same));
  EXPECT_EQ(download(same), Values(24, 7));
}

TEST_F(Launches, AreRefusedWithTheCause) {
  const Values pageable(24);
  EXPECT_TRUE(fails(VKF_ERROR_INVALID_ARGUMENT, {"pageable"},
                    [&] { stream.launch(plain, 24, AddArgs{}, reads(pageable)); }));
  KernelOptions options;
  options.entry_point = "absent";
  EXPECT_TRUE(fails(VKF_ERROR_INVALID_ARGUMENT, {"absent"},
                    [&] { Kernel refused(context, add_spv, options); }));
  EXPECT_EQ(add(plain, 24, 1), counting(24, 1));
}

using Order = OnDevice;

TEST_F(Order, AnEventHoldsAnotherStream) {
  const Stream follower(context);
  const Event event(context);
  Hold hold(stream);
  stream.record(event);
  follower.wait(event);
  follower.callback([](VkfStatus) {});
  EXPECT_FALSE(event.ready() || stream.ready() || follower.ready());
  EXPECT_FALSE(event.wait_for(1ms));
  EXPECT_FALSE(event.wait_for(-1s));

  hold.release();
  EXPECT_TRUE(event.wait_for(std::chrono::nanoseconds::max()));
  context.synchronize();
  EXPECT_TRUE(event.ready() && stream.ready() && follower.ready());
}

TEST_F(Order, ElapsedTimeComesOnceBothEventsAreComplete) {
  if (!(context.properties().flags & VKF_DEVICE_TIMESTAMPS)) GTEST_SKIP() << "no timestamps";
  const Event start(context, VKF_EVENT_TIMING), end(context, VKF_EVENT_TIMING);
  stream.record(start);
  start.wait();
  Hold hold(stream);
  stream.record(end);
  EXPECT_FALSE(end.elapsed_since(start));
  hold.release();
  end.wait();
  EXPECT_GT(end.elapsed_since(start).value().count(), 0);
}

using Callbacks = OnDevice;

TEST_F(Callbacks, RunOnceAndAreThenDestroyed) {
  const auto statuses = std::make_shared<std::vector<VkfStatus>>();
  stream.callback([statuses](VkfStatus status) { statuses->push_back(status); });
  stream.synchronize();
  EXPECT_EQ(*statuses, std::vector<VkfStatus>{VKF_OK});
  EXPECT_EQ(statuses.use_count(), 1);

  EXPECT_THROW(Stream().callback([statuses](VkfStatus) {}), Error);
  EXPECT_EQ(statuses.use_count(), 1);
}

TEST_F(Callbacks, TheFirstExceptionReachesSynchronizeOnce) {
  bool went_on = false;
  stream.callback([&](VkfStatus) { context.synchronize(); });
  stream.callback([](VkfStatus) { throw 1; });
  stream.callback([&](VkfStatus) { went_on = true; });
  EXPECT_TRUE(fails(VKF_ERROR_WOULD_BLOCK, {"callback"}, [&] { stream.synchronize(); }));
  EXPECT_TRUE(went_on);
  EXPECT_NO_THROW(stream.synchronize());
}

TEST_F(Callbacks, MayThrowAfterTheirStreamIsGone) {
  bool ran = false;
  Stream doomed(context);
  Hold hold(doomed);
  doomed.callback([&](VkfStatus) {
    ran = true;
    throw 1;
  });
  doomed.close();
  hold.release();
  context.synchronize();
  EXPECT_TRUE(ran);
}

TEST_F(Callbacks, AnExceptionWhileRecordingReachesTheCaller) {
  const auto record = [](void* commands) {
    EXPECT_NE(commands, nullptr);
    throw std::length_error("too many commands");
  };
  EXPECT_THROW(stream.record_native(record), std::length_error);
  EXPECT_NO_THROW(stream.synchronize());
}

TEST_F(Callbacks, RecordingIsToldTheBufferOfEachUse) {
  Buffer<float> managed(context, Memory::managed, 1024), device(context, Memory::device, 1024);
  std::vector<VkfNativeBuffer> given;
  stream.record_native_buffers(
      [&](void*, const VkfNativeBuffer* const* buffers) { given = {*buffers[0], *buffers[1]}; },
      vkferry::reads(managed), vkferry::overwrites(device));
  ASSERT_EQ(given.size(), 2u);
  EXPECT_NE(given[0].buffer, 0u);
  EXPECT_EQ(given[1].buffer, context.native_buffer(device).buffer);
  EXPECT_EQ(given[1].offset, context.native_buffer(device).offset);
}

}  // namespace
