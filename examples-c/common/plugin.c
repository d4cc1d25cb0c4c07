#include "plugin.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fail.h"

enum { TILE = 8 };

const VkfApi *vkf;

void load_plugin(void) {
  const char *path = getenv("VKFERRY_LIBRARY");
  if (!path || !*path) path = "libvkferry.so.1";
  const char *remedy = "set VKFERRY_LIBRARY to the path of libvkferry.so";

  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!library) fail("cannot load vkferry (%s): %s", dlerror(), remedy);
  void *symbol = dlsym(library, "vkf_get_api");
  if (!symbol) fail("%s is not vkferry, as it lacks vkf_get_api: %s", path, remedy);
  VkfGetApi get_api;
  memcpy(&get_api, &symbol, sizeof get_api); /* ISO C has no cast from void * to a function. */
  vkf = get_api(VKF_API_VERSION);
  if (!vkf || vkf->struct_size < sizeof *vkf)
    fail("%s is older than this program's vkferry.h (API version %d): update it", path, VKF_API_VERSION);
}

void check(VkfStatus status) {
  if (status < 0) fail("%s (%s)", vkf->last_error(), vkf->status_name(status));
}

static uint32_t default_device(void) {
  VkfContextDesc desc = {.struct_size = sizeof desc};
  VkfDeviceProperties properties = {.struct_size = sizeof properties};
  VkfContext *context;
  check(vkf->context_create(&desc, &context));
  check(vkf->context_device_properties(context, 0, &properties));
  check(vkf->context_destroy(context));
  return properties.index;
}

static int is_our_gpu(uint32_t index) {
  VkfDeviceProperties properties = {.struct_size = sizeof properties};
  check(vkf->device_properties(index, &properties));
  return !(properties.flags & (VKF_DEVICE_SOFTWARE | VKF_DEVICE_OUTSIDE_MASK));
}

uint32_t device_for_worker(uint32_t worker) {
  uint32_t count, gpus = 0;
  check(vkf->device_count(&count));
  uint32_t *ours = allocate(count, sizeof *ours);
  for (uint32_t index = 0; index < count; index++)
    if (is_our_gpu(index)) ours[gpus++] = index;
  uint32_t chosen = gpus ? ours[worker % gpus] : default_device();
  free(ours);
  return chosen;
}

uint32_t print_device(VkfContext *context, int32_t device, const char *label) {
  VkfDeviceProperties properties = {.struct_size = sizeof properties};
  check(vkf->context_device_properties(context, device, &properties));
  printf("%-9s %s, %s%s\n", label, properties.name, properties.driver,
         properties.flags & VKF_DEVICE_SOFTWARE ? ": a software device (lavapipe), not a GPU" : "");
  return properties.flags;
}

float *allocate_floats(VkfContext *context, uint32_t kind, size_t count) {
  void *memory;
  check(vkf->mem_alloc(context, 0, kind, count * sizeof(float), 0, 0, &memory));
  return memory;
}

VkfKernel *create_tiled_kernel(VkfContext *context, const char *name, const uint32_t *spirv, size_t size) {
  VkfConstant sides[] = {{.id = 0, .value = TILE}, {.id = 1, .value = TILE}};
  VkfKernelDesc desc = {.struct_size = sizeof desc,
                        .spirv = spirv,
                        .spirv_size = size,
                        .constants = sides,
                        .constant_count = 2,
                        .name = name};
  VkfKernel *kernel;
  check(vkf->kernel_create(context, &desc, &kernel));
  return kernel;
}

uint32_t tiles(size_t length) { return (uint32_t)((length + TILE - 1) / TILE); }

VkfRange row_range(const float *array, size_t columns, Span rows, uint32_t access, uint32_t arg_offset) {
  return (VkfRange){array + rows.first * columns, rows.count * columns * sizeof(float), access, arg_offset};
}
