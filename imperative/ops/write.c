#include "imperative/ops/write.h"

#include <onloan/copy.h>
#include <onloan/traced.h>

ol_status ol_check_destination(const char *name, ol_dtype dtype, int ndim, const int64_t *shape,
                               bool broadcasts, const ol_tensor *destination) {
  bool fits = broadcasts ? ndim <= destination->ndim : ndim == destination->ndim;
  for (int from_end = 1; fits && from_end <= ndim; from_end++) {
    const int64_t length = shape[ndim - from_end];
    fits =
        length == destination->shape[destination->ndim - from_end] || (broadcasts && length == 1);
  }
  if (!fits)
    return ol_fail(OL_ERROR_VALUE, "%s: a result of shape %s can't be written into shape %s", name,
                   ol_shape_text(ndim, shape).text,
                   ol_shape_text(destination->ndim, destination->shape).text);
  if (ol_casts_same_kind(dtype, destination->dtype)) return OL_OK;
  return ol_fail(OL_ERROR_TYPE, "%s: a result of %s can't be written into %s", name,
                 ol_dtypes[dtype].name, ol_dtypes[destination->dtype].name);
}

ol_status ol_write_result(const ol_context *context, const char *name, const ol_tensor *result,
                          const ol_tensor *destination) {
  OL_TRY(
      ol_check_destination(name, result->dtype, result->ndim, result->shape, false, destination));
  OL_TRY(ol_check_write(context, name, destination, result));
  return ol_tensor_copy(destination, result);
}

// Others who see the memory would get the new values without their gradient.
static ol_status require_sole_view(const char *name, const ol_tensor *target) {
  const bool is_foreign = ol_allocation_has(target->allocation, OL_ALLOCATION_BORROWED) ||
                          target->allocation->place.kind == OL_PLACE_SHARED;
  if (!is_foreign && !ol_has_other_views(target)) return OL_OK;
  return ol_fail(OL_ERROR_RUNTIME,
                 "%s: can't record a gradient in place, since the memory is %s. Make a new "
                 "Variable instead, as with `x = x + y` for `x += y`",
                 name,
                 is_foreign ? "borrowed or on SharedPlace" : "shared with a view or an export");
}

ol_status ol_update_from(const ol_context *context, const char *name, ol_tensor *result,
                         ol_tensor *target) {
  if (!ol_needs_gradient(result) ||
      (ol_needs_gradient(target) && ol_node_is_leaf(ol_node_of(target))))
    return ol_write_result(context, name, result, target);
  OL_TRY(ol_check_destination(name, result->dtype, result->ndim, result->shape, false, target));
  OL_TRY(require_sole_view(name, target));
  ol_tensor *cast = NULL;
  if (result->dtype != target->dtype)
    OL_TRY(ol_convert(context, result, target->dtype, ol_cpu_place(), &cast));
  const ol_status status = ol_tensor_copy(target, cast ? cast : result);
  if (status == OL_OK) ol_tensor_take_node(target, cast ? cast : result);
  ol_tensor_release(cast);
  return status;
}
