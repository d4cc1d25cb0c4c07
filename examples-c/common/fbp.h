/* Filtered back-projection of parallel rays over half a turn, into an image of columns x columns. */
#ifndef EXAMPLES_FBP_H
#define EXAMPLES_FBP_H

#include "plugin.h"

typedef struct {
  VkfContext *context;
  VkfKernel *filter, *backproject;
  size_t angles, columns;
  /* Both are managed, so that any of the context's devices can do any part of the work. */
  float *directions, *filtered;
} Fbp;

Fbp fbp_create(VkfContext *context, size_t angles, size_t columns);
void fbp_destroy(const Fbp *fbp);

/* Enqueues the filtering of some of the sinogram's rows. */
void fbp_filter(const Fbp *fbp, VkfStream *stream, const float *sinogram, Span angles);

/* Enqueues the back-projection of all filtered rows into some of the image's rows. */
void fbp_backproject(const Fbp *fbp, VkfStream *stream, float *image, Span rows);

#endif
