#include <algorithm>
#include <mutex>

#include "support.hpp"

namespace {

TEST(Loading, AWrongPathNamesTheCauseAndTheRemedy) {
  EXPECT_TRUE(fails(VKF_ERROR_INVALID_ARGUMENT,
                    {"/no/such/libvkferry.so", "No such file", "give the full path"},
                    [] { Library::load("/no/such/libvkferry.so"); }));
  EXPECT_TRUE(fails(VKF_ERROR_INVALID_ARGUMENT, {"empty path"}, [] { Library::load(""); }));
}

TEST(Loading, AFileThatIsNoLibraryIsRefused) {
  EXPECT_TRUE(fails(VKF_ERROR_INVALID_ARGUMENT, {TEXT_FILE_PATH, "ELF", "give the full path"},
                    [] { Library::load(TEXT_FILE_PATH); }));
}

TEST(Loading, AnUnrelatedLibraryIsRefused) {
  EXPECT_TRUE(fails(VKF_ERROR_INVALID_ARGUMENT, {UNRELATED_PATH, "no vkf_get_api"},
                    [] { Library::load(UNRELATED_PATH); }));
}

TEST(Loading, ALibraryWithoutThisVersionIsTooOld) {
  EXPECT_TRUE(fails(VKF_ERROR_UNSUPPORTED,
                    {OLD_VERSION_PATH, "too old", "API version", "install a newer vkferry"},
                    [] { Library::load(OLD_VERSION_PATH); }));
}

TEST(Loading, ALibraryWithAShorterTableIsTooOld) {
  EXPECT_TRUE(fails(VKF_ERROR_UNSUPPORTED,
                    {"too old", std::to_string(sizeof(VkfApi) - sizeof(void*)),
                     std::to_string(sizeof(VkfApi)), "install a newer vkferry"},
                    [] { Library::load(SHORT_TABLE_PATH); }));
}

TEST(Loading, ANewerLibraryWithALongerTableIsAccepted) {
  static struct {
    VkfApi known;
    void* appended;
  } newer{*vkf_get_api(VKF_API_VERSION), nullptr};
  newer.known.struct_size = sizeof newer;
  ++newer.known.version;
  const Library library([](std::uint32_t) -> const VkfApi* { return &newer.known; }, "newer");
  EXPECT_STREQ(library.version(), RELEASE);
}

TEST(Loading, LinkedAndLoadedAreTheSameLibrary) {
  EXPECT_EQ(Library::linked()->mem_alloc, Library::load(LIBRARY_PATH)->mem_alloc);
  EXPECT_STREQ(Library::linked().version(), RELEASE);
}

using Contexts = OnDevice;

TEST_F(Contexts, TakeTheirOptions) {
  ContextOptions options;
  options.devices = {0, 0};
  options.memory_limit = 64 << 20;
  const Context pair(library, options);
  EXPECT_EQ(pair.device_count(), 2u);
  EXPECT_STREQ(pair.properties(1).name, library.devices().at(0).name);
  EXPECT_EQ(pair.memory_info(1).total, options.memory_limit);

  const Stream second(pair, 1);
  EXPECT_EQ(second.device(), 1);
  const Buffer<char> buffer(pair, 1, Memory::device, 100);
  EXPECT_EQ(pair.pointer_info(buffer.data()).device, 1);
  EXPECT_GE(pair.device_stats(1).bytes_reserved, 100u);
  EXPECT_TRUE(fails(VKF_ERROR_INVALID_ARGUMENT, {"2"}, [&] { pair.synchronize(2); }));
}

TEST_F(Contexts, AFailureCarriesTheLibrarysSentence) {
  ContextOptions options;
  options.extensions = {"VK_NONE_such_extension"};
  EXPECT_TRUE(fails(VKF_ERROR_UNSUPPORTED, {"VK_NONE_such_extension"},
                    [&] { Context refused(library, options); }));
}

TEST_F(Contexts, TheLogReachesASinkThatThrows) {
  std::mutex mutex;
  std::vector<std::uint32_t> levels;
  const auto sink = [&](std::uint32_t level, const char*) {
    const std::lock_guard<std::mutex> lock(mutex);
    levels.push_back(level);
    throw std::runtime_error("a full disk");
  };
  Context leaky(library);
  const Event leaked(leaky);
  const Buffer<char> also_leaked(leaky, Memory::host, 1);

  library.set_log(VKF_LOG_WARNING, sink);
  leaky.close();
  library.clear_log();
  EXPECT_GT(std::count(levels.begin(), levels.end(), VKF_LOG_WARNING), 0);
}

}  // namespace
