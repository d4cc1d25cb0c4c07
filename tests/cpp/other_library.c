/* What Library::load may find in place of this vkferry: by default, an unrelated library. */
#include <vkferry.h>

#if defined(OLD_VERSION)
const VkfApi *vkf_get_api(uint32_t version) {
  (void)version;
  return NULL;
}
#elif defined(SHORT_TABLE)
const VkfApi *vkf_get_api(uint32_t version) {
  static const VkfApi table = {.struct_size = sizeof(VkfApi) - sizeof(void *), .version = 1};
  (void)version;
  return &table;
}
#endif
