// The shape that two shapes broadcast to.
#pragma once

#include "memory/util/arithmetic.h"

#include <stdbool.h>

// Writes as many lengths as the longer has, or returns false. `result` may be either of them.
static inline bool ol_broadcast_shapes(int ndim, const int64_t *shape, int other_ndim,
                                       const int64_t *other, int64_t *result) {
  const int longer = OL_MAX(ndim, other_ndim);
  for (int from_end = 1; from_end <= longer; from_end++) {
    const int64_t ours = from_end <= ndim ? shape[ndim - from_end] : 1;
    const int64_t theirs = from_end <= other_ndim ? other[other_ndim - from_end] : 1;
    if (ours != theirs && ours != 1 && theirs != 1) return false;
    result[longer - from_end] = ours == 1 ? theirs : ours;
  }
  return true;
}
