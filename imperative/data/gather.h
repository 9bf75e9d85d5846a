// Batches of rows, made now or on the queue's thread.
#pragma once

#include "imperative/data/rows.h"
#include "imperative/data/spec.h"

typedef struct ol_row_selection {
  int64_t count; // may be 0
  const int64_t *indices;
  const int64_t *numbers; // by which errors name the rows
} ol_row_selection;

// Refuses an index that isn't from 0 up to `size`.
OL_CHECKED ol_status ol_check_indices(int64_t size, int64_t count, const int64_t *indices);

// `companion` is as for ol_batch_finish.
OL_CHECKED ol_status ol_batch_gather_rows(ol_rows *rows, ol_row_selection selection,
                                          const ol_batch_spec *spec, ol_place place, bool queues,
                                          ol_tensor **batch, ol_tensor **companion);
