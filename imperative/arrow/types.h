// What an Arrow schema says about one column.
#pragma once

#include "imperative/engine/columns.h"

#include <onloan/arrow.h>

enum { OL_ARROW_MAX_LEVELS = 16 };

// One array on the way from the outermost to the values.
typedef struct ol_arrow_level {
  int64_t child;   // which one leads on
  int64_t width;   // items of the child for each of its own; -1 until a list's rows have shown it
  int offset_size; // 4 or 8 for a list of variable size, otherwise 0
  bool is_view;    // a list whose rows each have an offset and a size, and may lie anywhere
  int axis;        // the first that it adds to the shape
} ol_arrow_level;

typedef struct ol_arrow_type {
  int level_count;
  ol_arrow_level levels[OL_ARROW_MAX_LEVELS];
  int64_t value_size; // in bytes; 0 for bits and for the null type
  int ndim;
  int64_t shape[OL_MAX_RANK]; // as the values lie; the first axis is left for the rows
  int64_t axes[OL_MAX_RANK];  // the transposition that a tensor type asks for
  bool is_permuted;
} ol_arrow_type;

// Whether the schema is sound at its top level.
OL_CHECKED ol_status ol_arrow_check_schema(const struct ArrowSchema *schema);

// Whether a checked schema is that of a table: a plain struct.
bool ol_arrow_is_table(const struct ArrowSchema *schema);

// The value under `key` in the schema's metadata, or NULL. It has no terminator.
const char *ol_arrow_metadata(const struct ArrowSchema *schema, const char *key, size_t *length);

// Reads a checked schema, or its field if `field` isn't -1, into `type` and the column's dtype and
// encoding. `wanted` is the result's dtype, or OL_DTYPE_ANY.
OL_CHECKED ol_status ol_arrow_read_type(const struct ArrowSchema *schema, int64_t field,
                                        ol_dtype wanted, ol_arrow_type *type, ol_column *column);

// The dtype of plain numbers, perhaps inside lists; OL_DTYPE_ANY for any other type.
ol_dtype ol_arrow_number_dtype(const struct ArrowSchema *schema);

// The format string of a dtype, or NULL if Arrow has no such type.
const char *ol_arrow_format(ol_dtype dtype);
