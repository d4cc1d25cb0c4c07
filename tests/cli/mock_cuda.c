/* A libcuda.so.1 on the CPU, so that the benchmark's CUDA side runs without a GPU. It has one
 * device, with the UUID in $MOCK_CUDA_UUID. It refuses what would be wrong or unfair on a real one:
 * no current context, the default stream, a blocking stream, a pool that gives memory back, an
 * event that takes timestamps, or a wait for an event that was never recorded.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OK = 0, REFUSED = 1, HOST = 1, DEVICE = 2, NON_BLOCKING = 1, DISABLE_TIMING = 2, RELEASE_THRESHOLD = 4 };

typedef struct {
  size_t x, y, z, level;
  int type;
  char *host, *device, *array, *reserved;
  size_t pitch, height;
} Side;

typedef struct {
  Side src, dst;
  size_t width, height, depth;
} Volume;

static char handle;
static _Thread_local void *current;
static uint64_t pool_threshold;

static int done_if(int holds) { return holds ? OK : REFUSED; }
static int give(void **out, void *value) { return done_if((*out = value) != NULL); }
static int on(const void *stream) { return done_if(current && stream); }

int cuInit(unsigned flags) { return done_if(flags == 0); }
int cuGetErrorString(int error, const char **text) { return *text = "refused by the mock", done_if(error); }
int cuDriverGetVersion(int *version) { return *version = 13000, OK; }
int cuDeviceGetCount(int *count) { return *count = 1, OK; }
int cuDeviceGet(int *device, int ordinal) { return *device = ordinal, OK; }
int cuDevicePrimaryCtxRetain(void **context, int device) { return device || give(context, &handle); }
int cuCtxSetCurrent(void *context) { return current = context, OK; }
int cuCtxSynchronize(void) { return on(&handle); }

int cuDeviceGetUuid_v2(unsigned char *uuid, int device) {
  const char *text = getenv("MOCK_CUDA_UUID");
  for (int i = 0; i < 16; i++, text += 2) {
    text += *text == '-';
    if (sscanf(text, "%2hhx", &uuid[i]) != 1) return REFUSED;
  }
  return done_if(device == 0);
}

int cuDeviceGetDefaultMemPool(void **pool, int device) { return device || give(pool, &handle); }
int cuMemPoolTrimTo(void *pool, size_t keep) { return keep || on(pool); }

int cuMemPoolSetAttribute(void *pool, int attribute, const uint64_t *value) {
  if (attribute == RELEASE_THRESHOLD) pool_threshold = *value;
  return on(pool);
}

int cuMemAlloc_v2(void **out, size_t size) { return give(out, malloc(size)); }
int cuMemHostAlloc(void **out, size_t size, unsigned flags) { return flags || cuMemAlloc_v2(out, size); }
int cuMemFree_v2(void *ptr) { return free(ptr), OK; }
int cuMemFreeHost(void *ptr) { return cuMemFree_v2(ptr); }
int cuMemHostRegister_v2(void *ptr, size_t size, unsigned flags) { return done_if(ptr && size && !flags); }
int cuMemHostUnregister(void *ptr) { return done_if(ptr != NULL); }
int cuMemFreeAsync(void *ptr, void *stream) { return on(stream) || cuMemFree_v2(ptr); }

int cuMemAllocAsync(void **out, size_t size, void *stream) {
  return on(stream) || pool_threshold != UINT64_MAX || cuMemAlloc_v2(out, size);
}

int cuStreamCreate(void **stream, unsigned flags) { return flags != NON_BLOCKING || give(stream, &handle); }
int cuStreamDestroy_v2(void *stream) { return on(stream); }
int cuStreamSynchronize(void *stream) { return on(stream); }
int cuMemsetD8Async(void *dst, unsigned char value, size_t size, void *stream) {
  return memset(dst, value, size), on(stream);
}

/* An event is a byte that says whether it has been recorded. */
int cuEventCreate(void **event, unsigned flags) { return flags != DISABLE_TIMING || give(event, calloc(1, 1)); }
int cuEventDestroy_v2(void *event) { return free(event), OK; }
int cuEventRecord(char *event, void *stream) { return *event = 1, on(stream); }
int cuStreamWaitEvent(void *stream, const char *event, unsigned flags) { return on(stream) || done_if(*event && !flags); }

