#include "imperative/copy/copy.h"

#include "imperative/device/transfer.h"
#include "imperative/engine/iterator.h"
#include "imperative/tensor/overlap.h"

// Only the host can check values, so they stop there on their way from or to a device.
static OL_COLD ol_status copy_through_host(ol_place destination_place,
                                           const ol_strided *destination, ol_place source_place,
                                           const ol_strided *source, ol_rules *rules) {
  const bool checks_first = ol_place_is_host(source_place);
  ol_tensor *stop = NULL;
  OL_TRY(ol_tensor_create(ol_cpu_place(), (checks_first ? destination : source)->dtype,
                          source->ndim, source->shape, &stop));
  const ol_strided held = ol_elements(stop);
  ol_status status =
      ol_copy_across(ol_cpu_place(), &held, source_place, source, checks_first ? rules : NULL);
  if (status == OL_OK)
    status = ol_copy_across(destination_place, destination, ol_cpu_place(), &held,
                            checks_first ? NULL : rules);
  ol_tensor_decref(stop);
  return status;
}

ol_status ol_copy_across(ol_place destination_place, const ol_strided *destination,
                         ol_place source_place, const ol_strided *source, ol_rules *rules) {
  if (OL_LIKELY(ol_place_is_host(destination_place) && ol_place_is_host(source_place))) {
    ol_copy_part(destination, source, 0, (ol_stages){rules});
    return OL_OK;
  }
  if (rules && ol_needs_check(rules, source->dtype))
    return copy_through_host(destination_place, destination, source_place, source, rules);
  return ol_transfer_elements(destination_place, destination, source_place, source);
}

// `source` repeated to the shape of `destination`, which the caller has checked it against.
static ol_strided repeat(const ol_strided *source, const ol_tensor *destination, int64_t *strides) {
  ol_strided repeated = *source;
  ol_broadcast_strides(source, destination->ndim, destination->shape, strides);
  repeated.ndim = destination->ndim;
  repeated.shape = destination->shape;
  repeated.strides = strides;
  return repeated;
}

typedef struct shift {
  char *to;
  const char *from;
  size_t bytes;
} shift;

static void shift_bytes(void *context, int64_t begin, int64_t end) {
  (void)begin, (void)end;
  const shift *move = context;
  memmove(move->to, move->from, move->bytes);
}

// `t[1:] = t[:-1]` needs no snapshot. Returns false for anything but such a shift.
static bool copy_by_shifting(const ol_tensor *destination, const ol_strided *source) {
  if (source->dtype != destination->dtype || source->dtype == OL_BOOL || source->swapped ||
      !ol_tensor_is_contiguous(destination) ||
      ol_flat_stride(source, destination->size) != ol_itemsize(destination))
    return false;
  shift move = {destination->data, source->data, (size_t)ol_nbytes(destination)};
  ol_parallel_for(1, ol_nbytes(destination), shift_bytes, &move);
  return true;
}

// Reads all of a host source before it writes.
static OL_COLD ol_status copy_through_snapshot(const ol_tensor *destination,
                                               const ol_strided *source) {
  int64_t shape[OL_MAX_RANK], strides[OL_MAX_RANK];
  const ol_strided distinct = ol_without_repeats(source, shape);
  ol_tensor *snapshot = NULL;
  OL_TRY(ol_tensor_create(ol_cpu_place(), destination->dtype, source->ndim, shape, &snapshot));
  const ol_strided saved = ol_elements(snapshot), to = ol_elements(destination);
  ol_copy_elements(&saved, &distinct);
  ol_count_copy(ol_cpu_place(), (size_t)ol_nbytes(snapshot), "the source overlaps the destination");
  const ol_strided from = repeat(&saved, destination, strides);
  ol_copy_elements(&to, &from);
  ol_tensor_decref(snapshot);
  return OL_OK;
}

ol_status ol_copy_claimed(const ol_tensor *destination, const ol_tensor *source,
                          const char *reason) {
  if (destination->size == 0) return OL_OK;
  int64_t strides[OL_MAX_RANK];
  const ol_strided to = ol_elements(destination), elements = ol_elements(source);
  const ol_strided from = repeat(&elements, destination, strides);
  const ol_place place = destination->allocation->place, source_place = source->allocation->place;
  if (!ol_place_is_host(place) || !ol_place_is_host(source_place) || !ol_may_overlap(&to, &from))
    OL_TRY(ol_copy_across(place, &to, source_place, &from, NULL));
  else if (ol_same_elements(&to, &from))
    return OL_OK;
  else if (!copy_by_shifting(destination, &from))
    OL_TRY(copy_through_snapshot(destination, &from));
  ol_count_copy(place, (size_t)ol_nbytes(destination), reason);
  return OL_OK;
}

