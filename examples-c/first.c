/* Reverses 10,000 numbers on their way to the GPU, with one copy for each. */
#include <stdio.h>
#include <stdlib.h>
#include <vkferry.h>

static void check(VkfStatus status) {
  if (status >= 0) return;
  fprintf(stderr, "%s\n", vkf_last_error());
  exit(1);
}

int main(void) {
  enum { COUNT = 10000, SIZE = COUNT * sizeof(int) };
  VkfContext *context;
  VkfStream *stream;
  int *host, *device;
  check(vkf_context_create(NULL, &context));
  check(vkf_stream_create(context, 0, 0, &stream));
  check(vkf_mem_alloc(context, 0, VKF_MEMORY_HOST, SIZE, 0, 0, (void **)&host));
  check(vkf_mem_alloc(context, 0, VKF_MEMORY_DEVICE, SIZE, 0, 0, (void **)&device));

  for (int i = 0; i < COUNT; i++) host[i] = i;
  for (int i = 0; i < COUNT; i++) /* A GPU does many such copies in one dispatch. */
    check(vkf_mem_copy_async(stream, device + COUNT - 1 - i, host + i, sizeof(int)));
  check(vkf_mem_copy_async(stream, host, device, SIZE));
  check(vkf_stream_synchronize(stream));
  printf("%d %d ... %d\n", host[0], host[1], host[COUNT - 1]); /* 9999 9998 ... 0 */

  check(vkf_context_destroy(context)); /* This releases the stream and the memory too. */
  return 0;
}
