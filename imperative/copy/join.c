#include "imperative/copy/join.h"

#include "imperative/copy/copy.h"
#include "imperative/engine/iterator.h"
#include "imperative/engine/parallel.h"
#include "imperative/tensor/overlap.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
  LONG_STRETCH_BYTES = 2048, // a value that fills so much in one go shares few lines with others
  BAND_BYTES = 128 << 10,    // stays in the cache while every value adds its part
  MIN_BAND_ELEMENTS = 2048,  // of one value, to repay setting up its copy
  LARGE_TRANSFER_BYTES = 4 << 20, // smaller values cross to a device faster all together
};

typedef struct join {
  const ol_sources *sources;
  int64_t count;
  bool adds_axis;
  ol_rules *rules;
  int axis; // of the result
  int ndim;
  int64_t shape[OL_MAX_RANK];
  const ol_tensor *result;
  int band_axis; // the result's outermost axis that is longer than 1
} join;

static const char *name_of(bool adds_axis) { return adds_axis ? "stack" : "concat"; }

static int64_t length_of(const join *self, int64_t index) {
  return self->adds_axis ? 1 : ol_source_at(self->sources, index).shape[self->axis];
}

static bool fits_first(const join *self, const ol_strided *value) {
  const ol_strided *first = self->sources->layouts;
  if (value->ndim != first->ndim) return false;
  for (int axis = 0; axis < first->ndim; axis++)
    if (value->shape[axis] != first->shape[axis] && (self->adds_axis || axis != self->axis))
      return false;
  return true;
}

static ol_status start_join(join *self, const ol_sources *sources, bool adds_axis, int64_t axis,
                            ol_rules *rules) {
  const ol_strided *first = sources->layouts;
  const char *name = name_of(adds_axis);
  self->sources = sources;
  self->count = sources->count;
  self->adds_axis = adds_axis;
  self->rules = rules;
  self->ndim = first->ndim + self->adds_axis;
  if (self->ndim == 0)
    return ol_fail(OL_ERROR_VALUE, "concat: values of rank 0 have no axis; use stack");
  if (self->ndim > OL_MAX_RANK)
    return ol_fail(OL_ERROR_VALUE, "stack: the result's rank would exceed %d", OL_MAX_RANK);
  OL_TRY(ol_resolve_axis(name, axis, self->ndim, &self->axis));
  for (int at = 0; at < first->ndim; at++)
    self->shape[at + (self->adds_axis && at >= self->axis)] = first->shape[at];
  int64_t length = 0;
  for (int64_t i = 0; i < self->count; i++) {
    const ol_strided *value = &sources->layouts[i < ol_layout_count(sources) ? i : 0];
    if (!fits_first(self, value))
      return ol_fail(OL_ERROR_VALUE, "%s: value %" PRId64 " has shape %s, but value 0 has shape %s",
                     name, i, ol_shape_text(value->ndim, value->shape).text,
                     ol_shape_text(first->ndim, first->shape).text);
    if (__builtin_add_overflow(length, length_of(self, i), &length))
      return ol_fail(OL_ERROR_MEMORY, "%s: the result is beyond the address space", name);
  }
  self->shape[self->axis] = length;
  return OL_OK;
}

// The result's strides along the axes of a value.
static void list_strides(const join *self, int64_t *strides) {
  for (int at = 0; at < self->sources->layouts->ndim; at++)
    strides[at] = ol_strides(self->result)[at + (self->adds_axis && at >= self->axis)];
}

// Where a value goes if it starts at `position` along the axis.
static ol_strided slot_for(const join *self, const ol_strided *value, int64_t position,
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
  for (int64_t i = 0; i < self->count; position += length_of(self, i++)) {
    const ol_strided from = ol_source_at(self->sources, i);
    const ol_strided to = slot_for(self, &from, position, strides);
    if (ol_count_elements(&from))
      OL_TRY(ol_copy_across(ol_tensor_place(self->result), &to, ol_source_place(self->sources, i),
                            &from, self->rules));
  }
  return OL_OK;
}