ol_status ol_copy_check(const ol_tensor *destination, const ol_tensor *source) {
  if (!destination || !source) return ol_fail(OL_ERROR_VALUE, "a copy needs two tensors, not NULL");
  ol_access_mode mode = OL_WRITE;
  OL_TRY(ol_tensor_permit(destination, &mode));
  int64_t strides[OL_MAX_RANK];
  const ol_strided elements = ol_elements(source);
  if (!ol_broadcast_strides(&elements, destination->ndim, destination->shape, strides))
    return ol_fail(OL_ERROR_VALUE, "can't broadcast shape %s into shape %s",
                   ol_shape_text(source->ndim, source->shape).text,
                   ol_shape_text(destination->ndim, destination->shape).text);
  return ol_conversion_check(destination->dtype, source->dtype);
}

ol_status ol_tensor_copy(const ol_tensor *destination, const ol_tensor *source) {
  OL_TRY(ol_copy_check(destination, source));
  OL_TRY(ol_tensor_pass(source, OL_READ));
  OL_TRY(ol_tensor_pass(destination, OL_OVERWRITE));
  return ol_copy_claimed(destination, source, NULL);
}

ol_status ol_tensor_fill(const ol_tensor *destination, ol_dtype dtype, const void *value) {
  static const int64_t no_strides[OL_MAX_RANK];
  if (!destination || !value)
    return ol_fail(OL_ERROR_VALUE, "a fill needs a tensor and a value, not NULL");
  OL_TRY(ol_dtype_check(dtype));
  OL_TRY(ol_conversion_check(destination->dtype, dtype));
  OL_TRY(ol_tensor_pass(destination, OL_OVERWRITE));
  if (destination->size == 0) return OL_OK;
  _Alignas(OL_MAX_ITEM_SIZE) char item[OL_MAX_ITEM_SIZE];
  ol_convert_value(destination->dtype, item, dtype, value);
  const ol_strided to = ol_elements(destination);
  const ol_strided from = {item, to.dtype, false, to.ndim, to.shape, no_strides};
  return ol_copy_across(destination->allocation->place, &to, ol_cpu_place(), &from, NULL);
}

static ol_status fill_new_tensor(const ol_tensor *fresh, const ol_tensor *source, ol_rules *rules) {
  // The gate comes after the allocation, whose finalizers could queue work on the source.
  OL_TRY(ol_tensor_pass(source, OL_READ));
  if (fresh->size == 0) return OL_OK;
  const ol_strided to = ol_elements(fresh), from = ol_elements(source);
  OL_TRY(ol_copy_across(fresh->allocation->place, &to, source->allocation->place, &from, rules));
  return ol_rules_verdict(rules);
}

ol_status ol_tensor_convert_checked(const ol_tensor *source, ol_rules *rules, ol_place place,
                                    ol_tensor **result) {
  ol_tensor *fresh = NULL;
  OL_TRY(ol_tensor_create(place, rules->dtype, source->ndim, source->shape, &fresh));
  const ol_status status = fill_new_tensor(fresh, source, rules);
  if (OL_LIKELY(status == OL_OK))
    *result = fresh;
  else
    ol_tensor_decref(fresh);
  return status;
}

ol_status ol_tensor_inspect(const ol_tensor *source, ol_rules *rules) {
  if (!ol_needs_check(rules, source->dtype)) return OL_OK;
  ol_tensor *on_host = NULL;
  if (ol_place_is_host(source->allocation->place))
    OL_TRY(ol_tensor_pass(source, OL_READ));
  else
    OL_TRY(ol_tensor_convert_unasked(source, OL_DTYPE_ANY, ol_cpu_place(),
                                     "values are checked on the host", &on_host));
  const ol_strided elements = ol_elements(on_host ? on_host : source);
  ol_check_elements(&elements, rules);
  ol_tensor_release(on_host);
  return ol_rules_verdict(rules);
}

ol_status ol_tensor_convert_unasked(const ol_tensor *source, ol_dtype dtype, ol_place place,
                                    const char *reason, ol_tensor **result) {
  if (!source) return ol_fail(OL_ERROR_VALUE, "a conversion needs a tensor, not NULL");
  ol_rules rules = ol_astype_rules(dtype == OL_DTYPE_ANY ? source->dtype : dtype);
  OL_TRY(ol_dtype_check(rules.dtype));
  OL_TRY(ol_conversion_check(rules.dtype, source->dtype));
  OL_TRY(ol_tensor_convert_checked(source, &rules, place, result));
  ol_count_copy_of(*result, reason);
  return OL_OK;
}

ol_status ol_tensor_convert(const ol_tensor *source, ol_dtype dtype, ol_place place,
                            ol_tensor **result) {
  return ol_tensor_convert_unasked(source, dtype, place, NULL, result);
}
