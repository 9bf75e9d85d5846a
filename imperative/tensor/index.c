// NumPy's basic indexing.
#include "imperative/tensor/tensor.h"

#include <inttypes.h>
#include <onloan/view.h>

typedef struct selection {
  int ndim;
  uint64_t offset; // wraps harmlessly on the unchecked strides of an empty base
  int64_t shape[OL_MAX_RANK], strides[OL_MAX_RANK];
} selection;

static void keep_axis(selection *selected, int64_t length, int64_t stride) {
  selected->shape[selected->ndim] = length;
  selected->strides[selected->ndim++] = stride;
}

static int64_t clamp_bound(int64_t bound, int64_t length, bool backwards) {
  if (bound < 0) bound += length;
  if (bound < 0) return backwards ? -1 : 0;
  if (bound >= length) return backwards ? length - 1 : length;
  return bound;
}

static void keep_slice(selection *selected, const ol_index *slice, int64_t length, int64_t stride) {
  const bool backwards = slice->step < 0;
  const int64_t start = clamp_bound(slice->start, length, backwards);
  const int64_t stop = clamp_bound(slice->stop, length, backwards);
  const int64_t distance = backwards ? start - stop : stop - start;
  const uint64_t step = backwards ? -(uint64_t)slice->step : (uint64_t)slice->step;
  int64_t count = distance > 0 ? distance : 0;
  if (count && step != 1) count = (int64_t)((uint64_t)(distance - 1) / step) + 1;
  if (count) selected->offset += (uint64_t)start * (uint64_t)stride;
  int64_t stepped = 0;
  const bool fits = count && !__builtin_mul_overflow(stride, slice->step, &stepped);
  keep_axis(selected, count, fits ? stepped : stride);
}

// Checks all that doesn't depend on lengths, and counts the axes that an ellipsis stands for.
static ol_status check_indices(int ndim, int count, const ol_index *indices, int *unnamed) {
  if (OL_UNLIKELY(count < 0 || (count && !indices)))
    return ol_fail(OL_ERROR_VALUE, "there can't be %d indices at address %p", count,
                   (const void *)indices);
  int counts[OL_INDEX_ELLIPSIS + 1] = {0};
  for (int i = 0; i < count; i++) {
    if ((unsigned)indices[i].kind > OL_INDEX_ELLIPSIS)
      return ol_fail(OL_ERROR_VALUE, "index %d is of no known kind", i);
    if (indices[i].kind == OL_INDEX_SLICE && indices[i].step == 0)
      return ol_fail(OL_ERROR_VALUE, "a slice's step can't be zero");
    counts[indices[i].kind]++;
  }
  const int named = counts[OL_INDEX_INTEGER] + counts[OL_INDEX_SLICE];
  if (counts[OL_INDEX_ELLIPSIS] > 1)
    return ol_fail(OL_ERROR_INDEX, "an index can hold only one ellipsis");
  if (named > ndim) return ol_fail(OL_ERROR_INDEX, "too many indices: %d for rank %d", named, ndim);
  if (ndim - counts[OL_INDEX_INTEGER] + counts[OL_INDEX_NEW_AXIS] > OL_MAX_RANK)
    return ol_fail(OL_ERROR_INDEX, "the result would exceed rank %d", OL_MAX_RANK);
  *unnamed = ndim - named;
  return OL_OK;
}

ol_status ol_tensor_index(const ol_tensor *base, int count, const ol_index *indices,
                          ol_tensor **view) {
  OL_TRY(ol_tensor_check("indexing", base));
  int unnamed = 0;
  OL_TRY(check_indices(base->ndim, count, indices, &unnamed));
  const int64_t *shape = base->shape, *strides = ol_strides(base);
  selection selected;
  selected.ndim = 0;
  selected.offset = 0;
  int axis = 0;
  for (const ol_index *index = indices; index < indices + count; index++) {
    if (index->kind == OL_INDEX_INTEGER) {
      const int64_t position = index->start < 0 ? index->start + shape[axis] : index->start;
      if (position < 0 || position >= shape[axis])
        return ol_fail(OL_ERROR_INDEX,
                       "index %" PRId64 " is out of bounds for axis %d with length %" PRId64,
                       index->start, axis, shape[axis]);
      selected.offset += (uint64_t)position * (uint64_t)strides[axis++];
    } else if (index->kind == OL_INDEX_SLICE) {
      keep_slice(&selected, index, shape[axis], strides[axis]);
      axis++;
    } else if (index->kind == OL_INDEX_NEW_AXIS) {
      keep_axis(&selected, 1, 0);
    } else {
      for (; unnamed; unnamed--, axis++) keep_axis(&selected, shape[axis], strides[axis]);
    }
  }
  for (; axis < base->ndim; axis++) keep_axis(&selected, shape[axis], strides[axis]);
  return ol_tensor_restride(base, base->size ? (int64_t)selected.offset : 0, selected.ndim,
                            selected.shape, selected.strides, view);
}
