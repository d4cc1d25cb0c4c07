#include "npy.h"

#include <errno.h>
#include <float.h>
#include <math.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "npy_header.h"

#define MAGIC "\x93NUMPY"
enum { MAGIC_SIZE = sizeof MAGIC - 1, MAX_HEADER_SIZE = 1 << 20, FIRST_READ_SIZE = 1 << 16 };

static const bool host_is_big_endian = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__;

typedef struct {
  size_t item_size;
  bool big_endian, fortran_order;
} Encoding;

__attribute__((format(printf, 2, 3))) static bool refuse(NpyError *error, const char *format, ...) {
  va_list values;
  va_start(values, format);
  vsnprintf(error->text, sizeof error->text, format, values);
  va_end(values);
  return false;
}

/* Returns the bytes with a NUL after them, or NULL. The buffer grows as they arrive, so that a
 * false size in a short file costs no memory. */
static unsigned char *read_part(FILE *file, size_t size, const char *part, NpyError *error) {
  unsigned char *bytes = NULL;
  for (size_t have = 0;;) {
    size_t step = have > FIRST_READ_SIZE ? have : FIRST_READ_SIZE;
    size_t want = size - have > step ? have + step : size;
    unsigned char *grown = realloc(bytes, want + 1);
    if (!grown) {
      refuse(error, "the host has no memory for the %zu bytes of its %s", size, part);
      break;
    }
    bytes = grown;
    have += fread(bytes + have, 1, want - have, file);
    bytes[have] = '\0';
    if (have == size) return bytes;
    if (have == want) continue;
    if (ferror(file))
      refuse(error, "%s", strerror(errno));
    else
      refuse(error, "it is cut short: its %s has %zu of %zu bytes", part, have, size);
    break;
  }
  free(bytes);
  return NULL;
}

static uint64_t decode_integer(const unsigned char *bytes, size_t size, bool big_endian) {
  uint64_t value = 0;
  for (size_t i = 0; i < size; i++) value = value << 8 | bytes[big_endian ? i : size - 1 - i];
  return value;
}

static double decode_float(const unsigned char *bytes, const Encoding *encoding) {
  uint64_t bits = decode_integer(bytes, encoding->item_size, encoding->big_endian);
  if (encoding->item_size == sizeof(double)) {
    double wide;
    memcpy(&wide, &bits, sizeof wide);
    return wide;
  }
  uint32_t low_bits = (uint32_t)bits;
  float narrow;
  memcpy(&narrow, &low_bits, sizeof narrow);
  return narrow;
}

static bool read_header_size(FILE *file, size_t *out, NpyError *error) {
  unsigned char start[MAGIC_SIZE + 2] = {0}, length[4];
  size_t have = fread(start, 1, sizeof start, file);
  if (ferror(file)) return refuse(error, "%s", strerror(errno));
  if (have == 0) return refuse(error, "it is empty");
  if (memcmp(start, "PK\3\4", 4) == 0)
    return refuse(error, "it is a .npz or zip archive: save the one array with numpy.save");
  if (memcmp(start, MAGIC, have < MAGIC_SIZE ? have : MAGIC_SIZE) != 0)
    return refuse(error, "it is not a .npy file: save the array with numpy.save");

  int major = start[MAGIC_SIZE], minor = start[MAGIC_SIZE + 1];
  size_t length_size = major == 1 ? 2 : 4;
  if (have < sizeof start || fread(length, 1, length_size, file) < length_size)
    return refuse(error, "it is cut short before its header");
  if (major < 1 || major > 3 || minor != 0)
    return refuse(error, "its format version is %d.%d, but 1.0, 2.0 or 3.0 is needed", major, minor);
  *out = (size_t)decode_integer(length, length_size, false);
  if (*out > MAX_HEADER_SIZE)
    return refuse(error, "its header claims %zu bytes, and the limit is %d", *out, MAX_HEADER_SIZE);
  return true;
}

static bool read_header(FILE *file, NpyHeader *header, NpyError *error) {
  size_t size = 0;
  if (!read_header_size(file, &size, error)) return false;
  char *text = (char *)read_part(file, size, "header", error);
  if (!text) return false;
  const char *problem =
      strlen(text) < size ? "its header is damaged: it holds a NUL byte" : npy_parse_header(text, header);
  free(text);
  return problem ? refuse(error, "%s", problem) : true;
}

