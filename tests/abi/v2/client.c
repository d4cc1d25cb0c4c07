/* A client from the time of version 2. It is built against the header beside it, and neither changes.
 * Usage: client LIBRARY KERNEL.spv */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "vkferry.h"

enum { WORDS = 1024, BYTES = 4 * WORDS, GUARD = 0xcd };

static const VkfApi *api;

static void require(int holds, const char *what, int line) {
  if (holds) return;
  fprintf(stderr, "client.c:%d: %s does not hold (%s)\n", line, what, api ? api->last_error() : "");
  exit(1);
}

#define REQUIRE(condition) require(condition, #condition, __LINE__)
#define OK(call) REQUIRE(api->call == VKF_OK)

/* However the struct has grown, the library writes only version 2's bytes. */
#define READ_STRUCT(Type, call, check)                                  \
  do {                                                                  \
    struct {                                                            \
      Type value;                                                       \
      unsigned char after[256];                                         \
    } room;                                                             \
    Type *out = &room.value;                                            \
    memset(&room, GUARD, sizeof room);                                  \
    out->struct_size = sizeof *out;                                     \
    OK(call);                                                           \
    REQUIRE(out->struct_size == sizeof *out && (check));                \
    REQUIRE(room.after[0] == GUARD);                                    \
    REQUIRE(!memcmp(room.after, room.after + 1, sizeof room.after - 1)); \
  } while (0)

static void load(const char *path) {
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  void *symbol = library ? dlsym(library, "vkf_get_api") : NULL;
  VkfGetApi get_api;
  REQUIRE(symbol != NULL);
  memcpy(&get_api, &symbol, sizeof symbol);
  api = get_api(VKF_API_VERSION);
  REQUIRE(api && api->struct_size >= sizeof *api && api->version >= VKF_API_VERSION);
  REQUIRE(get_api(api->version + 1) == NULL);
}

static VkfKernel *load_kernel(VkfContext *context, const char *path) {
  static uint32_t spirv[4096];
  VkfKernelDesc desc = {.struct_size = sizeof desc, .spirv = spirv,
                        .flags = VKF_KERNEL_ONLY_RANGES | VKF_KERNEL_FOREIGN_POINTERS};
  VkfKernel *kernel;
  VkfArgInfo args[2];
  uint32_t count;
  FILE *file = fopen(path, "rb");
  REQUIRE(file != NULL);
  desc.spirv_size = fread(spirv, 1, sizeof spirv, file);
  fclose(file);
  OK(kernel_create(context, &desc, &kernel));
  OK(kernel_arg_info(kernel, args, 2, &count));
  REQUIRE(count == 2 && args[0].size == 8 && args[1].size == 4 && args[1].kind == VKF_ARG_INTEGER);
  return kernel;
}

static void note_buffer(void *user, void *commands, const VkfNativeBuffer *const *buffers) {
  *(int *)user = commands && buffers[0]->buffer;
}

static void note_queue(void *user, void *queue) { *(int *)user = queue != NULL; }

/* One stream sets words, and a legacy stream then triples them by a call, with no event between. */
static void compute(VkfContext *context, VkfStream *stream, VkfStream *legacy, VkfKernel *kernel) {
  uint32_t *host, factor = 3;
  void *device, *args[] = {&device, &factor};
  int has_buffer = 0;
  OK(mem_alloc(context, 0, VKF_MEMORY_HOST, BYTES, 0, VKF_ALLOC_IMPORTABLE, (void **)&host));
  OK(mem_alloc_async(stream, VKF_MEMORY_DEVICE, BYTES, 0, 0, &device));

  /* What follows a descriptor in memory is not the library's to read. */
  const struct {
    VkfCall call;
    uint64_t unrelated;
  } room = {{.struct_size = sizeof room.call, .arg_count = 2, .args = args, .groups = {WORDS / 64, 1, 1}}, UINT64_MAX};
  const VkfRange range = {device, BYTES, VKF_ACCESS_READ, VKF_NO_ARG};
  OK(mem_set_async(stream, device, 5, BYTES));
  OK(kernel_call(legacy, kernel, &room.call));
  OK(native_record_buffers(stream, note_buffer, &has_buffer, &range, 1));
  OK(mem_copy_async(stream, host, device, BYTES));
  OK(stream_synchronize(legacy));
  REQUIRE(has_buffer);
  for (uint32_t i = 0; i < WORDS; i++) REQUIRE(host[i] == 3 * 0x05050505);

  READ_STRUCT(VkfDeviceStats, context_device_stats(context, 0, out), out->async_bytes_in_use == BYTES);
  OK(context_set_release_threshold(context, 0, 0));
  OK(mem_free_async(stream, device));
  OK(context_synchronize(context));
  READ_STRUCT(VkfDeviceStats, context_device_stats(context, 0, out), out->peak_async_bytes_in_use == BYTES);
  OK(context_reset_peaks(context, 0));
  READ_STRUCT(VkfDeviceStats, context_device_stats(context, 0, out), !out->peak_async_bytes_in_use);
  OK(mem_free(context, host));
}

int main(int argc, char **argv) {
  const VkfContextDesc desc = {.struct_size = sizeof desc, .flags = VKF_CONTEXT_ALL_DEVICES | VKF_CONTEXT_PTX};
  VkfContext *context;
  VkfStream *stream, *legacy;
  int has_queue = 0;
  REQUIRE(argc == 3);
  load(argv[1]);
  READ_STRUCT(VkfDeviceProperties, device_properties(0, out), out->subgroup_operations & VKF_SUBGROUP_BASIC);
  OK(context_create(&desc, &context));
  OK(native_with_queue(context, 0, note_queue, &has_queue));
  REQUIRE(has_queue);
  OK(stream_create(context, 0, 0, &stream));
  OK(stream_create(context, 0, VKF_STREAM_LEGACY, &legacy));
  VkfKernel *kernel = load_kernel(context, argv[2]);
  compute(context, stream, legacy, kernel);
  OK(context_destroy(context));
  return 0;
}
