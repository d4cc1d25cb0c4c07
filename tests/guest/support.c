#include "guest.h"

VkfContext *context;
VkfStream *stream;
char *device;
static VkfKernel *affine;

void start(void) {
  static uint32_t words[4096];
  OK(vkf_context_create(&(VkfContextDesc){.struct_size = sizeof(VkfContextDesc), .max_copy_threads = 4}, &context));
  stream = new_stream();
  device = allocate(VKF_MEMORY_DEVICE, 16 * MIB);
  FILE *file = fopen("tests/conformance/kernels/affine.spv", "rb");
  ENSURE(file);
  VkfKernelDesc desc = {.struct_size = sizeof desc, .spirv = words, .spirv_size = fread(words, 1, sizeof words, file)};
  fclose(file);
  OK(vkf_kernel_create(context, &desc, &affine));
}

VkfStream *new_stream(void) {
  VkfStream *made;
  OK(vkf_stream_create(context, 0, VKF_STREAM_NON_BLOCKING, &made));
  return made;
}

void *allocate(uint32_t kind, size_t size) {
  void *memory;
  OK(vkf_mem_alloc(context, 0, kind, size, 0, 0, &memory));
  return memory;
}

char *map(int file, size_t size) {
  char *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, file, 0);
  ENSURE(pages != MAP_FAILED);
  return pages;
}

int memory_file(size_t size) {
  int file = memfd_create("guest", 0);
  ENSURE(file >= 0 && !ftruncate(file, (off_t)size));
  return file;
}

bool all_are(const char *bytes, char value, size_t size) {
  return bytes[0] == value && !memcmp(bytes, bytes + 1, size - 1);
}

bool device_has(char value, size_t size) {
  char *bytes = malloc(size);
  OK(vkf_mem_copy_async(stream, bytes, device, size));
  bool has = all_are(bytes, value, size);
  free(bytes);
  return has;
}

static void wait_at(void *gate, VkfStatus status) {
  (void)status;
  sem_post((sem_t *)gate + 1);
  while (sem_wait(gate)) {}
}

sem_t *hold(VkfStream *held) {
  sem_t *gate = calloc(2, sizeof *gate);
  ENSURE(!sem_init(gate, 0, 0) && !sem_init(gate + 1, 0, 0));
  OK(vkf_stream_callback(held, wait_at, gate));
  while (sem_wait(gate + 1)) {}
  return gate;
}

VkfStatus copy_by_kernel(VkfStream *on, void *dst, const void *src, size_t size) {
  uint32_t args[8] = {[4] = (uint32_t)(size / 4), [5] = 1};
  VkfRange ranges[] = {{dst, size, VKF_ACCESS_OVERWRITE, 0}, {src, size, VKF_ACCESS_READ, 8}};
  return vkf_kernel_launch(on, affine, 4, 1, 1, args, sizeof args, ranges, 2);
}

void *on_thread(void *(*body)(void *)) {
  pthread_t thread;
  void *result;
  ENSURE(!pthread_create(&thread, NULL, body, NULL) && !pthread_join(thread, &result));
  return result;
}

unsigned long long proc_number(const char *path, const char *key, int base) {
  char text[4096] = "";
  FILE *file = fopen(path, "r");
  ENSURE(file && fread(text, 1, sizeof text - 1, file) > 0 && strstr(text, key));
  fclose(file);
  return strtoull(strstr(text, key) + strlen(key), NULL, base);
}

static void do_nothing(void *user, VkfStatus status) { (void)user, (void)status; }

void use_everything(void) {
  static char pageable[9 * MIB];
  VkfStream *own = new_stream();
  char *managed = allocate(VKF_MEMORY_MANAGED, MIB), *host = allocate(VKF_MEMORY_HOST, MIB);
  OK(vkf_mem_copy_async(own, device, pageable, sizeof pageable));
  OK(vkf_host_register(context, pageable, MIB, 0));
  for (size_t i = 0; i < 500; i++) OK(vkf_mem_copy_async(own, device + i * 64, host, 64));
  OK(vkf_mem_copy_async(own, pageable, device, MIB));
  OK(copy_by_kernel(own, managed, device, 4 * KIB));
  OK(vkf_stream_callback(own, do_nothing, NULL));
  OK(vkf_host_unregister(context, pageable));
  OK(vkf_mem_free(context, managed));
  OK(vkf_mem_free_async(own, host));
  OK(vkf_stream_synchronize(own));
  OK(vkf_stream_destroy(own));
  OK(vkf_mem_trim(context, 0));
}
