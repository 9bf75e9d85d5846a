// Whether layouts share bytes. It goes by address, since two borrows of one array are different
// allocations.
#pragma once

#include "imperative/tensor/shape.h"

// Compares the ranges that the two reach, so layouts that only interleave count as overlapping.
static inline bool ol_may_overlap(const ol_strided *a, const ol_strided *b) {
  ol_reach first, second;
  ol_measure_reach(ol_dtypes[a->dtype].size, a->ndim, a->shape, a->strides, &first);
  ol_measure_reach(ol_dtypes[b->dtype].size, b->ndim, b->shape, b->strides, &second);
  const int64_t distance = (int64_t)((uintptr_t)b->data - (uintptr_t)a->data);
  return first.high && second.high && distance < first.high - second.low &&
         distance > first.low - second.high;
}

// Whether two layouts of one shape name the same values, index for index.
static inline bool ol_same_elements(const ol_strided *a, const ol_strided *b) {
  if (a->data != b->data || a->dtype != b->dtype || a->swapped != b->swapped) return false;
  for (int axis = 0; axis < a->ndim; axis++)
    if (a->shape[axis] > 1 && a->strides[axis] != b->strides[axis]) return false;
  return true;
}
