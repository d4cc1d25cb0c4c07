#include <string>
#include <vecmem/containers/data/jagged_vector_buffer.hpp>
#include <vecmem/containers/data/vector_buffer.hpp>
#include <vecmem/containers/jagged_vector.hpp>
#include <vecmem/containers/vector.hpp>
#include <vkferry_vecmem.hpp>

#include "follow.spv.h"
#include "support.hpp"

namespace {

using Vector = vecmem::vector<std::uint32_t>;
using Jagged = vecmem::jagged_vector<std::uint32_t>;
using VectorBuffer = vecmem::data::vector_buffer<std::uint32_t>;

class Vecmem : public OnDevice {
 protected:
  Jagged rows_from(std::uint32_t first, vecmem::memory_resource& resource) {
    Jagged rows(3, &resource);
    rows[0] = {first, first + 1};
    rows[2] = {first + 2, first + 3, first + 4};
    return rows;
  }

  void add_one(const vecmem::data::jagged_vector_view<std::uint32_t>& view) {
    struct Args {
      const void* rows;
    };
    stream.launch(Kernel(context, follow_spv), view.size(), Args{view.ptr()});
  }

  bool has_shared_memory() const {
    return context.properties().same_address_kinds >> VKF_MEMORY_HOST & 1;
  }

  vkferry_vecmem::device_memory_resource device{context};
  vkferry_vecmem::host_memory_resource host{context};
  vkferry_vecmem::shared_memory_resource shared{context};
  const vkferry_vecmem::copy copy{context};
  const vkferry_vecmem::async_copy async_copy{stream};
};

TEST_F(Vecmem, ResourcesGiveTheirKindAndRefuseZeroBytes) {
  EXPECT_EQ(context.pointer_info(VectorBuffer(4, device).ptr()).kind, VKF_MEMORY_DEVICE);
  EXPECT_EQ(context.pointer_info(Vector(4, &host).data()).kind, VKF_MEMORY_HOST);
  EXPECT_EQ(context.stats().bytes_in_use, 0u);
  EXPECT_THROW(static_cast<void>(device.allocate(0)), std::bad_alloc);
}

TEST_F(Vecmem, TheSharedResourceAllocatesOrTellsWhatToUseInstead) {
  try {
    EXPECT_EQ(context.pointer_info(Vector(4, &shared).data()).kind, VKF_MEMORY_HOST);
    EXPECT_TRUE(has_shared_memory());
  } catch (const vkferry::BadAlloc& error) {
    EXPECT_FALSE(has_shared_memory());
    EXPECT_EQ(error.status(), VKF_ERROR_UNSUPPORTED);
    EXPECT_NE(std::string(error.what()).find("device_memory_resource"), std::string::npos);
  }
}

TEST_F(Vecmem, ASynchronousCopyIsCompleteOnReturn) {
  VectorBuffer buffer(3, device);
  Vector back(&host);
  copy.memset(buffer, 1)->ignore();
  copy(buffer, back)->ignore();
  EXPECT_EQ(back, Vector(3, 0x01010101));
}

TEST_F(Vecmem, AKernelFollowsThePointersInAJaggedBuffer) {
  Jagged rows = rows_from(10, host), back(&host);
  const auto data = vecmem::get_data(rows);
  vecmem::data::jagged_vector_buffer<std::uint32_t> buffer(data, device, &host);
  async_copy.setup(buffer)->ignore();
  async_copy(data, buffer)->ignore();
  add_one(buffer);
  async_copy(buffer, back)->wait();
  EXPECT_EQ(back, rows_from(11, host));
}

TEST_F(Vecmem, AKernelWorksOnSharedContainersInPlace) {
  if (!has_shared_memory()) GTEST_SKIP() << "the device has no shared resource";
  Jagged rows = rows_from(10, shared);
  const auto data = vecmem::get_data(rows);
  add_one(data);
  stream.synchronize();
  EXPECT_EQ(rows, rows_from(11, host));
}

TEST_F(Vecmem, EventsFollowTheStream) {
  Vector values(3, &host);
  Hold hold(stream);
  async_copy.memset(vecmem::get_data(values), 1)->ignore();
  auto event = async_copy.memset(vecmem::get_data(values), 2);
  EXPECT_FALSE(dynamic_cast<vkferry_vecmem::detail::event&>(*event).is_ready());
  EXPECT_EQ(values, Vector(3, 0));

  hold.release();
  event.reset();  // It was not ignored, so this waits.
  EXPECT_EQ(values, Vector(3, 0x02020202));
}

}  // namespace
