// Reductions without their rules and gradients.
#pragma once

#include "imperative/ops/loops/folds.h"
#include "imperative/tensor/tensor.h"

typedef struct ol_fold {
  ol_fold_kind kind;
  ol_dtype working; // one that has loops of this kind
  bool averages;    // divide the sums, which are floats, by their number of terms
  uint64_t axes;    // a bit for each that is reduced
} ol_fold;

// Reduces `x` into elements of `dtype` that lie `step` bytes apart, in C order of the axes that
// remain. Passes no gate. Large work releases the GIL and uses threads.
OL_CHECKED ol_status ol_fold_elements(const ol_fold *fold, const ol_strided *x, char *out,
                                      ol_dtype dtype, int64_t step);

// Sums the floats of `x` over the axes along which `shape` broadcasts to its own, into a new tensor
// of the same dtype. Records nothing.
OL_CHECKED ol_status ol_sum_to_shape(const ol_tensor *x, int ndim, const int64_t *shape,
                                     ol_tensor **result);