int cuMemcpyHtoD_v2(void *dst, const void *src, size_t size) { return memcpy(dst, src, size), on(&handle); }
int cuMemcpyDtoH_v2(void *dst, const void *src, size_t size) { return cuMemcpyHtoD_v2(dst, src, size); }

#define COPY(name) \
  int name(void *dst, const void *src, size_t size, void *stream) { return memcpy(dst, src, size), on(stream); }
COPY(cuMemcpyHtoDAsync_v2)
COPY(cuMemcpyDtoHAsync_v2)
COPY(cuMemcpyDtoDAsync_v2)

int cuMemcpyBatchAsync_v2(void **dsts, void **srcs, const size_t *sizes, size_t count, const int *attributes,
                          const size_t *firsts, size_t attribute_count, void *stream) {
  for (size_t i = 0; i < count; i++) memcpy(dsts[i], srcs[i], sizes[i]);
  return on(stream) || done_if(attribute_count == 1 && firsts[0] == 0 && attributes[0] == 1);
}

int cuMemcpy3DAsync_v2(const Volume *copy, void *stream) {
  if (copy->src.type != HOST || copy->dst.type != DEVICE) return REFUSED;
  for (size_t z = 0; z < copy->depth; z++)
    for (size_t y = 0; y < copy->height; y++)
      memcpy(copy->dst.device + (z * copy->dst.height + y) * copy->dst.pitch,
             copy->src.host + (z * copy->src.height + y) * copy->src.pitch, copy->width);
  return on(stream);
}

int cuModuleLoadData(void **module, const char *text) { return give(module, strstr(text, ".entry ")); }
int cuModuleGetFunction(void **function, char *module, const char *name) { return give(function, strstr(module, name)); }

static void digest(void **parameters, uint32_t threads) {
  const uint32_t *source = *(uint32_t **)parameters[0];
  uint32_t *result = *(uint32_t **)parameters[1];
  uint32_t count = *(uint32_t *)parameters[2], stride = *(uint32_t *)parameters[3];
  for (uint32_t i = 0; i < threads && i < count; i++) result[i] = source[i * stride] * 2654435761u + i;
}

static void add_one(void **parameters, uint32_t threads) {
  uint32_t *words = *(uint32_t **)parameters[0], count = *(uint32_t *)parameters[1];
  for (uint32_t i = 0; i < threads && i < count; i++) words[i]++;
}

static void chain(void **parameters, uint32_t threads) {
  uint32_t *words = *(uint32_t **)parameters[0], count = *(uint32_t *)parameters[1];
  for (uint32_t step = 0; step < 8 * count; step++)
    for (uint32_t i = 0; i < threads; i++) words[i] = (words[i] ^ (words[i] >> 15)) * 2654435761u + 1;
}

/* A function is the place of its name in the PTX. */
static int is_named(const char *function, const char *name) { return strncmp(function, name, strlen(name)) == 0; }

int cuLaunchKernel(char *function, unsigned groups, unsigned grid_y, unsigned grid_z, unsigned threads, unsigned block_y,
                   unsigned block_z, unsigned shared, void *stream, void **parameters, void **extra) {
  if (is_named(function, "digest(") && threads == 256) digest(parameters, groups * threads);
  else if (is_named(function, "add_one(") && threads == 256) add_one(parameters, groups * threads);
  else if (is_named(function, "chain(") && groups == 1) chain(parameters, threads);
  else return REFUSED;
  return on(stream) || done_if(grid_y * grid_z * block_y * block_z == 1 && !shared && !extra);
}

int cuLaunchHostFunc(void *stream, void (*function)(void *), void *user) { return function(user), on(stream); }
