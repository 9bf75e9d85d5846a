// Which shapes may share a batch, and the shape that they are padded or cut to.
#include "imperative/data/batch.h"

#include "imperative/engine/parallel.h"

#include <inttypes.h>
#include <stdio.h>

typedef struct measurer {
  ol_batch *batch;
  const ol_batch_spec *spec;
  const ol_strided *model;
  int64_t lengths[OL_MAX_RANK]; // by axis: the one that was asked for, or 0
} measurer;

ol_sample_name ol_name_sample(const ol_batch *self, int64_t index) {
  ol_sample_name name;
  const bool is_row = self->numbers && index < self->samples.count;
  snprintf(name.text, sizeof name.text, "%s %" PRId64, is_row ? "row" : "sample",
           is_row ? self->numbers[index] : index);
  return name;
}

static ol_sample_name name_of(const measurer *self, const ol_strided *sample) {
  return ol_name_sample(self->batch, sample - self->batch->samples.layouts);
}

// The advice covers every axis along which the batch's samples differ, so that it is enough.
static OL_COLD ol_status refuse_shape(const measurer *self, const ol_strided *sample) {
  const ol_sources *samples = &self->batch->samples;
  const ol_strided *model = self->model;
  const bool has_pad = ol_spec_has_pad(self->spec);
  int64_t axes[OL_MAX_RANK];
  int count = 0;
  for (int axis = 0; axis < model->ndim; axis++) {
    bool varies = has_pad && self->batch->padded_axes >> axis & 1;
    for (const ol_strided *other = samples->layouts;
         other < samples->layouts + ol_layout_count(samples); other++)
      varies |= other->ndim == model->ndim && other->shape[axis] != model->shape[axis];
    if (varies) axes[count++] = axis;
  }
  char advice[300] = "";
  if (sample->ndim == model->ndim && self->batch->packs)
    snprintf(advice, sizeof advice,
             "; samples with offsets may differ only along their first axis");
  else if (sample->ndim == model->ndim && count == 1 && self->batch->padded_axes >> axes[0] & 1)
    snprintf(advice, sizeof advice, "; give the field a `pad`");
  else if (sample->ndim == model->ndim)
    snprintf(advice, sizeof advice, "; to pad along these axes, give the field %spad_axes=%s",
             has_pad ? "" : "a `pad` and ", ol_shape_text(count, axes).text);
  return ol_fail(OL_ERROR_VALUE, "%s has shape %s, but %s has shape %s%s",
                 name_of(self, sample).text, ol_shape_text(sample->ndim, sample->shape).text,
                 name_of(self, model).text, ol_shape_text(model->ndim, model->shape).text, advice);
}

static OL_COLD ol_status refuse_length(const measurer *self, const ol_strided *sample, int axis,
                                       int64_t length) {
  const bool is_short = sample->shape[axis] < length;
  return ol_fail(OL_ERROR_VALUE,
                 "%s has length %" PRId64 " along axis %d, and the field's length is %" PRId64
                 "; give the field %s",
                 name_of(self, sample).text, sample->shape[axis], axis, length,
                 is_short ? "a `pad`" : "truncate=\"right\" or \"left\", or a greater `length`");
}

// With only empty lists to go by, a sample has as many axes as the field speaks of.
static int find_rank(const ol_batch_spec *spec, const ol_strided *model) {
  if (!spec->target.pads || !ol_is_empty_list(model)) return model->ndim;
  int64_t rank = OL_MAX(spec->axes ? spec->axis_count : 1, OL_MAX(spec->mean.ndim, spec->std.ndim));
  for (const int64_t *axis = spec->padding.axes;
       axis < spec->padding.axes + spec->padding.axis_count; axis++)
    rank = OL_MAX(rank, *axis < 0 ? ~*axis % OL_MAX_RANK + 1 : *axis % OL_MAX_RANK + 1);
  return (int)OL_MIN(OL_MAX(rank, 1), OL_MAX_RANK);
}

