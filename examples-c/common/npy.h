/* NumPy's .npy files of floats. */
#ifndef EXAMPLES_NPY_H
#define EXAMPLES_NPY_H

#include <stdbool.h>
#include <stdio.h>

#include "array.h"

typedef struct {
  char text[256];
} NpyError;

/* Reads finite float32 or float64 values of this rank (2 or 3), with slices of at least 2 x 2, in
 * any format version, byte order and memory order. The caller frees out->values. */
bool npy_read(FILE *file, int rank, Array *out, NpyError *error);

/* Writes float32 in format 1. On failure errno has the cause. */
bool npy_write(FILE *file, const Array *array);

#endif
