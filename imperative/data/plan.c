// The rules of a batch: its shape, dtype and layout, and what is refused.
#include "imperative/data/batch.h"

#include "imperative/cuda/kernel.h"
#include "imperative/engine/parallel.h"

#include <inttypes.h>
#include <string.h>

static ol_status check_parameter(const char *name, const ol_tensor *value, bool is_one_element) {
  if (!value) return OL_OK;
  if (!ol_place_is_host(ol_tensor_place(value)))
    return ol_fail(OL_ERROR_VALUE, "%s must be on a host place, not on %s", name,
                   ol_place_name(ol_tensor_place(value)));
  if (is_one_element && value->size != 1)
    return ol_fail(OL_ERROR_VALUE, "%s must be one number, not of shape %s", name,
                   ol_shape_text(value->ndim, value->shape).text);
  return ol_tensor_pass(value, OL_READ);
}

static ol_number number_of(const ol_tensor *value) {
  ol_number number = {.dtype = value->dtype};
  memcpy(number.item.bytes, value->data, (size_t)ol_itemsize(value));
  return number;
}

ol_status ol_field_target(const ol_field *field, ol_target *target) {
  if (field->dtype != OL_DTYPE_ANY) OL_TRY(ol_dtype_check(field->dtype));
  if (field->length < 0)
    return ol_fail(OL_ERROR_VALUE, "length must not be negative, but is %" PRId64, field->length);
  OL_TRY(check_parameter("mean", field->mean, false));
  OL_TRY(check_parameter("std", field->std, false));
  OL_TRY(check_parameter("pad", field->pad, true));
  OL_TRY(check_parameter("fill", field->fill, true));
  *target = ol_target_of(field->dtype);
  target->normalizes = field->mean || field->std;
  target->pads = field->pad;
  if (field->pad) target->if_empty = field->pad->dtype;
  if (field->fill) target->fill = number_of(field->fill);
  if (target->normalizes && field->dtype != OL_DTYPE_ANY &&
      ol_dtypes[field->dtype].kind != OL_KIND_FLOAT)
    return ol_fail(OL_ERROR_TYPE, "mean and std need a float dtype, not %s",
                   ol_dtypes[field->dtype].name);
  return OL_OK;
}

ol_status ol_field_rules(const ol_field *field, const ol_sources *samples, ol_rules *rules) {
  ol_target target;
  ol_contents contents = {0};
  OL_TRY(ol_field_target(field, &target));
  for (int64_t i = 0; i < ol_layout_count(samples); i++)
    ol_contents_add(&contents, ol_contents_of(&target, &samples->layouts[i]));
  return ol_choose_rules(&target, contents, rules);
}

static int64_t count_layouts(const ol_batch *self) { return ol_layout_count(&self->samples); }

// The first sample that says what rank the others have.
static const ol_strided *find_model(const ol_batch *self, const ol_field *field) {
  const ol_strided *layouts = self->samples.layouts;
  for (int64_t i = 0; field->pad && i < count_layouts(self); i++)
    if (!ol_is_empty_list(&layouts[i])) return &layouts[i];
  return layouts;
}

static OL_COLD ol_status refuse_shape(const ol_batch *self, const ol_strided *sample,
                                      const ol_strided *model) {
  return ol_fail(OL_ERROR_VALUE, "sample %td has shape %s, but sample %td has shape %s%s",
                 sample - self->samples.layouts, ol_shape_text(sample->ndim, sample->shape).text,
                 model - self->samples.layouts, ol_shape_text(model->ndim, model->shape).text,
                 sample->ndim == model->ndim ? "; give the field a `pad`" : "");
}

// Sets the shape to the largest lengths and finds the samples' common dtype.
static ol_status measure_samples(ol_batch *self, const ol_field *field, const ol_strided *model) {
  ol_dtype_set present = 0;
  for (int axis = 0; axis < self->ndim; axis++) self->shape[axis] = model->shape[axis];
  for (int64_t i = 0; i < count_layouts(self); i++) {
    const ol_strided *sample = &self->samples.layouts[i];
    if (!ol_same_shape(sample->ndim, sample->shape, model->ndim, model->shape)) {
      self->is_ragged = true;
      if (field->pad && ol_is_empty_list(sample)) continue;
      if (!field->pad || sample->ndim != model->ndim) return refuse_shape(self, sample, model);
      for (int axis = 0; axis < self->ndim; axis++)
        self->shape[axis] = OL_MAX(self->shape[axis], sample->shape[axis]);
    }
    present |= ol_dtype_bit(sample->dtype);
  }
  self->sample_dtype = ol_promote_all(present | ol_dtype_bit(model->dtype));
  return OL_OK;
}

