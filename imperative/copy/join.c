// stack and concat.
#include "imperative/copy/copy.h"
#include "imperative/engine/converter.h"
#include "imperative/engine/parallel.h"
#include "imperative/tensor/overlap.h"
#include "imperative/tensor/promotion.h"
#include "memory/core/statistics.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
  LONG_STRETCH_BYTES = 2048, // a value that fills so much in one go shares few lines with others
  BAND_BYTES = 128 << 10,    // stays in the cache while every value adds its part
  MIN_BAND_ELEMENTS = 2048,  // of one value, to repay setting up its copy
  LARGE_TRANSFER_BYTES = 4 << 20, // smaller values cross to a device faster all together
};

typedef struct join {
  const char *name;
  const char *reason; // NULL for a copy that was asked for
  bool adds_axis;
  int64_t count;
  const ol_tensor *const *values;
  int axis; // of the result
  int ndim;
  int64_t shape[OL_MAX_RANK];
  const ol_tensor *result;
  int band_axis; // the result's outermost axis that is longer than 1
} join;

static ol_status check_values(const join *self) {
  if (self->count < 1 || !self->values)
    return ol_fail(OL_ERROR_VALUE, "%s needs at least one value", self->name);
  for (int64_t i = 0; i < self->count; i++)
    if (!self->values[i])
      return ol_fail(OL_ERROR_VALUE, "%s: value %" PRId64 " is NULL", self->name, i);
  return OL_OK;
}

static ol_dtype common_dtype(const join *self) {
  ol_dtype_set present = 0;
  for (int64_t i = 0; i < self->count; i++) present |= ol_dtype_bit(self->values[i]->dtype);
  return ol_promote_all(present);
}

static int64_t length_of(const join *self, const ol_tensor *value) {
  return self->adds_axis ? 1 : value->shape[self->axis];
}

static bool fits_first(const join *self, const ol_tensor *value) {
  const ol_tensor *first = self->values[0];
  if (value->ndim != first->ndim) return false;
  for (int axis = 0; axis < first->ndim; axis++)
    if (value->shape[axis] != first->shape[axis] && (self->adds_axis || axis != self->axis))
      return false;
  return true;
}

static ol_status find_shape(join *self, int64_t axis) {
  OL_TRY(check_values(self));
  const ol_tensor *first = self->values[0];
  self->ndim = first->ndim + self->adds_axis;
  if (self->ndim == 0)
    return ol_fail(OL_ERROR_VALUE, "concat: values of rank 0 have no axis; use stack");
  if (self->ndim > OL_MAX_RANK)
    return ol_fail(OL_ERROR_VALUE, "stack: the result's rank would exceed %d", OL_MAX_RANK);
  OL_TRY(ol_resolve_axis(self->name, axis, self->ndim, &self->axis));
  for (int at = 0; at < first->ndim; at++)
    self->shape[at + (self->adds_axis && at >= self->axis)] = first->shape[at];
  int64_t length = 0;
  for (int64_t i = 0; i < self->count; i++) {
    const ol_tensor *value = self->values[i];
    if (!fits_first(self, value))
      return ol_fail(OL_ERROR_VALUE, "%s: value %" PRId64 " has shape %s, but value 0 has shape %s",
                     self->name, i, ol_shape_text(value->ndim, value->shape).text,
                     ol_shape_text(first->ndim, first->shape).text);
    if (__builtin_add_overflow(length, length_of(self, value), &length))
      return ol_fail(OL_ERROR_MEMORY, "%s: the result is beyond the address space", self->name);
  }
  self->shape[self->axis] = length;
  return OL_OK;
}

// The result's strides along the axes of a value.
static void list_strides(const join *self, int64_t *strides) {
  for (int at = 0; at < self->values[0]->ndim; at++)
    strides[at] = ol_strides(self->result)[at + (self->adds_axis && at >= self->axis)];
}

// Where a value goes if it starts at `position` along the axis.
static ol_strided slot_for(const join *self, const ol_tensor *value, int64_t position,
                           const int64_t *strides) {
  const ol_tensor *result = self->result;
  return (ol_strided){result->data + position * ol_strides(result)[self->axis],
                      result->dtype,
                      false,
                      value->ndim,
                      value->shape,
                      strides};
}

static ol_status copy_one_by_one(const join *self) {
  int64_t strides[OL_MAX_RANK], position = 0;
  list_strides(self, strides);
  for (int64_t i = 0; i < self->count; position += length_of(self, self->values[i++])) {
    const ol_tensor *value = self->values[i];
    const ol_strided to = slot_for(self, value, position, strides), from = ol_elements(value);
    if (value->size)
      OL_TRY(ol_copy_across(ol_tensor_place(self->result), &to, ol_tensor_place(value), &from));
  }
  return OL_OK;
}

static void copy_values(void *context, int64_t begin, int64_t end) {
  const join *self = context;
  int64_t strides[OL_MAX_RANK], position = 0;
  list_strides(self, strides);
  for (int64_t i = 0; i < begin; i++) position += length_of(self, self->values[i]);
  for (int64_t i = begin; i < end; position += length_of(self, self->values[i++])) {
    const ol_strided to = slot_for(self, self->values[i], position, strides);
    const ol_strided from = ol_elements(self->values[i]);
    ol_copy_part(&to, &from, self->result->size);
  }
}

