// A batch's dtype and layout, and how its values are computed.
#include "imperative/data/batch.h"

#include "imperative/device/kernels.h"
#include "imperative/engine/parallel.h"

#include <string.h>

static int64_t count_layouts(const ol_batch *self) { return ol_layout_count(&self->samples); }

// The first sample that says what rank the others have.
static const ol_strided *find_model(const ol_batch *self, const ol_batch_spec *spec) {
  const ol_strided *layouts = self->samples.layouts;
  for (int64_t i = 0; spec->target.pads && i < count_layouts(self); i++)
    if (!ol_is_empty_list(&layouts[i])) return &layouts[i];
  return layouts;
}

static ol_status order_axes(ol_batch *self, const ol_batch_spec *spec, const ol_strided *model) {
  uint64_t seen = 0;
  if (spec->axes && spec->axis_count != self->slot.ndim)
    return ol_fail(OL_ERROR_VALUE, "%d axes don't match %s, of shape %s", spec->axis_count,
                   ol_name_sample(self, model - self->samples.layouts).text,
                   ol_shape_text(model->ndim, model->shape).text);
  if (spec->axes &&
      ol_resolve_axes("axes", self->slot.ndim, spec->axes, self->slot.ndim, &seen) != OL_OK)
    return OL_ERROR_VALUE;
  for (int at = 0; at < self->slot.ndim; at++) {
    self->axes[at] =
        (uint8_t)(spec->axes ? (spec->axes[at] + self->slot.ndim) % self->slot.ndim : at);
    self->slot.order[at] = spec->keeps_order ? (uint8_t)at : self->axes[at];
  }
  // An axis that is never stepped along says nothing about the order, and stays where it is.
  for (int next = 1; spec->keeps_order && next < model->ndim; next++) {
    int at = next;
    for (int earlier = next; model->shape[next] > 1 && model->strides[next] && earlier-- > 0;) {
      const int other = self->slot.order[earlier];
      if (model->shape[other] < 2 || !model->strides[other]) continue;
      if (llabs(model->strides[other]) >= llabs(model->strides[next])) break;
      at = earlier;
    }
    memmove(self->slot.order + at + 1, self->slot.order + at, (size_t)(next - at));
    self->slot.order[at] = (uint8_t)next;
  }
  return OL_OK;
}

// Sets the strides and the size. A slot of the mask has only some of the axes.
static void lay_out_slot(const ol_batch *self, ol_slot *slot) {
  int64_t stride = ol_dtypes[slot->dtype].size;
  slot->size = 1;
  for (int at = slot->ndim; at-- > 0;) {
    const int64_t length = self->shape[slot->order[at]];
    slot->strides[slot->order[at]] = stride;
    stride = ol_work_of(stride, OL_MAX(length, 1));
    slot->size = ol_work_of(slot->size, length);
  }
}

static ol_status lay_out(ol_batch *self, ol_dtype mask_dtype) {
  ol_slot *slot = &self->slot, *mask = &self->mask_slot;
  if (slot->ndim == OL_MAX_RANK)
    return ol_fail(OL_ERROR_VALUE, "the batch's rank would exceed %d", OL_MAX_RANK);
  lay_out_slot(self, slot);
  mask->dtype = mask_dtype;
  mask->ndim = 0;
  for (int at = 0; self->has_companion && !self->packs && at < slot->ndim; at++)
    if (self->padded_axes >> self->axes[at] & 1) mask->order[mask->ndim++] = self->axes[at];
  lay_out_slot(self, mask);
  for (int i = 0; mask->ndim && i < 2; i++)
    ol_convert_value(mask_dtype, self->mask_items[i].bytes, OL_BOOL, &(bool){i});
  // Finding a sample costs about as much as moving a few cache lines.
  const int64_t count = self->samples.count;
  const int64_t bytes = ol_work_of(slot->size, 2 * ol_dtypes[slot->dtype].size);
  const int64_t each = OL_MIN(self->packs ? bytes / OL_MAX(count, 1) : bytes, INT64_MAX / 2);
  self->work = ol_work_of(count, each + 4 * OL_LINE_BYTES);
  return OL_OK;
}