static void copy_values(void *context, int64_t begin, int64_t end) {
  const join *self = context;
  int64_t strides[OL_MAX_RANK], position = 0;
  list_strides(self, strides);
  for (int64_t i = 0; i < begin; i++) position += length_of(self, i);
  for (int64_t i = begin; i < end; position += length_of(self, i++)) {
    const ol_strided from = ol_source_at(self->sources, i);
    const ol_strided to = slot_for(self, &from, position, strides);
    ol_copy_part(&to, &from, self->result->size, (ol_stages){self->rules});
  }
}

// Part of the band axis, of the result or of a value. `shape` is where the lengths are kept.
static ol_strided band_of(const join *self, ol_strided whole, int64_t first, int64_t rows,
                          int64_t *shape) {
  for (int at = 0; at < whole.ndim; at++)
    shape[at] = at == self->band_axis ? rows : whole.shape[at];
  // NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): every value has that axis
  whole.data += first * whole.strides[self->band_axis];
  whole.shape = shape;
  return whole;
}

static void copy_band(const join *self, int64_t first, int64_t rows) {
  int64_t shape[OL_MAX_RANK], strides[OL_MAX_RANK], position = 0;
  list_strides(self, strides);
  for (int64_t i = 0; i < self->count; position += length_of(self, i++)) {
    const ol_strided value = ol_source_at(self->sources, i);
    if (length_of(self, i) == 0) continue;
    const ol_strided to =
        band_of(self, slot_for(self, &value, position, strides), first, rows, shape);
    const ol_strided from = band_of(self, value, first, rows, shape);
    ol_copy_part(&to, &from, 0, (ol_stages){self->rules});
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
    const ol_strided from = band_of(self, ol_source_at(self->sources, i), first, rows, own_shape);
    ol_copy_part(
        &(ol_strided){planes + i * strides[last], to.dtype, false, from.ndim, own_shape, strides},
        &from, 0, (ol_stages){self->rules});
  }
  ol_copy_part(&to, &(ol_strided){planes, to.dtype, false, to.ndim, shape, strides},
               self->result->size, (ol_stages){0});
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
  ol_dtype dtype = self->sources->layouts->dtype;
  for (int64_t i = 0; i < ol_layout_count(self->sources); i++)
    if (self->sources->layouts[i].dtype != dtype) dtype = self->result->dtype;
  if (ol_dtypes[dtype].size > ol_itemsize(self->result) ||
      ol_sources_need_check(self->sources, self->rules))
    dtype = self->result->dtype;
  ol_rules as_given = ol_astype_rules(dtype);
  ol_tensor *buffer = NULL;
  OL_TRY(ol_join(self->sources, self->adds_axis, self->axis,
                 dtype == self->result->dtype ? self->rules : &as_given, ol_cpu_place(), &buffer));
  const ol_strided to = ol_elements(self->result), from = ol_elements(buffer);
  const ol_status status =
      ol_copy_across(ol_tensor_place(self->result), &to, ol_cpu_place(), &from, NULL);
  ol_tensor_decref(buffer);
  return status;
}

static ol_status fill_result(join *self) {
  const ol_place place = ol_tensor_place(self->result);
  OL_TRY(ol_sources_pass(self->sources));
  if (self->result->size == 0) return OL_OK;
  const bool on_host = ol_find_device_source(self->sources) < 0;
  if (on_host && ol_place_is_host(place) && ol_tensor_is_contiguous(self->result))
    copy_on_host(self);
  else if (on_host && !ol_place_is_host(place) &&
           ol_nbytes(self->result) / self->count < LARGE_TRANSFER_BYTES)
    OL_TRY(join_then_transfer(self));
  else
    OL_TRY(copy_one_by_one(self));
  return ol_rules_verdict(self->rules);
}

