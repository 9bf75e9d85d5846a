// Views: tensors on the same memory, read-only if their base is. They record no gradient.
// All calls work from any thread, and give the caller one reference. Negative axes count from the
// end.
#ifndef ONLOAN_VIEW_H
#define ONLOAN_VIEW_H

#include <onloan/tensor.h>

OL_EXTERN_C_BEGIN

typedef enum ol_index_kind {
  OL_INDEX_INTEGER, // `start`; drops the axis
  // Python's start:stop:step. Bounds are clamped, so INT64_MIN and INT64_MAX stand for the ends.
  OL_INDEX_SLICE,
  OL_INDEX_NEW_AXIS,
  OL_INDEX_ELLIPSIS,
} ol_index_kind;

typedef struct ol_index {
  ol_index_kind kind;
  int64_t start, stop, step;
} ol_index;

// NumPy's basic indexing.
OL_CHECKED ol_status ol_tensor_index(const ol_tensor *base, int count, const ol_index *indices,
                                     ol_tensor **view);

// One length may be -1. As in NumPy, the result is a copy if no strides can describe it.
OL_CHECKED ol_status ol_tensor_reshape(const ol_tensor *base, int ndim, const int64_t *shape,
                                       ol_tensor **view);

// Permutes the axes; NULL reverses them.
OL_CHECKED ol_status ol_tensor_transpose(const ol_tensor *base, int count, const int64_t *axes,
                                         ol_tensor **view);

// Drops the given axes of length 1; NULL drops them all.
OL_CHECKED ol_status ol_tensor_squeeze(const ol_tensor *base, int count, const int64_t *axes,
                                       ol_tensor **view);

// Inserts an axis of length 1, which is `axis` in the result.
OL_CHECKED ol_status ol_tensor_unsqueeze(const ol_tensor *base, int64_t axis, ol_tensor **view);

// Repeats the base to `shape` by NumPy's rules. The view is read-only.
OL_CHECKED ol_status ol_tensor_broadcast(const ol_tensor *base, int ndim, const int64_t *shape,
                                         ol_tensor **view);

// The same elements, outside any graph.
OL_CHECKED ol_status ol_tensor_detach(const ol_tensor *base, ol_tensor **view);

OL_EXTERN_C_END
#endif
