// reshape: a view if strides can describe the result, and otherwise a copy.
#include "imperative/copy/copy.h"

#include <onloan/view.h>

static ol_status resolve_shape(const ol_tensor *base, int ndim, const int64_t *requested,
                               int64_t *shape) {
  int64_t size = 0;
  OL_TRY(ol_rank_check(ndim, requested));
  int unknown = -1;
  for (int axis = 0; axis < ndim; axis++) {
    if (requested[axis] == -1 && unknown >= 0)
      return ol_fail(OL_ERROR_VALUE, "reshape: only one length of %s can be -1",
                     ol_shape_text(ndim, requested).text);
    if (requested[axis] == -1) unknown = axis;
    shape[axis] = requested[axis] == -1 ? 1 : requested[axis];
  }
  bool fits = ol_shape_check(base->dtype, ndim, shape, &size) == OL_OK;
  if (fits && unknown >= 0) {
    fits = size != 0;
    if (fits) size *= shape[unknown] = base->size / size;
  }
  if (fits && size == base->size) return OL_OK;
  return ol_fail(OL_ERROR_VALUE, "reshape: shape %s can't become %s",
                 ol_shape_text(base->ndim, base->shape).text, ol_shape_text(ndim, requested).text);
}

// From the last axis on, carves each new axis out of a run of base axes that step evenly.
static bool find_strides(const ol_tensor *base, int ndim, const int64_t *shape, int64_t *strides) {
  const int64_t *base_strides = ol_strides(base);
  int64_t run_length = 1, run_stride = ol_itemsize(base);
  int from = base->ndim;
  for (int axis = ndim; axis-- > 0;) {
    while (run_length != shape[axis] && (run_length < shape[axis] || run_length % shape[axis])) {
      if (base->shape[--from] == 1) continue;
      if (run_length == 1)
        run_stride = base_strides[from];
      else if ((uint64_t)base_strides[from] != (uint64_t)run_stride * (uint64_t)run_length)
        return false;
      run_length *= base->shape[from];
    }
    strides[axis] = run_stride;
    run_length /= shape[axis];
    run_stride = (int64_t)((uint64_t)run_stride * (uint64_t)shape[axis]);
  }
  return true;
}

ol_status ol_tensor_reshape(const ol_tensor *base, int ndim, const int64_t *requested,
                            ol_tensor **view) {
  OL_TRY(ol_tensor_check("reshape", base));
  int64_t shape[OL_MAX_RANK], strides[OL_MAX_RANK];
  OL_TRY(resolve_shape(base, ndim, requested, shape));
  if (ol_tensor_is_contiguous(base)) {
    ol_c_strides(ol_itemsize(base), ndim, shape, strides);
  } else if (!find_strides(base, ndim, shape, strides)) {
    ol_tensor *copy = NULL;
    OL_TRY(ol_tensor_convert_unasked(base, OL_DTYPE_ANY, base->allocation->place,
                                     "reshape: no strides describe the new shape", &copy));
    ol_c_strides(ol_itemsize(base), ndim, shape, strides);
    const ol_status status = ol_tensor_restride(copy, 0, ndim, shape, strides, view);
    ol_tensor_release(copy);
    return status;
  }
  return ol_tensor_restride(base, 0, ndim, shape, strides, view);
}
