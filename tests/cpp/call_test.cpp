// Calls by value, PTX and a lent queue, through the wrapper.
#include "add.spv.h"
#include "support.hpp"

class Calls : public OnDevice {
 protected:
  const Kernel add{context, add_spv};
  Buffer<std::uint32_t> source{context, Memory::managed, 100}, result{context, Memory::device, 100};
};

TEST_F(Calls, TakePointersAndUsesAndRanges) {
  stream.copy(source, counting(100));
  stream.call(add, 100, {}, 5u, source.data(), result.data());
  EXPECT_EQ(download(result), counting(100, 5));
  stream.call(add, 100, GroupSize(1).with_shared(16), 7, reads(source), overwrites(result));
  EXPECT_EQ(download(result), counting(100, 7));
  stream.call(add, 100, 1, reads(source).range, 9, source.data(), result.data());
  EXPECT_EQ(download(result), counting(100, 9));
  stream.call(add, 0, 1, 9, nullptr, nullptr);
}

TEST_F(Calls, ListTheRangeOfAUse) {
  const Span<std::uint32_t> too_long(result.data(), 101);
  EXPECT_TRUE(fails(VKF_ERROR_OUT_OF_RANGE, {"range 1"},
                    [&] { stream.call(add, 1, 1, 0, reads(source), updates(too_long)); }));
}

TEST_F(Calls, AreRefusedForAValueOfAnotherSizeOrKindAndForAnotherCount) {
  const auto refused = [&](const char* cause, const auto&... args) {
    return fails(VKF_ERROR_INVALID_ARGUMENT, {cause}, [&] { stream.call(add, 0, 1, args...); });
  };
  EXPECT_TRUE(refused("argument 0 has 8 bytes, but the kernel takes 4", 1.0, nullptr, nullptr));
  EXPECT_TRUE(refused("argument 0 is a float, but the kernel takes an integer", 1.0f, nullptr, nullptr));
  EXPECT_TRUE(refused("argument 2 has 4 bytes, but the kernel takes 8", 1, nullptr, 0));
  EXPECT_TRUE(refused("argument 1 has 16 bytes", 1, Span<std::uint32_t>(source), nullptr));
  EXPECT_TRUE(refused("argument 2 (result) is missing", 1, nullptr));
  EXPECT_TRUE(refused("argument 3 is too many", 1, nullptr, nullptr, 1));
  EXPECT_TRUE(refused("argument 0 (addend) is missing"));
}

TEST_F(Calls, RunPtxOrSayWhyNot) {
  constexpr char ptx[] = R"(.version 6.3
    .target sm_75
    .address_size 64
    .entry store(.param .u64 at, .param .u32 value) {
      .reg .u64 %at; .reg .u32 %value;
      ld.param.u64 %at, [at]; ld.param.u32 %value, [value]; st.u32 [%at], %value; ret;
    })";
  ContextOptions options;
  options.flags = VKF_CONTEXT_PTX;
  const Context with_ptx(library, options);
  if (!(with_ptx.properties().flags & VKF_DEVICE_PTX)) {
    EXPECT_TRUE(fails(VKF_ERROR_UNSUPPORTED, {"PTX"}, [&] { Kernel(with_ptx, ptx); }));
    return;
  }
  const Stream own(with_ptx);
  Buffer<std::uint32_t> words(with_ptx, Memory::host, 4);
  own.call(Kernel(with_ptx, ptx), 1, 1, words.data() + 3, 77);
  own.synchronize();
  EXPECT_EQ(words.data()[3], 77u);
}

TEST_F(Calls, ALentQueueComesBackAfterAnException) {
  EXPECT_TRUE(fails(VKF_ERROR_WOULD_BLOCK, {"vkf_native_with_queue"}, [&] {
    context.with_native_queue([&](void* queue) {
      EXPECT_NE(queue, nullptr);
      stream.synchronize();
    });
  }));
  stream.fill(result, 3);
  EXPECT_EQ(download(result), Values(100, 3));
}
