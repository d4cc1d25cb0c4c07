/* What the CT examples read and write. Each function ends the program if it fails. */
#ifndef EXAMPLES_FILES_H
#define EXAMPLES_FILES_H

#include <limits.h>

#include "array.h"

/* The sinogram (rank 2) or the stack of them (rank 3) in a .npy file, or the phantom's if `path` is
 * NULL. The caller frees its values. */
Array load_sinograms(const char *path, int rank);

typedef struct {
  char npy[PATH_MAX], png[PATH_MAX];
} Outputs;

/* Names the .npy and the PNG beside it, and checks, before any work is done, that they can be
 * written and that neither is the input, which may be NULL. */
Outputs plan_outputs(const char *path, const char *input);

/* Writes both files, and prints where they are. Earlier files stay until both are complete. */
void save_outputs(const Outputs *outputs, const Array *image);

#endif
