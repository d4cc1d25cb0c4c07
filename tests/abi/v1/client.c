/* A client from the time of version 1. It is built against the header beside it, and neither changes.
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

/* However the struct has grown, the library writes only version 1's bytes. */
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
  const VkfConstant factor = {.id = 7, .value = 3};
  VkfKernelDesc desc = {.struct_size = sizeof desc, .spirv = spirv, .constants = &factor, .constant_count = 1};
  VkfKernel *kernel;
  FILE *file = fopen(path, "rb");
  REQUIRE(file != NULL);
  desc.spirv_size = fread(spirv, 1, sizeof spirv, file);
  fclose(file);
  OK(kernel_create(context, &desc, &kernel));
  return kernel;
}

static void note_status(void *user, VkfStatus status) { *(VkfStatus *)user = status; }

/* Words go from registered to device to managed memory, where a kernel triples them. */
static void compute(VkfContext *context, VkfStream *stream, VkfKernel *kernel) {
  static uint32_t input[WORDS];
  void *device, *managed;
  VkfEvent *event;
  VkfStatus seen = VKF_NOT_READY;
  uint64_t address = 0;
  for (uint32_t i = 0; i < WORDS; i++) input[i] = i;
  OK(host_register(context, input, BYTES, VKF_REGISTER_READ_ONLY));
  OK(mem_alloc_async(stream, VKF_MEMORY_DEVICE, BYTES, 0, 0, &device));
  OK(mem_alloc(context, 0, VKF_MEMORY_MANAGED, BYTES, 0, 0, &managed));
  OK(event_create(context, 0, &event));

  const VkfCopy upload = {device, input, BYTES};
  const VkfSet3D first_word = {.struct_size = sizeof first_word, .pattern_size = 4, .pattern = {5, 5, 5, 5},
                               .dst = device, .width = 4, .height = 1, .depth = 1};
  const VkfCopy3D volume = {.struct_size = sizeof volume, .dst = managed, .src = device,
                            .width = BYTES / 8, .height = 4, .depth = 2};
  const VkfRange range = {managed, BYTES, VKF_ACCESS_READ_WRITE, 0};
  OK(mem_copy_batch_async(stream, &upload, 1));
  OK(mem_set_3d_async(stream, &first_word));
  OK(mem_copy_3d_async(stream, &volume));
  OK(kernel_launch(stream, kernel, WORDS / 64, 1, 1, &address, sizeof address, &range, 1));
  OK(mem_acquire_host(stream, managed, BYTES, VKF_ACCESS_READ));
  OK(stream_callback(stream, note_status, &seen));
  OK(event_record(event, stream));
  OK(event_wait(event, UINT64_MAX));
  REQUIRE(seen == VKF_OK);
  for (uint32_t i = 0; i < WORDS; i++) REQUIRE(((uint32_t *)managed)[i] == 3 * (i ? i : 0x05050505));

  READ_STRUCT(VkfPointerInfo, mem_query(context, managed, out), out->size == BYTES);
  READ_STRUCT(VkfResidency, mem_residency(context, managed, BYTES, out), out->on_host);
  READ_STRUCT(VkfNativeBuffer, native_buffer(context, 0, device, BYTES, out), out->buffer);
  READ_STRUCT(VkfStats, context_stats(context, out), out->bytes_in_use == 2 * BYTES);
  REQUIRE(api->mem_set_async(stream, device, 0, BYTES + 1) == VKF_ERROR_OUT_OF_RANGE);
  OK(event_destroy(event));
  REQUIRE(api->event_query(event) == VKF_ERROR_INVALID_HANDLE);
  OK(mem_free_async(stream, device));
  OK(mem_free(context, managed));
  OK(host_unregister(context, input));
}

int main(int argc, char **argv) {
  /* What follows a descriptor in memory is not the library's to read. */
  struct {
    VkfContextDesc desc;
    uint64_t unrelated;
  } room = {{.struct_size = sizeof room.desc}, UINT64_MAX};
  VkfContext *context;
  VkfStream *stream;
  REQUIRE(argc == 3);
  load(argv[1]);
  READ_STRUCT(VkfDeviceProperties, device_properties(0, out), out->max_args_size >= 128);
  OK(context_create(&room.desc, &context));
  READ_STRUCT(VkfNativeDevice, native_device(context, 0, out), out->device);
  READ_STRUCT(VkfDeviceStats, context_device_stats(context, 0, out), !out->bytes_evicted);
  READ_STRUCT(VkfRouteStats, context_route_stats(context, VKF_ROUTE_PEER, out), !out->bytes);
  OK(stream_create(context, 0, VKF_STREAM_NON_BLOCKING, &stream));
  VkfKernel *kernel = load_kernel(context, argv[2]);
  compute(context, stream, kernel);
  OK(kernel_destroy(kernel));
  OK(stream_destroy(stream));
  OK(context_destroy(context));
  return 0;
}
