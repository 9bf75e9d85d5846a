// Gathering from rows that lie in several chunks.
#pragma once

#include <onloan/batch.h>

typedef struct ol_row_chunk {
  int64_t first_row;
  int64_t offset; // of that row from the first chunk's, in bytes
} ol_row_chunk;

// The chunks have one layout, and `first` keeps them all alive. Only it passes the gate, so several
// must be memory that nobody writes.
typedef struct ol_rows {
  const ol_tensor *first;
  int64_t count, chunk_count;
  const ol_row_chunk *chunks;
} ol_rows;

// ol_batch_gather, or ol_batch_gather_queued.
OL_CHECKED ol_status ol_batch_gather_rows(const ol_rows *rows, int64_t count,
                                          const int64_t *indices, const ol_field *field,
                                          ol_place place, bool queues, ol_tensor **batch,
                                          ol_tensor **mask);