// Part of the band axis, of the result or of a value. `shape` is where the lengths are kept.
static ol_strided band_of(const join *self, ol_strided whole, int64_t first, int64_t rows,
                          int64_t *shape) {
  for (int at = 0; at < whole.ndim; at++)
    shape[at] = at == self->band_axis ? rows : whole.shape[at];
  whole.data += first * whole.strides[self->band_axis];
  whole.shape = shape;
  return whole;
}

static void copy_band(const join *self, int64_t first, int64_t rows) {
  int64_t shape[OL_MAX_RANK], strides[OL_MAX_RANK], position = 0;
  list_strides(self, strides);
  for (int64_t i = 0; i < self->count; position += length_of(self, self->values[i++])) {
    const ol_tensor *value = self->values[i];
    if (value->size == 0) continue;
    const ol_strided to =
        band_of(self, slot_for(self, value, position, strides), first, rows, shape);
    const ol_strided from = band_of(self, ol_elements(value), first, rows, shape);
    ol_copy_elements(&to, &from);
  }
}

// Puts the values' bands side by side in `planes` first, where vectors can interleave them.
static void interleave_band(const join *self, int64_t first, int64_t rows, char *planes) {
  int64_t shape[OL_MAX_RANK], strides[OL_MAX_RANK];
  const int last = self->ndim - 1;
  const ol_strided to = band_of(self, ol_elements(self->result), first, rows, shape);
  ol_c_strides(ol_itemsize(self->result), last, shape, strides);
  strides[last] = rows * ol_strides(self->result)[self->band_axis] / self->count;
  for (int64_t i = 0; i < self->count; i++) {
    int64_t own_shape[OL_MAX_RANK];
    const ol_strided from = band_of(self, ol_elements(self->values[i]), first, rows, own_shape);
    ol_copy_elements(
        &(ol_strided){planes + i * strides[last], to.dtype, false, from.ndim, own_shape, strides},
        &from);
  }
  ol_copy_part(&to, &(ol_strided){planes, to.dtype, false, to.ndim, shape, strides},
               self->result->size);
}

static void copy_bands(void *context, int64_t begin, int64_t end) {
  const join *self = context;
  const int64_t row_bytes = ol_strides(self->result)[self->band_axis];
  int64_t band_bytes = ol_work_of(self->count, MIN_BAND_ELEMENTS * ol_itemsize(self->result));
  if (band_bytes < BAND_BYTES) band_bytes = BAND_BYTES;
  const int64_t rows = OL_MIN(band_bytes / row_bytes + 1, end - begin), bytes = rows * row_bytes;
  const bool interleaves = self->adds_axis && self->axis == self->ndim - 1 &&
                           bytes >= BAND_BYTES / 8 && bytes <= 8 * (int64_t)BAND_BYTES;
  char *planes = interleaves ? malloc((size_t)bytes) : NULL;
  for (int64_t first = begin; first < end; first += rows) {
    if (planes)
      interleave_band(self, first, OL_MIN(rows, end - first), planes);
    else
      copy_band(self, first, OL_MIN(rows, end - first));
  }
  free(planes);
}

// Values that interleave finely go band by band, so that each line of the result is fetched once,
// and by one thread.
static void copy_on_host(join *self) {
  const ol_tensor *result = self->result;
  const int64_t work = ol_work_of(ol_nbytes(result), 2);
  self->band_axis = 0;
  while (self->band_axis < self->axis && self->shape[self->band_axis] == 1) self->band_axis++;
  if (self->band_axis < self->axis &&
      ol_strides(result)[self->axis - 1] / self->count < LONG_STRETCH_BYTES)
    ol_parallel_for(self->shape[self->band_axis], work, copy_bands, self);
  else if (self->count >= 4 * (int64_t)ol_parallel_width(work))
    ol_parallel_for(self->count, work, copy_values, self);
  else
    copy_values(self, 0, self->count);
}

// Values of one dtype keep it until the transfer, which sends the narrower one over the link.
static ol_status join_then_transfer(const join *self) {
  ol_dtype dtype = self->values[0]->dtype;
  for (int64_t i = 0; i < self->count; i++)
    if (self->values[i]->dtype != dtype) dtype = self->result->dtype;
  if (ol_dtypes[dtype].size > ol_itemsize(self->result)) dtype = self->result->dtype;
  join gathered = *self;
  ol_tensor *buffer = NULL;
  OL_TRY(ol_tensor_create(ol_cpu_place(), dtype, self->ndim, self->shape, &buffer));
  gathered.result = buffer;
  // The allocation's finalizers could have queued work on a value.
  ol_status status = OL_OK;
  for (int64_t i = 0; i < self->count && status == OL_OK; i++)
    status = ol_tensor_pass(self->values[i], OL_READ);
  if (status == OL_OK) {
    copy_on_host(&gathered);
    const ol_strided to = ol_elements(self->result), from = ol_elements(gathered.result);
    status = ol_copy_across(ol_tensor_place(self->result), &to, ol_cpu_place(), &from);
  }
  ol_tensor_decref(buffer);
  return status;
}

