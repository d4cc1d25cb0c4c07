/* The smallest program with a kernel: y += a * x, in managed memory. */
#include <stdio.h>
#include <stdlib.h>
#include <vkferry.h>

#include "saxpy.spv.h"

enum { COUNT = 1000, GROUP_SIZE = 64 };

typedef struct {
  uint64_t x, y; /* The launch fills these in. */
  float a;
  uint32_t count;
} Args;

#define CHECK(call) ((call) < 0 ? fprintf(stderr, "%s\n", vkf_last_error()), exit(1) : (void)0)

static VkfKernel *create_kernel(VkfContext *context) {
  VkfConstant group_size = {.id = 0, .value = GROUP_SIZE};
  VkfKernelDesc desc = {.struct_size = sizeof desc,
                        .spirv = saxpy_spv,
                        .spirv_size = sizeof saxpy_spv,
                        .constants = &group_size,
                        .constant_count = 1};
  VkfKernel *kernel;
  CHECK(vkf_kernel_create(context, &desc, &kernel));
  return kernel;
}

int main(void) {
  VkfContext *context;
  CHECK(vkf_context_create(NULL, &context));
  VkfKernel *kernel = create_kernel(context);
  VkfStream *stream;
  CHECK(vkf_stream_create(context, 0, 0, &stream));

  const size_t size = COUNT * sizeof(float);
  float *x, *y;
  CHECK(vkf_mem_alloc(context, 0, VKF_MEMORY_MANAGED, size, 0, 0, (void **)&x));
  CHECK(vkf_mem_alloc(context, 0, VKF_MEMORY_MANAGED, size, 0, 0, (void **)&y));
  for (int i = 0; i < COUNT; i++) { /* A new allocation belongs to the host. */
    x[i] = (float)i;
    y[i] = 1;
  }

  Args args = {.a = 2, .count = COUNT};
  VkfRange ranges[] = {{x, size, VKF_ACCESS_READ, offsetof(Args, x)},
                       {y, size, VKF_ACCESS_READ_WRITE, offsetof(Args, y)}};
  uint32_t groups = (COUNT + GROUP_SIZE - 1) / GROUP_SIZE;
  CHECK(vkf_kernel_launch(stream, kernel, groups, 1, 1, &args, sizeof args, ranges, 2));

  CHECK(vkf_mem_acquire_host(stream, y, size, VKF_ACCESS_READ));
  CHECK(vkf_stream_synchronize(stream));
  printf("%g %g ... %g\n", y[0], y[1], y[COUNT - 1]); /* 1 3 ... 1999 */

  CHECK(vkf_context_destroy(context));
  return 0;
}
