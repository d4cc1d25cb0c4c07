/* A libvkferry.so that passes every call on to the real one in $REAL_LIBRARY, but for the fault
 * that $FAULT names. It shows that the command's checks can fail.
 *
 *   byte    a copy of 4,096 bytes loses its last, unless VKFERRY_DISABLE has "gather"
 *   lost    a copy of 256 bytes loses the context, until a context is destroyed
 *   launch  a kernel launch on 4,096 bytes does nothing
 *   idle    no copy and no kernel launch does anything
 *   kernels no kernel launch does anything
 *   crash   a copy of 4,096 bytes complains on stderr, as a driver would, and kills the process
 *   old     the table ends early
 */
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "vkferry.h"

static const VkfApi *real;
static VkfApi faulty;
static int is_lost;

static int has_word(const char *variable, const char *word) {
  const char *value = getenv(variable);
  return value && strstr(value, word);
}

static VkfStatus copy(VkfStream *stream, void *dst, const void *src, size_t size) {
  if (has_word("FAULT", "idle")) return VKF_OK;
  if (size == 4096 && has_word("FAULT", "crash")) {
    fputs("the driver's last words\n", stderr);
    raise(SIGKILL);
  }
  if (size == 256 && has_word("FAULT", "lost")) is_lost = 1;
  if (size == 4096 && has_word("FAULT", "byte") && !has_word("VKFERRY_DISABLE", "gather")) size--;
  return is_lost ? VKF_ERROR_DEVICE_LOST : real->mem_copy_async(stream, dst, src, size);
}

static VkfStatus launch(VkfStream *stream, VkfKernel *kernel, uint32_t x, uint32_t y, uint32_t z, const void *args,
                        size_t args_size, const VkfRange *ranges, uint32_t range_count) {
  if (has_word("FAULT", "idle") || has_word("FAULT", "kernels")) return VKF_OK;
  if (range_count == 1 && ranges[0].size == 4096 && has_word("FAULT", "launch")) return VKF_OK;
  return real->kernel_launch(stream, kernel, x, y, z, args, args_size, ranges, range_count);
}

static VkfStatus synchronize(VkfContext *context) {
  return is_lost ? VKF_ERROR_DEVICE_LOST : real->context_synchronize(context);
}

static VkfStatus destroy(VkfContext *context) {
  is_lost = 0;
  return real->context_destroy(context);
}

static const char *last_error(void) { return is_lost ? "the device was lost" : real->last_error(); }

const VkfApi *vkf_get_api(uint32_t version) {
  void *library = dlopen(getenv("REAL_LIBRARY"), RTLD_NOW);
  void *symbol = library ? dlsym(library, "vkf_get_api") : NULL;
  VkfGetApi get_api;
  if (!symbol) abort();
  memcpy(&get_api, &symbol, sizeof get_api);
  real = get_api(version);
  faulty = *real;
  faulty.mem_copy_async = copy;
  faulty.kernel_launch = launch;
  faulty.context_synchronize = synchronize;
  faulty.context_destroy = destroy;
  faulty.last_error = last_error;
  if (has_word("FAULT", "old")) faulty.struct_size = offsetof(VkfApi, mem_export);
  return &faulty;
}
