/* A library from before the header: it has no table of this version, or with SHORT_TABLE in the
 * environment one that ends early. */
#include <stdlib.h>
#include <vkferry.h>

const VkfApi *vkf_get_api(uint32_t version) {
  static const VkfApi table = {.struct_size = offsetof(VkfApi, context_create), .version = 1};
  return version == table.version && getenv("SHORT_TABLE") ? &table : NULL;
}