// `given`, or else `neutral`, repeated to the shape of a slot with its axes in memory order.
static ol_status broadcast_moment(const ol_batch *self, const char *name, const ol_strided *given,
                                  const double *neutral, int64_t *strides, ol_strided *moment) {
  *moment = given->data ? *given : (ol_strided){(char *)neutral, OL_FLOAT64};
  OL_TRY(ol_conversion_check(self->slot.dtype, moment->dtype));
  const int ndim = self->slot.ndim;
  int64_t by_axis[OL_MAX_RANK];
  for (int64_t i = 0; i < count_layouts(self); i++) {
    const ol_strided *sample = &self->samples.layouts[i];
    if (sample->ndim == ndim && !ol_broadcast_strides(moment, ndim, sample->shape, by_axis))
      return ol_fail(OL_ERROR_VALUE, "%s has shape %s, which doesn't broadcast to %s, of shape %s",
                     name, ol_shape_text(moment->ndim, moment->shape).text,
                     ol_name_sample(self, i).text, ol_shape_text(ndim, sample->shape).text);
  }
  if (self->slot.size == 0) return OL_OK;
  if (!ol_broadcast_strides(moment, ndim, self->shape, by_axis))
    return ol_fail(OL_ERROR_VALUE, "%s varies along an axis that is padded, cut or packed", name);
  for (int at = 0; at < ndim; at++) strides[at] = by_axis[self->slot.order[at]];
  moment->ndim = ndim;
  moment->strides = strides;
  return OL_OK;
}

// The engine's quickest way from bytes to floats is the normaliser's, which is exact for 0 and 1.
static bool gains_from_normalizer(const ol_batch *self, const ol_strided *model) {
  return model->dtype == OL_UINT8 && self->slot.dtype == OL_FLOAT32 && model->ndim > 1 &&
         ol_is_pixel_step(model->strides[self->slot.order[self->slot.ndim - 1]]) &&
         model->strides[self->slot.order[self->slot.ndim - 1]] != 1;
}

static ol_status plan_normalizer(ol_batch *self, const ol_batch_spec *spec) {
  int64_t shape[OL_MAX_RANK], mean_strides[OL_MAX_RANK], std_strides[OL_MAX_RANK];
  const double zero = 0, one = 1;
  ol_strided mean, std;
  OL_TRY(broadcast_moment(self, "mean", &spec->mean, &zero, mean_strides, &mean));
  OL_TRY(broadcast_moment(self, "std", &spec->std, &one, std_strides, &std));
  for (int at = 0; at < self->slot.ndim; at++) shape[at] = self->shape[self->slot.order[at]];
  mean.shape = std.shape = shape;
  if (self->slot.size == 0) return OL_OK;
  OL_TRY(ol_normalizer_init(&self->normalizer, self->slot.dtype, self->rules.dtype, &mean, &std));
  self->normalizes = true;
  return OL_OK;
}

// The device checks no values and normalises in its own arithmetic. Padding isn't normalised, and
// may not fit the samples' dtype.
static ol_status plan_upload(ol_batch *self, const ol_batch_spec *spec) {
  const ol_dtype compute = self->rules.dtype;
  self->widens_on_device = !self->is_ragged && self->slot.size &&
                           ol_dtypes[self->sample_dtype].size <= ol_dtypes[self->slot.dtype].size &&
                           ol_device_converts(self->place, self->slot.dtype, self->sample_dtype) &&
                           !ol_sources_need_check(&self->samples, &self->rules) &&
                           (!self->normalizes || compute == ol_kernel_arithmetic(self->slot.dtype));
  const ol_strided *moments[] = {&spec->mean, &spec->std};
  for (int i = 0; self->widens_on_device && i < 2; i++) {
    if (!moments[i]->data) continue;
    OL_TRY(ol_tensor_create(ol_cpu_place(), compute, moments[i]->ndim, moments[i]->shape,
                            &self->moments[i]));
    const ol_strided converted = ol_elements(self->moments[i]);
    ol_copy_elements(&converted, moments[i]);
  }
  return OL_OK;
}

ol_status ol_batch_plan(ol_batch *self, const ol_sources *samples, const int64_t *numbers,
                        const ol_batch_spec *spec, const ol_rules *rules, ol_place place) {
  const ol_target *target = &spec->target;
  self->rules = *rules;
  self->samples = *samples;
  self->numbers = numbers;
  self->place = place;
  self->slot.dtype = !target->normalizes             ? rules->dtype
                     : target->dtype == OL_DTYPE_ANY ? OL_FLOAT32
                                                     : target->dtype;
  self->packs = spec->padding.packs;
  self->has_companion = spec->has_companion;
  self->side = spec->padding.side;
  self->truncate = spec->padding.truncate;
  self->values = self->companion = self->moments[0] = self->moments[1] = NULL;
  self->normalizes = false;
  const ol_strided *model = find_model(self, spec);
  OL_TRY(ol_batch_measure(self, spec, model));
  OL_TRY(order_axes(self, spec, model));
  OL_TRY(lay_out(self, spec->padding.mask_dtype));
  if (ol_spec_has_pad(spec))
    OL_TRY(ol_store_exactly("pad", &spec->pad, self->slot.dtype, &self->pad));
  if (target->normalizes || gains_from_normalizer(self, model)) OL_TRY(plan_normalizer(self, spec));
  return ol_place_is_host(place) ? OL_OK : plan_upload(self, spec);
}
