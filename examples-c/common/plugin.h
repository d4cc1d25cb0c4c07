/* vkferry as a plugin: nothing links to it, and every call goes through its table. */
#ifndef EXAMPLES_PLUGIN_H
#define EXAMPLES_PLUGIN_H

#include <vkferry.h>

#include "array.h"

/* The table, once load_plugin has run. */
extern const VkfApi *vkf;

/* Loads the file that VKFERRY_LIBRARY names, or else libvkferry.so.1 from the library path. */
void load_plugin(void);

/* Ends the program with the library's own sentence if the call failed. */
void check(VkfStatus status);

/* The enumerated index of a worker's device. Workers take turns at the GPUs that a scheduler's mask
 * leaves them. If there is none, they share the default device. */
uint32_t device_for_worker(uint32_t worker);

/* Prints a device of the context after the label, and returns its VKF_DEVICE_* flags. */
uint32_t print_device(VkfContext *context, int32_t device, const char *label);

float *allocate_floats(VkfContext *context, uint32_t kind, size_t count);

/* A kernel whose workgroup is a square tile, sized by its specialisation constants 0 and 1. */
VkfKernel *create_tiled_kernel(VkfContext *context, const char *name, const uint32_t *spirv, size_t size);

/* How many such tiles cover a length. */
uint32_t tiles(size_t length);

/* Some rows of an array, as the range of a launch. */
VkfRange row_range(const float *array, size_t columns, Span rows, uint32_t access, uint32_t arg_offset);

#endif