static const char *name_kind(char kind) {
  switch (kind) {
    case 'b': return "boolean";
    case 'i': return "integer";
    case 'u': return "unsigned integer";
    case 'f': return "float of another width";
    case 'c': return "complex";
    case 'O': return "Python object";
    case 'S':
    case 'U': return "text";
    default: return "not a number";
  }
}

static bool choose_encoding(const NpyHeader *header, Encoding *out, NpyError *error) {
  char order = header->descr[0];
  const char *type = header->descr + (order && strchr("<>=|", order));
  if (strcmp(type, "f4") != 0 && strcmp(type, "f8") != 0)
    return refuse(error, "its type is '%s' (%s), but float32 or float64 is needed", header->descr,
                  name_kind(type[0]));
  out->item_size = (size_t)(type[1] - '0');
  out->big_endian = order == '>' || (order != '<' && host_is_big_endian);
  out->fortran_order = header->fortran_order;
  return true;
}

static bool choose_shape(const NpyHeader *header, int rank, Array *out, NpyError *error) {
  if (header->rank != (size_t)rank)
    return refuse(error, "its rank is %zu, but %d dimensions are needed: %sangles x columns", header->rank,
                  rank, rank == 3 ? "slices x " : "");
  *out = (Array){rank, rank == 3 ? header->shape[0] : 1, header->shape[rank - 2], header->shape[rank - 1], NULL};
  if (out->rows < 2 || out->columns < 2)
    return refuse(error, "it is too small: %zu x %zu, but at least 2 x 2 is needed", out->rows, out->columns);
  if (out->slices == 0) return refuse(error, "it has no slices");
  if (out->slices > PTRDIFF_MAX / sizeof(double) / out->rows / out->columns)
    return refuse(error, "its shape, with %zu x %zu in a slice, is too large for any memory", out->rows,
                  out->columns);
  return true;
}

static bool decode_values(const unsigned char *data, const Encoding *encoding, Array *array, NpyError *error) {
  for (size_t i = 0; i < array_count(array); i++) {
    size_t column = i % array->columns, row = i / array->columns % array->rows;
    size_t slice = i / array->columns / array->rows;
    size_t stored = encoding->fortran_order ? (column * array->rows + row) * array->slices + slice : i;
    double value = decode_float(data + stored * encoding->item_size, encoding);
    if (!(fabs(value) <= FLT_MAX)) {
      const char *what = isnan(value) ? "NaN" : isinf(value) ? "infinite" : "too large for float32";
      return array->rank == 3
                 ? refuse(error, "the value at slice %zu, row %zu, column %zu is %s", slice, row, column, what)
                 : refuse(error, "the value at row %zu, column %zu is %s", row, column, what);
    }
    array->values[i] = (float)value;
  }
  return true;
}

bool npy_read(FILE *file, int rank, Array *out, NpyError *error) {
  NpyHeader header = {0};
  Encoding encoding = {0};
  Array array = {0};
  if (!read_header(file, &header, error) || !choose_encoding(&header, &encoding, error) ||
      !choose_shape(&header, rank, &array, error))
    return false;
  unsigned char *data = read_part(file, array_count(&array) * encoding.item_size, "data", error);
  if (!data) return false;

  array.values = malloc(array_bytes(&array));
  bool decoded = array.values ? decode_values(data, &encoding, &array, error)
                              : refuse(error, "the host has no memory for its %zu values", array_count(&array));
  free(data);
  if (decoded)
    *out = array;
  else
    free(array.values);
  return decoded;
}

bool npy_write(FILE *file, const Array *array) {
  /* The format aligns the data to 64 bytes; 128 hold the dictionary of any array that fits in memory. */
  enum { HEADER_SIZE = 128 - (MAGIC_SIZE + 4) };
  char slices[32] = "", dictionary[192];
  if (array->rank == 3) snprintf(slices, sizeof slices, "%zu, ", array->slices);
  snprintf(dictionary, sizeof dictionary, "{'descr': '%cf4', 'fortran_order': False, 'shape': (%s%zu, %zu), }",
           host_is_big_endian ? '>' : '<', slices, array->rows, array->columns);
  return fprintf(file, MAGIC "%c%c%c%c%-*s\n", 1, 0, HEADER_SIZE, 0, HEADER_SIZE - 1, dictionary) > 0 &&
         fwrite(array->values, sizeof(float), array_count(array), file) == array_count(array);
}