static ol_status order_axes(ol_batch *self, const ol_field *field, const ol_strided *model) {
  uint64_t seen = 0;
  if (field->axes && field->axis_count != self->ndim)
    return ol_fail(OL_ERROR_VALUE, "%d axes don't match sample %td, of shape %s", field->axis_count,
                   model - self->samples.layouts, ol_shape_text(model->ndim, model->shape).text);
  if (field->axes && ol_resolve_axes("axes", self->ndim, field->axes, self->ndim, &seen) != OL_OK)
    return OL_ERROR_VALUE;
  for (int at = 0; at < self->ndim; at++) {
    self->axes[at] = (uint8_t)(field->axes ? (field->axes[at] + self->ndim) % self->ndim : at);
    self->order[at] = field->keeps_order ? (uint8_t)at : self->axes[at];
  }
  // An axis that is never stepped along says nothing about the order, and stays where it is.
  for (int next = 1; field->keeps_order && next < self->ndim; next++) {
    int at = next;
    for (int earlier = next; model->shape[next] > 1 && model->strides[next] && earlier-- > 0;) {
      const int other = self->order[earlier];
      if (model->shape[other] < 2 || !model->strides[other]) continue;
      if (llabs(model->strides[other]) >= llabs(model->strides[next])) break;
      at = earlier;
    }
    memmove(self->order + at + 1, self->order + at, (size_t)(next - at));
    self->order[at] = (uint8_t)next;
  }
  return OL_OK;
}

static ol_status apply_length(ol_batch *self, const ol_field *field) {
  if (self->ndim == 0)
    return ol_fail(OL_ERROR_VALUE, "length needs an axis, and sample 0 has none");
  const int axis = self->axes[0];
  for (int64_t i = 0; i < count_layouts(self); i++) {
    const ol_strided *sample = &self->samples.layouts[i];
    const int64_t own = sample->ndim == self->ndim ? sample->shape[axis] : 0;
    if (own > field->length || (own < field->length && !field->pad))
      return ol_fail(OL_ERROR_VALUE,
                     "sample %" PRId64 " has length %" PRId64 ", and the field's length is %" PRId64
                     "%s",
                     i, own, field->length, own < field->length ? "; give the field a `pad`" : "");
  }
  self->is_ragged |= self->shape[axis] != field->length;
  self->shape[axis] = field->length;
  return OL_OK;
}

static ol_status lay_out(ol_batch *self) {
  if (self->ndim == OL_MAX_RANK)
    return ol_fail(OL_ERROR_VALUE, "the batch's rank would exceed %d", OL_MAX_RANK);
  int64_t shape[OL_MAX_RANK], size = 0, stride = ol_dtypes[self->dtype].size;
  shape[0] = self->samples.count;
  memcpy(shape + 1, self->shape, (size_t)self->ndim * sizeof(int64_t));
  OL_TRY(ol_shape_check(self->dtype, self->ndim + 1, shape, &size));
  self->sample_size = 1;
  for (int at = self->ndim; at-- > 0;) {
    const int64_t length = self->shape[self->order[at]];
    self->strides[self->order[at]] = stride;
    stride *= length ? length : 1;
    self->sample_size *= length;
  }
  // Finding a sample costs about as much as moving a few cache lines.
  const int64_t cost =
      OL_MIN(ol_work_of(self->sample_size, 2 * ol_dtypes[self->dtype].size), INT64_MAX / 2);
  self->work = ol_work_of(self->samples.count, cost + 4 * OL_LINE_BYTES);
  return OL_OK;
}

