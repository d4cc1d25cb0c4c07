/* two_copies OTHER.so: links one copy of the library and loads another. Each must answer for itself,
 * and with VKFERRY_TRACE each writes a trace whose one stream is named after it. */
#include <assert.h>
#include <dlfcn.h>
#include <string.h>
#include <vkferry.h>

int main(int argc, char **argv) {
  assert(argc == 2);
  void *library = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);
  assert(library);
  void *symbol = dlsym(library, "vkf_get_api");
  VkfGetApi get_api;
  memcpy(&get_api, &symbol, sizeof get_api);
  const VkfApi *copies[] = {vkf_get_api(VKF_API_VERSION), get_api(VKF_API_VERSION)};

  assert(copies[1]->device_count(NULL) == VKF_ERROR_INVALID_ARGUMENT);
  assert(*copies[1]->last_error() && !*vkf_last_error());
  for (size_t slot = offsetof(VkfApi, last_error); slot < sizeof(VkfApi); slot += sizeof symbol)
    assert(memcmp((const char *)copies[0] + slot, (const char *)copies[1] + slot, sizeof symbol));

  VkfContextDesc desc = {.struct_size = sizeof desc};
  VkfContext *contexts[2];
  for (int i = 0; i < 2; i++) assert(copies[i]->context_create(&desc, &contexts[i]) == VKF_OK);
  for (int i = 0; i < 2; i++) {
    assert(copies[i]->context_synchronize(contexts[1 - i]) == VKF_ERROR_INVALID_HANDLE);
    VkfStream *stream;
    void *memory;
    char byte = 0;
    assert(copies[i]->stream_create(contexts[i], 0, 0, &stream) == VKF_OK);
    assert(copies[i]->stream_set_name(stream, i ? "loaded" : "linked") == VKF_OK);
    assert(copies[i]->mem_alloc(contexts[i], 0, VKF_MEMORY_DEVICE, 1, 0, 0, &memory) == VKF_OK);
    assert(copies[i]->mem_copy_async(stream, memory, "x", 1) == VKF_OK);
    assert(copies[i]->mem_copy(contexts[i], &byte, memory, 1) == VKF_OK && byte == 'x');
    assert(copies[i]->context_destroy(contexts[i]) == VKF_OK);
  }
  return 0;
}
