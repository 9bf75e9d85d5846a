// Arithmetic on shapes and strides. Strides are in bytes.
#pragma once

#include "imperative/tensor/dtype.h"

#include <onloan/tensor.h>

// Elements in memory, without ownership.
typedef struct ol_strided {
  char *data;
  ol_dtype dtype;
  bool swapped; // the bytes are in the other order
  int ndim;
  const int64_t *shape, *strides;
} ol_strided;

// The bytes that a layout reaches, relative to its element at index 0.
typedef struct ol_reach {
  int64_t low, high; // both 0 if there are no elements; `high` is exclusive
} ol_reach;

// A shape as Python prints it, for messages: `ol_shape_text(ndim, shape).text`.
typedef struct ol_shape_string {
  char text[200];
} ol_shape_string;
ol_shape_string ol_shape_text(int ndim, const int64_t *shape);

// Checks the rank, the lengths, and that the bytes fit the address space. Gives the element count.
OL_CHECKED ol_status ol_shape_check(ol_dtype dtype, int ndim, const int64_t *shape, int64_t *size);

// Returns false on overflow.
static inline bool ol_measure_reach(int64_t itemsize, int ndim, const int64_t *shape,
                                    const int64_t *strides, ol_reach *reach) {
  int64_t low = 0, high = itemsize, span = 0;
  bool overflow = false;
  for (int axis = 0; axis < ndim; axis++) {
    if (shape[axis] == 0) {
      *reach = (ol_reach){0, 0};
      return true;
    }
    int64_t step = 0;
    overflow |= __builtin_mul_overflow(shape[axis] - 1, strides[axis], &step);
    if (step < 0)
      overflow |= __builtin_add_overflow(low, step, &low);
    else
      overflow |= __builtin_add_overflow(high, step, &high);
  }
  *reach = (ol_reach){low, high};
  return !overflow && !__builtin_sub_overflow(high, low, &span);
}

static inline int64_t ol_count_elements(const ol_strided *elements) {
  int64_t count = 1;
  for (int axis = 0; axis < elements->ndim; axis++) count *= elements->shape[axis];
  return count;
}

static inline void ol_c_strides(int64_t itemsize, int ndim, const int64_t *shape,
                                int64_t *strides) {
  for (int axis = ndim; axis-- > 0;) {
    strides[axis] = itemsize;
    itemsize *= shape[axis] ? shape[axis] : 1;
  }
}

static inline bool ol_same_shape(int ndim, const int64_t *shape, int other_ndim,
                                 const int64_t *other) {
  if (ndim != other_ndim) return false;
  for (int axis = 0; axis < ndim; axis++)
    if (shape[axis] != other[axis]) return false;
  return true;
}

// The elements with each axis that only repeats them cut to length 1. `shape` is room for that.
static inline ol_strided ol_without_repeats(const ol_strided *elements, int64_t *shape) {
  ol_strided distinct = *elements;
  for (int axis = 0; axis < elements->ndim; axis++)
    shape[axis] = elements->strides[axis] ? elements->shape[axis] : elements->shape[axis] != 0;
  distinct.shape = shape;
  return distinct;
}

// The first axis that is stepped along by a fraction of an element, or -1.
static inline int ol_find_fractional_stride(const ol_strided *elements) {
  const int64_t fraction = ol_dtypes[elements->dtype].size - 1;
  for (int axis = 0; axis < elements->ndim; axis++)
    if ((elements->strides[axis] & fraction) && elements->shape[axis] > 1) return axis;
  return -1;
}

static inline bool ol_is_aligned(const void *data, ol_dtype dtype) {
  return ((uintptr_t)data & (ol_dtypes[dtype].alignment - 1U)) == 0;
}

// Resolves a negative axis. `operation` names the caller in the message.
OL_CHECKED ol_status ol_resolve_axis(const char *operation, int64_t axis, int ndim, int *resolved);

// Resolves distinct axes into a bit for each.
OL_CHECKED ol_status ol_resolve_axes(const char *operation, int count, const int64_t *axes,
                                     int ndim, uint64_t *mask);

// The strides that repeat `source` to `shape`; its surplus leading axes must have length 1.
// Returns false if it can't be broadcast.
bool ol_broadcast_strides(const ol_strided *source, int ndim, const int64_t *shape,
                          int64_t *strides);

static inline ol_status ol_rank_check(int ndim, const int64_t *shape) {
  if (ndim < 0 || ndim > OL_MAX_RANK)
    return ol_fail(OL_ERROR_VALUE, "rank %d is not between 0 and %d", ndim, OL_MAX_RANK);
  return ndim && !shape ? ol_fail(OL_ERROR_VALUE, "rank %d needs a shape, not NULL", ndim) : OL_OK;
}