ol_status ol_join(const ol_sources *sources, bool adds_axis, int64_t axis, ol_rules *rules,
                  ol_place place, ol_tensor **result) {
  join self; // the shape is too long to clear
  OL_TRY(start_join(&self, sources, adds_axis, axis, rules));
  ol_tensor *joined = NULL;
  OL_TRY(ol_tensor_create(place, rules->dtype, self.ndim, self.shape, &joined));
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
    const ol_strided read = ol_source_at(self->sources, i);
    if (ol_may_overlap(&written, &read)) return true;
  }
  return false;
}

ol_status ol_join_into(const ol_sources *sources, bool adds_axis, int64_t axis, ol_rules *rules,
                       const ol_tensor *out) {
  join self;
  OL_TRY(start_join(&self, sources, adds_axis, axis, rules));
  if (!ol_same_shape(self.ndim, self.shape, out->ndim, out->shape))
    return ol_fail(OL_ERROR_VALUE, "%s: a result of shape %s can't be written into shape %s",
                   name_of(adds_axis), ol_shape_text(self.ndim, self.shape).text,
                   ol_shape_text(out->ndim, out->shape).text);
  self.result = out;
  if (!overlaps_a_value(&self) && !ol_sources_need_check(sources, rules)) {
    OL_TRY(ol_sources_pass(sources));
    OL_TRY(ol_tensor_pass(out, OL_OVERWRITE));
    return fill_result(&self);
  }
  ol_tensor *joined = NULL;
  OL_TRY(ol_join(sources, adds_axis, axis, rules, ol_tensor_place(out), &joined));
  const ol_status status = ol_tensor_copy(out, joined);
  ol_tensor_decref(joined);
  return status;
}

// The public calls convert as `astype` does. They write to `out` if `result` is NULL.
static ol_status join_tensors(bool adds_axis, int64_t count, const ol_tensor *const *values,
                              int64_t axis, ol_dtype dtype, ol_place place, const ol_tensor *out,
                              ol_tensor **result) {
  if (dtype != OL_DTYPE_ANY) OL_TRY(ol_dtype_check(dtype));
  ol_sources sources;
  OL_TRY(ol_sources_of(name_of(adds_axis), count, values, &sources));
  ol_dtype_set present = 0;
  for (int64_t i = 0; i < count; i++) present |= ol_dtype_bit(values[i]->dtype);
  ol_rules rules = ol_astype_rules(dtype == OL_DTYPE_ANY ? ol_promote_all(present) : dtype);
  ol_status status = ol_conversion_check(rules.dtype, ol_promote_all(present));
  if (status == OL_OK)
    status = result ? ol_join(&sources, adds_axis, axis, &rules, place, result)
                    : ol_join_into(&sources, adds_axis, axis, &rules, out);
  if (status == OL_OK) ol_count_copy_of(result ? *result : out, NULL);
  ol_sources_destroy(&sources);
  return status;
}

ol_status ol_tensor_stack(int64_t count, const ol_tensor *const *values, int64_t axis,
                          ol_dtype dtype, ol_place place, ol_tensor **result) {
  return join_tensors(true, count, values, axis, dtype, place, NULL, result);
}

ol_status ol_tensor_concat(int64_t count, const ol_tensor *const *values, int64_t axis,
                           ol_dtype dtype, ol_place place, ol_tensor **result) {
  return join_tensors(false, count, values, axis, dtype, place, NULL, result);
}

ol_status ol_tensor_stack_into(int64_t count, const ol_tensor *const *values, int64_t axis,
                               const ol_tensor *out) {
  OL_TRY(ol_tensor_check("stack", out));
  return join_tensors(true, count, values, axis, out->dtype, ol_tensor_place(out), out, NULL);
}

ol_status ol_tensor_concat_into(int64_t count, const ol_tensor *const *values, int64_t axis,
                                const ol_tensor *out) {
  OL_TRY(ol_tensor_check("concat", out));
  return join_tensors(false, count, values, axis, out->dtype, ol_tensor_place(out), out, NULL);
}
