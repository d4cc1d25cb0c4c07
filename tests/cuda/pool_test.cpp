#include "support.hpp"

namespace {

constexpr uint64_t large = 96 << 20;

uint64_t count(cudaMemPool_t pool, cudaMemPoolAttr attribute) {
  uint64_t value = 1;
  OK(cudaMemPoolGetAttribute(pool, attribute, &value));
  return value;
}

cudaError_t set(cudaMemPool_t pool, cudaMemPoolAttr attribute, uint64_t value) {
  return cudaMemPoolSetAttribute(pool, attribute, &value);
}

cudaMemPool_t default_pool() {
  cudaMemPool_t pool = nullptr;
  OK(cudaDeviceGetDefaultMemPool(&pool, 0));
  return pool;
}

cudaMemPoolProps on_first_device() {
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location = {cudaMemLocationTypeDevice, 0};
  return properties;
}

TEST(Pools, AllocateAndFreeInStreamOrderWithoutWaiting) {
  const Memory results(Kind::pinned, 20);
  const Stream stream;
  const auto rounds = [&] {
    for (int round = 0; round < 20; round++) {
      unsigned char* block = nullptr;
      OK(cudaMallocAsync(&block, 1000, stream));
      OK(cudaMemsetAsync(block, round + 1, 1000, stream));
      OK(cudaMemcpyAsync(results.data + round, block + 999, 1, cudaMemcpyDeviceToHost, stream));
      OK(cudaFreeAsync(block, stream));
    }
  };
  rounds();
  Gate gate(stream);
  rounds();
  WAITS_FOR(gate, cudaStreamSynchronize(stream));
  EXPECT_EQ(results.read(), pattern(20));
}

TEST(Pools, CountWhatIsInUse) {
  const cudaMemPool_t pool = default_pool();
  const Memory unpooled(Kind::device, 1 << 20);
  void *first = nullptr, *second = nullptr;
  OK(set(pool, cudaMemPoolAttrUsedMemHigh, 0));
  OK(cudaMallocAsync(&first, 1 << 20, nullptr));
  OK(cudaMallocFromPoolAsync(&second, 2 << 20, pool, nullptr));
  EXPECT_EQ(attributes_of(first).type, cudaMemoryTypeDevice);
  OK(cudaFreeAsync(first, nullptr));
  OK(cudaDeviceSynchronize());
  EXPECT_EQ(count(pool, cudaMemPoolAttrUsedMemCurrent), 2u << 20);
  EXPECT_EQ(count(pool, cudaMemPoolAttrUsedMemHigh), 3u << 20);
  EXPECT_GE(count(pool, cudaMemPoolAttrReservedMemCurrent), 2u << 20);
  EXPECT_GE(count(pool, cudaMemPoolAttrReservedMemHigh), 3u << 20);
  OK(cudaFreeAsync(second, nullptr));
  OK(cudaDeviceSynchronize());
  OK(set(pool, cudaMemPoolAttrUsedMemHigh, 0));
  EXPECT_EQ(count(pool, cudaMemPoolAttrUsedMemHigh), 0u);
}

TEST(Pools, KeepFreedMemoryUpToTheirThreshold) {
  const cudaMemPool_t pool = default_pool();
  const Memory unpooled(Kind::device, 1 << 20);
  const auto reserved_after_use = [&] {
    void* block = nullptr;
    OK(cudaMallocAsync(&block, large, nullptr));
    OK(cudaFreeAsync(block, nullptr));
    OK(cudaStreamSynchronize(nullptr));
    return count(pool, cudaMemPoolAttrReservedMemCurrent);
  };
  EXPECT_EQ(count(pool, cudaMemPoolAttrReleaseThreshold), 0u);
  EXPECT_EQ(reserved_after_use(), 0u);
  OK(set(pool, cudaMemPoolAttrReleaseThreshold, UINT64_MAX));
  EXPECT_GE(reserved_after_use(), large);
  OK(cudaMemPoolTrimTo(pool, 2 * large));
  EXPECT_GE(count(pool, cudaMemPoolAttrReservedMemCurrent), large);
  OK(cudaMemPoolTrimTo(pool, 0));
  EXPECT_EQ(count(pool, cudaMemPoolAttrReservedMemCurrent), 0u);
  EXPECT_GE(reserved_after_use(), large);
  OK(set(pool, cudaMemPoolAttrReleaseThreshold, 0));
  OK(cudaMemPoolTrimTo(pool, 0));
}

TEST(Pools, OfTheCallersOwnHaveTheirLimitAndAreCurrentUntilDestroyed) {
  cudaMemPoolProps properties = on_first_device();
  properties.maxSize = 64 << 20;
  cudaMemPool_t pool = nullptr, current = nullptr;
  void *block = nullptr, *refused = nullptr;
  OK(cudaMemPoolCreate(&pool, &properties));
  OK(cudaDeviceSetMemPool(0, pool));
  OK(cudaMallocAsync(&block, 1 << 20, nullptr));
  GIVES(cudaErrorMemoryAllocation, cudaMallocAsync(&refused, large, pool, nullptr));
  EXPECT_EQ(count(pool, cudaMemPoolAttrUsedMemCurrent), 1u << 20);
  EXPECT_EQ(count(default_pool(), cudaMemPoolAttrUsedMemCurrent), 0u);
  OK(cudaFreeAsync(block, nullptr));
  OK(cudaDeviceSynchronize());
  OK(cudaMemPoolDestroy(pool));
  OK(cudaDeviceGetMemPool(&current, 0));
  EXPECT_EQ(current, default_pool());
}

[[noreturn]] void use_memory_of_a_destroyed_pool() {
  const cudaMemPoolProps properties = on_first_device();
  cudaMemPool_t pool = nullptr;
  void* block = nullptr;
  Bytes bytes(1 << 20);
  OK(cudaMemPoolCreate(&pool, &properties));
  OK(cudaMallocAsync(&block, bytes.size(), pool, nullptr));
  OK(cudaMemPoolDestroy(pool));
  OK(cudaMemsetAsync(block, 1, bytes.size()));
  OK(cudaMemcpy(bytes.data(), block, bytes.size(), cudaMemcpyDeviceToHost));
  EXPECT_EQ(bytes, Bytes(1 << 20, 1));
  OK(cudaFreeAsync(block, nullptr));
  OK(cudaDeviceSynchronize());
  std::_Exit(testing::Test::HasFailure());
}

// It has a process of its own: after it, NVIDIA's driver 580 can crash in a later cudaMallocAsync.
TEST(Pools, TheirMemoryOutlastsThem) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(use_memory_of_a_destroyed_pool(), testing::ExitedWithCode(0), "");
}

