// Views that reorder, add, drop or repeat axes.
#include "imperative/tensor/tensor.h"

#include <onloan/view.h>

ol_status ol_tensor_transpose(const ol_tensor *base, int count, const int64_t *axes,
                              ol_tensor **view) {
  OL_TRY(ol_tensor_check("transpose", base));
  const int ndim = base->ndim;
  if (axes) {
    uint64_t mask = 0;
    if (count != ndim)
      return ol_fail(OL_ERROR_VALUE, "transpose: %d axes don't match rank %d", count, ndim);
    OL_TRY(ol_resolve_axes("transpose", count, axes, ndim, &mask));
  }
  int64_t shape[OL_MAX_RANK], strides[OL_MAX_RANK];
  for (int axis = 0; axis < ndim; axis++) {
    int64_t from = axes ? axes[axis] : -1 - axis;
    if (from < 0) from += ndim;
    shape[axis] = base->shape[from];
    strides[axis] = ol_strides(base)[from];
  }
  return ol_tensor_restride(base, 0, ndim, shape, strides, view);
}

ol_status ol_tensor_squeeze(const ol_tensor *base, int count, const int64_t *axes,
                            ol_tensor **view) {
  OL_TRY(ol_tensor_check("squeeze", base));
  uint64_t dropped = 0;
  if (axes) OL_TRY(ol_resolve_axes("squeeze", count, axes, base->ndim, &dropped));
  int64_t shape[OL_MAX_RANK], strides[OL_MAX_RANK];
  int ndim = 0;
  for (int axis = 0; axis < base->ndim; axis++) {
    if (axes ? !(dropped >> axis & 1) : base->shape[axis] != 1) {
      shape[ndim] = base->shape[axis];
      strides[ndim++] = ol_strides(base)[axis];
    } else if (base->shape[axis] != 1) {
      return ol_fail(OL_ERROR_VALUE, "squeeze: axis %d of shape %s doesn't have length 1", axis,
                     ol_shape_text(base->ndim, base->shape).text);
    }
  }
  return ol_tensor_restride(base, 0, ndim, shape, strides, view);
}

ol_status ol_tensor_unsqueeze(const ol_tensor *base, int64_t axis, ol_tensor **view) {
  OL_TRY(ol_tensor_check("unsqueeze", base));
  int position = 0;
  OL_TRY(ol_resolve_axis("unsqueeze", axis, base->ndim + 1, &position));
  ol_index indices[OL_MAX_RANK + 1];
  for (int i = 0; i < position; i++) indices[i] = (ol_index){OL_INDEX_SLICE, 0, INT64_MAX, 1};
  indices[position] = (ol_index){.kind = OL_INDEX_NEW_AXIS};
  return ol_tensor_index(base, position + 1, indices, view);
}

ol_status ol_tensor_broadcast(const ol_tensor *base, int ndim, const int64_t *shape,
                              ol_tensor **view) {
  OL_TRY(ol_tensor_check("broadcast", base));
  int64_t size = 0, strides[OL_MAX_RANK];
  OL_TRY(ol_shape_check(base->dtype, ndim, shape, &size));
  const ol_strided elements = ol_elements(base);
  if (ndim < base->ndim || !ol_broadcast_strides(&elements, ndim, shape, strides))
    return ol_fail(OL_ERROR_VALUE, "shape %s can't be broadcast to %s",
                   ol_shape_text(base->ndim, base->shape).text, ol_shape_text(ndim, shape).text);
  OL_TRY(ol_tensor_restride(base, 0, ndim, shape, strides, view));
  (*view)->readonly = true;
  return OL_OK;
}

ol_status ol_tensor_detach(const ol_tensor *base, ol_tensor **view) {
  OL_TRY(ol_tensor_check("detach", base));
  return ol_tensor_restride(base, 0, base->ndim, base->shape, ol_strides(base), view);
}
