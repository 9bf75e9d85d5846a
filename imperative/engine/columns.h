// Columns to rows in one pass, with decoding, conversion and missing values. Any thread may call;
// nothing here passes the gate. Sources are host memory, and may be unaligned.
#pragma once

#include "imperative/engine/checker.h"

// Item i is at `data + (offset + i) * stride`, or is bit `offset + i` there. It is missing if that
// bit of `validity` is 0. Bits count from the lowest of each byte.
typedef struct ol_buffer {
  const char *data;
  int64_t offset, stride;
  const uint8_t *validity; // or NULL
} ol_buffer;

// Consecutive elements of one column.
typedef struct ol_chunk {
  int64_t start, length;
  bool is_null;    // all are missing, and the rest of this struct is unused
  ol_buffer items; // the values, or their codes in the dictionary
  ol_buffer dictionary;
  int64_t dictionary_length;
  int64_t first_position; // for run ends: where the chunk begins among them
  const char *mask;       // a byte for each element, which isn't 0 if it is missing; or NULL
  int64_t mask_stride;
} ol_chunk;

typedef enum ol_encoding {
  OL_ENCODING_PLAIN,
  OL_ENCODING_BITS,    // of dtype bool
  OL_ENCODING_DECIMAL, // float64, int64 or uint64: integers of `stride` bytes, over 10^scale
} ol_encoding;

typedef struct ol_column {
  ol_dtype dtype;      // of the decoded values; OL_DTYPE_ANY if every chunk is null
  ol_dtype code_dtype; // OL_DTYPE_ANY if there is no dictionary
  ol_encoding encoding;
  int scale;
  bool swapped;              // plain values are in the other byte order
  bool minus_one_is_missing; // among the codes
  bool has_run_ends; // in place of codes: value i of the dictionary lasts until position `items[i]`
  int64_t first_chunk, chunk_count;
  _Atomic int64_t bad_codes, bad_decimals; // what ol_copy_columns found
} ol_column;

// Columns of one length. Each has its chunks side by side, in order, and none is empty.
typedef struct ol_columns {
  int64_t count, length;
  ol_column *columns;
  ol_chunk *chunks;
} ol_columns;

// NaNs don't count here.
bool ol_column_has_missing(const ol_columns *source, const ol_column *column);

// Writes `length` rows of `count` adjacent elements. Fails only for lack of memory.
OL_CHECKED ol_status ol_copy_columns(char *to, const ol_columns *source, ol_rules *rules);
