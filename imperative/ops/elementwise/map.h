// Runs an elementwise loop over operands of any layout and dtype.
#pragma once

#include "imperative/engine/iterator.h"
#include "imperative/ops/elementwise/definition.h"
#include "imperative/tensor/tensor.h"

typedef struct ol_map {
  ol_element_loop *loop;
  ol_element_loop *const *with_single; // NULL, or as in ol_kernel
  int effort; // the time for an element, as a multiple of that of an addition
  int count;  // of operands; the output comes first
  const ol_tensor *operands[OL_MAX_OPERANDS];
  ol_dtype dtypes[OL_MAX_OPERANDS]; // what the loop takes them to be
} ol_map;

// In the units of ol_parallel_for.
int64_t ol_map_work(const ol_map *map);

// The inputs broadcast to the output, and overlap it at most index for index. Passes no gate.
// Large maps release the GIL and use threads.
void ol_map_run(const ol_map *map);
