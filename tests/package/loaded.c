/* loaded LIBRARY: uses vkferry without linking to it, and prints what a kernel computes. */
#include <dlfcn.h>
#include <stdio.h>
#include <vkferry.h>

#include "answer.spv.h"

static VkfStatus print_answer(const VkfApi *vkf, VkfContext *context) {
  VkfKernelDesc desc = {.struct_size = sizeof desc, .spirv = answer_kernel, .spirv_size = sizeof answer_kernel};
  VkfKernel *kernel;
  VkfStream *stream;
  void *answer;
  VkfStatus status;
  if ((status = vkf->kernel_create(context, &desc, &kernel)) ||
      (status = vkf->stream_create(context, 0, 0, &stream)) ||
      (status = vkf->mem_alloc(context, 0, VKF_MEMORY_HOST, sizeof(uint32_t), 0, 0, &answer)))
    return status;
  uint64_t address = 0;
  VkfRange range = {answer, sizeof(uint32_t), VKF_ACCESS_OVERWRITE, 0};
  if ((status = vkf->kernel_launch(stream, kernel, 1, 1, 1, &address, sizeof address, &range, 1)) ||
      (status = vkf->stream_synchronize(stream)))
    return status;
  printf("%u\n", (unsigned)*(uint32_t *)answer);
  return VKF_OK;
}

int main(int argc, char **argv) {
  void *library = argc == 2 ? dlopen(argv[1], RTLD_NOW) : NULL;
  VkfGetApi get_api = NULL;
  if (library) *(void **)&get_api = dlsym(library, "vkf_get_api");
  const VkfApi *vkf = get_api ? get_api(VKF_API_VERSION) : NULL;
  if (!vkf) {
    fputs("give the path of a current libvkferry.so\n", stderr);
    return 1;
  }
  VkfContext *context;
  if (vkf->context_create(NULL, &context) || print_answer(vkf, context) || vkf->context_destroy(context)) {
    fprintf(stderr, "%s\n", vkf->last_error());
    return 1;
  }
  return 0;
}