// `value`, or else `neutral`, repeated to the shape of a sample with its axes in memory order.
static ol_status broadcast_moment(const ol_batch *self, const char *name, const ol_tensor *value,
                                  const double *neutral, int64_t *strides, ol_strided *moment) {
  *moment = value ? ol_elements(value) : (ol_strided){(char *)neutral, OL_FLOAT64};
  OL_TRY(ol_conversion_check(self->dtype, moment->dtype));
  int64_t given[OL_MAX_RANK];
  for (int64_t i = 0; i < count_layouts(self); i++) {
    const ol_strided *sample = &self->samples.layouts[i];
    if (sample->ndim == self->ndim &&
        !ol_broadcast_strides(moment, sample->ndim, sample->shape, given))
      return ol_fail(OL_ERROR_VALUE,
                     "%s has shape %s, which doesn't broadcast to sample %" PRId64 ", of shape %s",
                     name, ol_shape_text(moment->ndim, moment->shape).text, i,
                     ol_shape_text(sample->ndim, sample->shape).text);
  }
  if (!ol_broadcast_strides(moment, self->ndim, self->shape, given))
    return ol_fail(OL_ERROR_VALUE, "%s varies along the axis that `length` pads", name);
  for (int at = 0; at < self->ndim; at++) strides[at] = given[self->order[at]];
  moment->ndim = self->ndim;
  moment->strides = strides;
  return OL_OK;
}

// The engine's quickest way from bytes to floats is the normaliser's, which is exact for 0 and 1.
static bool gains_from_normalizer(const ol_batch *self, const ol_strided *model) {
  return model->dtype == OL_UINT8 && self->dtype == OL_FLOAT32 && self->ndim > 1 &&
         ol_is_pixel_step(model->strides[self->order[self->ndim - 1]]) &&
         model->strides[self->order[self->ndim - 1]] != 1;
}

static ol_status plan_normalizer(ol_batch *self, const ol_field *field) {
  int64_t shape[OL_MAX_RANK], mean_strides[OL_MAX_RANK], std_strides[OL_MAX_RANK];
  const double zero = 0, one = 1;
  ol_strided mean, std;
  OL_TRY(broadcast_moment(self, "mean", field->mean, &zero, mean_strides, &mean));
  OL_TRY(broadcast_moment(self, "std", field->std, &one, std_strides, &std));
  for (int at = 0; at < self->ndim; at++) shape[at] = self->shape[self->order[at]];
  mean.shape = std.shape = shape;
  if (self->sample_size == 0) return OL_OK;
  OL_TRY(ol_normalizer_init(&self->normalizer, self->dtype, self->rules.dtype, &mean, &std));
  self->normalizes = true;
  return OL_OK;
}

// The device checks no values and normalises in its own arithmetic. Padding isn't normalised, and
// may not fit the samples' dtype.
static ol_status plan_upload(ol_batch *self, const ol_field *field) {
  const ol_dtype compute = self->rules.dtype;
  self->widens_on_device = !self->is_ragged && self->sample_size &&
                           ol_dtypes[self->sample_dtype].size <= ol_dtypes[self->dtype].size &&
                           ol_kernel_converts(self->dtype, self->sample_dtype) &&
                           !ol_sources_need_check(&self->samples, &self->rules) &&
                           (!self->normalizes || compute == ol_kernel_arithmetic(self->dtype));
  if (self->widens_on_device && field->mean)
    OL_TRY(ol_tensor_convert(field->mean, compute, ol_cpu_place(), &self->moments[0]));
  if (self->widens_on_device && field->std)
    OL_TRY(ol_tensor_convert(field->std, compute, ol_cpu_place(), &self->moments[1]));
  return OL_OK;
}

ol_status ol_batch_plan(ol_batch *self, const ol_sources *samples, const ol_field *field,
                        const ol_rules *rules, ol_place place) {
  const bool has_moments = field->mean || field->std;
  self->rules = *rules;
  self->samples = *samples;
  self->numbers = NULL;
  self->place = place;
  self->dtype = !has_moments                   ? rules->dtype
                : field->dtype == OL_DTYPE_ANY ? OL_FLOAT32
                                               : field->dtype;
  self->values = self->mask = self->moments[0] = self->moments[1] = NULL;
  self->is_ragged = self->normalizes = false;
  const ol_strided *model = find_model(self, field);
  self->ndim = model->ndim;
  OL_TRY(measure_samples(self, field, model));
  OL_TRY(order_axes(self, field, model));
  if (field->length) OL_TRY(apply_length(self, field));
  OL_TRY(lay_out(self));
  if (field->pad) {
    const ol_number pad = number_of(field->pad);
    OL_TRY(ol_store_exactly("pad", &pad, self->dtype, &self->pad));
  }
  if (has_moments || gains_from_normalizer(self, model)) OL_TRY(plan_normalizer(self, field));
  return ol_place_is_host(place) ? OL_OK : plan_upload(self, field);
}
