// A batch's tensors, from their allocation to the caller.
#include "imperative/data/batch.h"

#include "imperative/engine/parallel.h"

// One slot for each sample, with its axes in the order of `axes`. Packed samples have one in all.
static ol_status create_slots(const ol_batch *self, const ol_slot *slot, const uint8_t *axes,
                              ol_tensor **tensor) {
  int64_t shape[OL_MAX_RANK], strides[OL_MAX_RANK], size = 0;
  const int first = !self->packs, item_size = ol_dtypes[slot->dtype].size;
  shape[0] = self->samples.count;
  strides[0] = ol_work_of(OL_MAX(slot->size, 1), item_size);
  for (int at = 0; at < slot->ndim; at++) {
    shape[first + at] = self->shape[axes[at]];
    strides[first + at] = slot->strides[axes[at]];
  }
  OL_TRY(ol_shape_check(slot->dtype, first + slot->ndim, shape, &size));
  const ol_request request = {(size_t)size * item_size, OL_DEFAULT_ALIGNMENT};
  ol_allocation *allocation = NULL;
  OL_TRY(ol_allocation_create(self->place, &request, &allocation));
  const ol_strided elements = {allocation->block.data, slot->dtype, false,
                               first + slot->ndim,     shape,       strides};
  *tensor = ol_tensor_describe(allocation, &elements, false);
  return *tensor ? OL_OK : OL_ERROR_MEMORY;
}

// They say where each sample goes, so they are written before any is.
static ol_status create_offsets(ol_batch *self) {
  const int64_t count = self->samples.count;
  OL_TRY(ol_tensor_create(self->place, OL_INT64, 1, &(int64_t){count + 1}, &self->companion));
  if (!ol_place_is_host(self->place)) return OL_OK;
  int64_t *offsets = (int64_t *)self->companion->data;
  offsets[0] = 0;
  for (int64_t i = 0; i < count; i++)
    offsets[i + 1] =
        offsets[i] + OL_MIN(ol_source_at(&self->samples, i).shape[0], self->longest_packed);
  return OL_OK;
}

ol_status ol_batch_allocate(ol_batch *self) {
  OL_TRY(create_slots(self, &self->slot, self->axes, &self->values));
  self->normalizer.origin = self->values->data;
  if (!self->has_companion) return OL_OK;
  if (self->packs) return create_offsets(self);
  return create_slots(self, &self->mask_slot, self->mask_slot.order, &self->companion);
}

ol_status ol_batch_finish(ol_batch *self, ol_status status, ol_tensor **values,
                          ol_tensor **companion) {
  if (self->normalizes) ol_normalizer_destroy(&self->normalizer);
  ol_tensor_release(self->moments[0]);
  ol_tensor_release(self->moments[1]);
  if (status == OL_OK && values)
    *values = self->values;
  else
    ol_tensor_release(self->values);
  if (status == OL_OK && companion)
    *companion = self->companion;
  else
    ol_tensor_release(self->companion);
  return status;
}

ol_status ol_batch_make(const ol_sources *samples, const ol_batch_spec *spec, const ol_rules *rules,
                        ol_place place, ol_tensor **values, ol_tensor **companion) {
  const int64_t stray = ol_find_device_source(samples);
  if (stray >= 0)
    return ol_fail(OL_ERROR_VALUE, "sample %lld must be on a host place, not %s", (long long)stray,
                   ol_place_name(ol_source_place(samples, stray)));
  ol_batch batch;
  ol_status status = ol_batch_plan(&batch, samples, NULL, spec, rules, place);
  if (status == OL_OK) status = ol_batch_allocate(&batch);
  if (status == OL_OK) status = ol_sources_pass(samples);
  return ol_batch_finish(&batch, status == OL_OK ? ol_batch_fill(&batch) : status, values,
                         companion);
}