static ol_status fill_result(join *self) {
  const ol_place place = ol_tensor_place(self->result);
  bool on_host = true;
  for (int64_t i = 0; i < self->count; i++) {
    OL_TRY(ol_tensor_pass(self->values[i], OL_READ));
    on_host &= ol_place_is_host(self->values[i]->allocation->place);
  }
  if (self->result->size == 0) return OL_OK;
  if (on_host && ol_place_is_host(place) && ol_tensor_is_contiguous(self->result))
    copy_on_host(self);
  else if (on_host && !ol_place_is_host(place) &&
           ol_nbytes(self->result) / self->count < LARGE_TRANSFER_BYTES)
    OL_TRY(join_then_transfer(self));
  else
    OL_TRY(copy_one_by_one(self));
  ol_count_copy(place, (size_t)ol_nbytes(self->result), self->reason);
  return OL_OK;
}

OL_INLINE ol_status start_join(join *self, bool adds_axis, int64_t count,
                               const ol_tensor *const *values, int64_t axis) {
  self->name = adds_axis ? "stack" : "concat";
  self->reason = NULL;
  self->adds_axis = adds_axis;
  self->count = count;
  self->values = values;
  return find_shape(self, axis);
}

static ol_status join_values(bool adds_axis, int64_t count, const ol_tensor *const *values,
                             int64_t axis, ol_dtype dtype, ol_place place, const char *reason,
                             ol_tensor **result) {
  join self; // the shape is too long to clear
  OL_TRY(start_join(&self, adds_axis, count, values, axis));
  self.reason = reason;
  const ol_dtype common = common_dtype(&self);
  if (dtype == OL_DTYPE_ANY) dtype = common;
  OL_TRY(ol_dtype_check(dtype));
  OL_TRY(ol_conversion_check(dtype, common));
  ol_tensor *joined = NULL;
  OL_TRY(ol_tensor_create(place, dtype, self.ndim, self.shape, &joined));
  self.result = joined;
  const ol_status status = fill_result(&self);
  if (OL_LIKELY(status == OL_OK))
    *result = joined;
  else
    ol_tensor_decref(joined);
  return status;
}

static bool overlaps_a_value(const join *self) {
  const ol_strided written = ol_elements(self->result);
  for (int64_t i = 0; i < self->count; i++) {
    const ol_strided read = ol_elements(self->values[i]);
    if (ol_may_overlap(&written, &read)) return true;
  }
  return false;
}

static ol_status join_into(bool adds_axis, int64_t count, const ol_tensor *const *values,
                           int64_t axis, const ol_tensor *out) {
  join self;
  OL_TRY(start_join(&self, adds_axis, count, values, axis));
  OL_TRY(ol_tensor_check(self.name, out));
  if (!ol_same_shape(self.ndim, self.shape, out->ndim, out->shape))
    return ol_fail(OL_ERROR_VALUE, "%s: a result of shape %s can't be written into shape %s",
                   self.name, ol_shape_text(self.ndim, self.shape).text,
                   ol_shape_text(out->ndim, out->shape).text);
  OL_TRY(ol_conversion_check(out->dtype, common_dtype(&self)));
  self.result = out;
  if (!overlaps_a_value(&self)) {
    for (int64_t i = 0; i < count; i++) OL_TRY(ol_tensor_pass(values[i], OL_READ));
    OL_TRY(ol_tensor_pass(out, OL_OVERWRITE));
    return fill_result(&self);
  }
  ol_tensor *joined = NULL;
  OL_TRY(
      join_values(adds_axis, count, values, axis, out->dtype, ol_tensor_place(out), NULL, &joined));
  const ol_status status = ol_tensor_copy(out, joined);
  ol_tensor_decref(joined);
  return status;
}

ol_status ol_tensor_stack(int64_t count, const ol_tensor *const *values, int64_t axis,
                          ol_dtype dtype, ol_place place, ol_tensor **result) {
  return join_values(true, count, values, axis, dtype, place, NULL, result);
}

ol_status ol_tensor_stack_unasked(int64_t count, const ol_tensor *const *values, ol_dtype dtype,
                                  ol_place place, const char *reason, ol_tensor **result) {
  return join_values(true, count, values, 0, dtype, place, reason, result);
}

ol_status ol_tensor_concat(int64_t count, const ol_tensor *const *values, int64_t axis,
                           ol_dtype dtype, ol_place place, ol_tensor **result) {
  return join_values(false, count, values, axis, dtype, place, NULL, result);
}

ol_status ol_tensor_stack_into(int64_t count, const ol_tensor *const *values, int64_t axis,
                               const ol_tensor *out) {
  return join_into(true, count, values, axis, out);
}

ol_status ol_tensor_concat_into(int64_t count, const ol_tensor *const *values, int64_t axis,
                                const ol_tensor *out) {
  return join_into(false, count, values, axis, out);
}
