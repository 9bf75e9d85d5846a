#include "imperative/tensor/shape.h"

#include "memory/util/compiler.h"

#include <inttypes.h>
#include <stdio.h>

ol_shape_string ol_shape_text(int ndim, const int64_t *shape) {
  enum { ROOM_FOR_A_LENGTH_AND_THE_END = 32 };
  ol_shape_string string = {"("};
  size_t used = 1;
  int axis = 0;
  for (; axis < ndim && used + ROOM_FOR_A_LENGTH_AND_THE_END < sizeof string.text; axis++)
    used += (size_t)snprintf(string.text + used, sizeof string.text - used, "%s%" PRId64,
                             axis ? ", " : "", shape[axis]);
  const char *end = ndim == 1 ? ",)" : ")";
  (void)snprintf(string.text + used, sizeof string.text - used, "%s", axis < ndim ? ", ...)" : end);
  return string;
}

ol_status ol_shape_check(ol_dtype dtype, int ndim, const int64_t *shape, int64_t *size) {
  OL_TRY(ol_dtype_check(dtype));
  OL_TRY(ol_rank_check(ndim, shape));
  // Zero lengths are left out of the bytes, so that C strides fit even an empty tensor.
  int64_t bytes = ol_dtypes[dtype].size;
  uint64_t elements = 1;
  bool overflow = false;
  for (int axis = 0; axis < ndim; axis++) {
    if (OL_UNLIKELY(shape[axis] < 0))
      return ol_fail(OL_ERROR_VALUE, "shape %s has a negative length",
                     ol_shape_text(ndim, shape).text);
    overflow |= __builtin_mul_overflow(bytes, shape[axis] ? shape[axis] : 1, &bytes);
    elements *= (uint64_t)shape[axis];
  }
  if (OL_UNLIKELY(overflow))
    return ol_fail(OL_ERROR_MEMORY, "shape %s of %s is beyond the address space",
                   ol_shape_text(ndim, shape).text, ol_dtypes[dtype].name);
  *size = (int64_t)elements;
  return OL_OK;
}

ol_status ol_resolve_axis(const char *operation, int64_t axis, int ndim, int *resolved) {
  if (axis < -ndim || axis >= ndim)
    return ol_fail(OL_ERROR_AXIS, "%s: axis %" PRId64 " is out of bounds for rank %d", operation,
                   axis, ndim);
  *resolved = (int)(axis < 0 ? axis + ndim : axis);
  return OL_OK;
}

ol_status ol_resolve_axes(const char *operation, int count, const int64_t *axes, int ndim,
                          uint64_t *mask) {
  *mask = 0;
  for (int i = 0; i < count; i++) {
    int axis = 0;
    OL_TRY(ol_resolve_axis(operation, axes[i], ndim, &axis));
    if (*mask >> axis & 1)
      return ol_fail(OL_ERROR_VALUE, "%s: axis %d is repeated", operation, axis);
    *mask |= UINT64_C(1) << axis;
  }
  return OL_OK;
}

bool ol_broadcast_strides(const ol_strided *source, int ndim, const int64_t *shape,
                          int64_t *strides) {
  const int surplus = source->ndim - ndim;
  for (int axis = 0; axis < surplus; axis++)
    if (source->shape[axis] != 1) return false;
  for (int axis = 0; axis < ndim; axis++) {
    const int from = axis + surplus;
    const bool repeats = from < 0 || source->shape[from] == 1;
    if (!repeats && source->shape[from] != shape[axis]) return false;
    strides[axis] = repeats ? 0 : source->strides[from];
  }
  return true;
}
