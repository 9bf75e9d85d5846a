// A batch's tensors, from their allocation to the caller, and batches of listed samples.
#include "imperative/data/batch.h"

#include "memory/core/statistics.h"

#include <inttypes.h>

static ol_status create_tensor(ol_place place, ol_strided *elements, int64_t size,
                               bool no_finalizers, ol_tensor **tensor) {
  const ol_request request = {(size_t)size * ol_dtypes[elements->dtype].size, OL_DEFAULT_ALIGNMENT,
                              .no_finalizers = no_finalizers};
  ol_allocation *allocation = NULL;
  OL_TRY(ol_allocation_create(place, &request, &allocation));
  elements->data = allocation->block.data;
  *tensor = ol_tensor_describe(allocation, elements, false);
  return *tensor ? OL_OK : OL_ERROR_MEMORY;
}

ol_status ol_batch_allocate(ol_batch *self, bool has_mask, bool no_finalizers) {
  if (has_mask && self->ndim == 0)
    return ol_fail(OL_ERROR_VALUE, "a mask needs an axis, and sample 0 has none");
  int64_t shape[OL_MAX_RANK], strides[OL_MAX_RANK], size = 0;
  shape[0] = self->samples.count;
  strides[0] = OL_MAX(self->sample_size, 1) * ol_dtypes[self->dtype].size;
  for (int at = 0; at < self->ndim; at++) {
    shape[at + 1] = self->shape[self->axes[at]];
    strides[at + 1] = self->strides[self->axes[at]];
  }
  ol_strided elements = {NULL, self->dtype, false, self->ndim + 1, shape, strides};
  OL_TRY(create_tensor(self->place, &elements, shape[0] * self->sample_size, no_finalizers,
                       &self->values));
  self->normalizer.origin = elements.data;
  if (!has_mask) return OL_OK;
  OL_TRY(ol_shape_check(OL_INT64, 2, shape, &size));
  ol_c_strides(sizeof(int64_t), 2, shape, strides);
  return create_tensor(self->place, &(ol_strided){NULL, OL_INT64, false, 2, shape, strides}, size,
                       no_finalizers, &self->mask);
}

ol_status ol_batch_fill(const ol_batch *self) {
  OL_TRY(ol_place_is_host(self->place) ? ol_batch_fill_on_host(self) : ol_batch_upload(self));
  ol_count_copy(self->place, (size_t)ol_nbytes(self->values), NULL);
  return OL_OK;
}

ol_status ol_batch_finish(ol_batch *self, ol_status status, ol_tensor **values, ol_tensor **mask) {
  if (self->normalizes) ol_normalizer_destroy(&self->normalizer);
  ol_tensor_release(self->moments[0]);
  ol_tensor_release(self->moments[1]);
  if (status == OL_OK && values) {
    *values = self->values;
    if (mask) *mask = self->mask;
  } else {
    ol_tensor_release(self->values);
    ol_tensor_release(self->mask);
  }
  return status;
}

static ol_status stack(ol_strided *layouts, int64_t count, const ol_tensor *const *samples,
                       const ol_field *field, ol_place place, ol_tensor **values,
                       ol_tensor **mask) {
  for (int64_t i = 0; i < count; i++) {
    if (!samples[i] || !ol_place_is_host(samples[i]->allocation->place))
      return ol_fail(OL_ERROR_VALUE, "sample %" PRId64 " must be on a host place, not %s", i,
                     samples[i] ? ol_place_name(ol_tensor_place(samples[i])) : "NULL");
    layouts[i] = ol_elements(samples[i]);
  }
  ol_batch batch;
  OL_TRY(ol_field_check(field));
  OL_TRY(ol_batch_plan(&batch, &(ol_samples){count, layouts}, field, place));
  ol_status status = ol_batch_allocate(&batch, mask, false);
  // The gate comes after the allocation, whose finalizers could queue work on a sample.
  for (int64_t i = 0; i < count && status == OL_OK; i++)
    status = ol_tensor_pass(samples[i], OL_READ);
  return ol_batch_finish(&batch, status == OL_OK ? ol_batch_fill(&batch) : status, values, mask);
}

ol_status ol_batch_stack(int64_t count, const ol_tensor *const *samples, const ol_field *field,
                         ol_place place, ol_tensor **batch, ol_tensor **mask) {
  if (count < 1 || !samples) return ol_fail(OL_ERROR_VALUE, "a batch needs at least one sample");
  const ol_field plain = ol_plain_field();
  const size_t size = (size_t)count * sizeof(ol_strided);
  ol_strided *layouts = ol_object_allocate(size);
  if (!layouts) return OL_ERROR_MEMORY;
  const ol_status status =
      stack(layouts, count, samples, field ? field : &plain, place, batch, mask);
  ol_object_free(layouts, size);
  return status;
}
