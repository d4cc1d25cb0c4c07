#include "picture.h"

#include <math.h>
#include <png.h>
#include <stdlib.h>

bool picture_write(FILE *file, const Array *image) {
  size_t count = image->rows * image->columns;
  const float *slice = image->values + image->slices / 2 * count;
  double low = slice[0], high = slice[0];
  for (size_t i = 0; i < count; i++) {
    low = fmin(low, slice[i]);
    high = fmax(high, slice[i]);
  }

  unsigned char *grey = malloc(count);
  if (!grey) return false;
  double scale = high > low ? 255 / (high - low) : 0;
  for (size_t i = 0; i < count; i++) grey[i] = (unsigned char)lround((slice[i] - low) * scale);
  png_image png = {.version = PNG_IMAGE_VERSION,
                   .width = (png_uint_32)image->columns,
                   .height = (png_uint_32)image->rows,
                   .format = PNG_FORMAT_GRAY};
  bool written = png_image_write_to_stdio(&png, file, 0, grey, 0, NULL);
  free(grey);
  return written;
}