TEST(Pools, AreAlwaysOpenToTheirOwnDevice) {
  cudaMemAccessDesc access{{cudaMemLocationTypeDevice, 0}, cudaMemAccessFlagsProtReadWrite};
  OK(cudaMemPoolSetAccess(default_pool(), &access, 1));
  access.flags = cudaMemAccessFlagsProtNone;
  GIVES(cudaErrorInvalidDevice, cudaMemPoolSetAccess(default_pool(), &access, 1));
  OK(cudaMemPoolGetAccess(&access.flags, default_pool(), &access.location));
  EXPECT_EQ(access.flags, cudaMemAccessFlagsProtReadWrite);
}

TEST(Pools, KeepTheirHintsAboutReuse) {
  for (int given : {0, 1}) {
    int values[2] = {7, 7};
    OK(cudaMemPoolSetAttribute(default_pool(), cudaMemPoolReuseAllowOpportunistic, &given));
    OK(cudaMemPoolGetAttribute(default_pool(), cudaMemPoolReuseAllowOpportunistic, values));
    EXPECT_TRUE(values[0] == given && values[1] == 7);
  }
}

TEST(Pools, BadArgumentsAreRefused) {
  cudaMemPool_t pool = default_pool(), made = nullptr;
  cudaMemPoolProps untyped = on_first_device();
  untyped.allocType = cudaMemAllocationTypeInvalid;
  const Memory pinned(Kind::pinned, 100);
  void* block = nullptr;
  INVALID(cudaMemPoolCreate(&made, &untyped));
  INVALID(cudaMemPoolCreate(&made, nullptr));
  INVALID(cudaMemPoolDestroy(pool));
  INVALID(cudaMemPoolTrimTo(nullptr, 0));
  INVALID(cudaDeviceGetDefaultMemPool(nullptr, 0));
  INVALID(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemHigh, nullptr));
  INVALID(set(pool, cudaMemPoolAttr(0), 0));
  INVALID(set(pool, cudaMemPoolAttrUsedMemHigh, 5));
  INVALID(set(pool, cudaMemPoolAttrUsedMemCurrent, 0));
  INVALID(cudaMallocAsync(nullptr, 100, nullptr));
  INVALID(cudaFreeAsync(pinned.data, nullptr));
  GIVES(cudaErrorMemoryAllocation, cudaMallocAsync(&block, size_t(1) << 50, nullptr));
}

}  // namespace
