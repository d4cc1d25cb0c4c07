#ifndef EXAMPLES_PICTURE_H
#define EXAMPLES_PICTURE_H

#include <stdbool.h>
#include <stdio.h>

#include "array.h"

/* Writes the middle slice as a PNG, from black at its lowest value to white at its highest. On
 * failure errno has the cause. */
bool picture_write(FILE *file, const Array *image);

#endif
