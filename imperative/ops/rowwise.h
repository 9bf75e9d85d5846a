// Runs a loop on each row along one axis, whatever the operands' layouts and dtypes.
#pragma once

#include "imperative/ops/loops/rows.h"
#include "imperative/tensor/tensor.h"

typedef struct ol_row_job {
  ol_row_kind kind;
  ol_dtype working; // float32 or float64
  int axis;
  // Tensors of one shape, of which the first `written` are results. The last `singles` of
  // them, which need the axis to be the last, may lack it: they have one element for each row, and
  // the loop gets it as it is.
  const ol_tensor *const *operands;
  int count, written, singles;
  const void *parameters;
} ol_row_job;

// Passes the gate for reading. Large work releases the GIL and uses threads.
OL_CHECKED ol_status ol_for_each_row(const ol_row_job *job);