static ol_status find_padded_axes(measurer *self) {
  const ol_batch_spec *spec = self->spec;
  const ol_padding *padding = &spec->padding;
  const int ndim = self->batch->slot.ndim;
  self->batch->padded_axes = 0;
  for (int axis = 0; axis < ndim; axis++) self->lengths[axis] = 0;
  // One field may serve a sample's arrays and its numbers, which need no padding.
  if (ndim == 0 && !spec->has_companion && !spec->length && !padding->lengths) return OL_OK;
  if (ndim == 0)
    return ol_fail(OL_ERROR_VALUE, "%s an axis, and %s has none",
                   padding->packs        ? "offsets need"
                   : spec->has_companion ? "a mask needs"
                                         : "length needs",
                   name_of(self, self->model).text);
  if (ol_resolve_axes("pad_axes", padding->axis_count, padding->axes, ndim,
                      &self->batch->padded_axes) != OL_OK)
    return OL_ERROR_VALUE;
  for (int i = 0; i < padding->axis_count; i++)
    self->lengths[padding->axes[i] + (padding->axes[i] < 0 ? ndim : 0)] =
        padding->lengths ? padding->lengths[i] : spec->length;
  return OL_OK;
}

// Sets the batch's length along one axis.
static ol_status measure_axis(const measurer *self, int axis) {
  ol_batch *batch = self->batch;
  const ol_sources *samples = &batch->samples;
  const bool is_padded = batch->padded_axes >> axis & 1;
  const int64_t asked = self->lengths[axis], limit = asked ? asked : INT64_MAX;
  const ol_strided *shortest = self->model, *longest = self->model;
  int64_t least = INT64_MAX, most = 0, total = 0;
  for (const ol_strided *sample = samples->layouts;
       sample < samples->layouts + ol_layout_count(samples); sample++) {
    if (sample->ndim != batch->slot.ndim) continue; // an empty list
    const int64_t own = sample->shape[axis];
    if (own < least) least = own, shortest = sample;
    if (own > most) most = own, longest = sample;
    if (__builtin_add_overflow(total, OL_MIN(own, limit), &total)) total = INT64_MAX;
  }
  batch->is_ragged |= least != most || (asked && asked != most);
  if (most > limit && batch->truncate == OL_SIDE_NONE)
    return refuse_length(self, longest, axis, asked);
  if (batch->packs && axis == 0) {
    batch->longest_packed = limit;
    batch->shape[0] = samples->offsets ? ol_work_of(samples->count, total) : total;
    return OL_OK;
  }
  const int64_t multiple = is_padded ? self->spec->padding.multiple : 1;
  const int64_t rest = multiple > 1 ? most % multiple : 0;
  const int64_t length = asked  ? asked
                         : rest ? OL_MIN(most, INT64_MAX - multiple) - rest + multiple
                                : most;
  batch->shape[axis] = length;
  batch->is_ragged |= length != most;
  if (least >= length || (is_padded && ol_spec_has_pad(self->spec))) return OL_OK;
  if (samples->count == 0 && most == 0) return OL_OK; // no rows of a column of lists
  if (asked || least == most) return refuse_length(self, shortest, axis, length);
  return refuse_shape(self, self->model->shape[axis] == least ? longest : shortest);
}

ol_status ol_batch_measure(ol_batch *batch, const ol_batch_spec *spec, const ol_strided *model) {
  measurer self; // the lengths are too many to clear
  self.batch = batch, self.spec = spec, self.model = model;
  const int ndim = batch->slot.ndim = find_rank(spec, model);
  OL_TRY(find_padded_axes(&self));
  batch->is_ragged = batch->packs;
  ol_dtype_set present = ol_dtype_bit(model->dtype);
  for (const ol_strided *sample = batch->samples.layouts;
       sample < batch->samples.layouts + ol_layout_count(&batch->samples); sample++) {
    if (sample->ndim == ndim)
      present |= ol_dtype_bit(sample->dtype);
    else if (spec->target.pads && ol_is_empty_list(sample))
      batch->is_ragged = true;
    else
      return refuse_shape(&self, sample);
  }
  batch->sample_dtype = ol_promote_all(present);
  for (int axis = 0; axis < ndim; axis++) OL_TRY(measure_axis(&self, axis));
  return OL_OK;
}
