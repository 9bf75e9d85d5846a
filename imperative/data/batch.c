// A batch's tensors, from their allocation to the caller.
#include "imperative/data/batch.h"

static ol_status create_tensor(ol_place place, ol_strided *elements, int64_t size,
                               ol_tensor **tensor) {
  const ol_request request = {(size_t)size * ol_dtypes[elements->dtype].size, OL_DEFAULT_ALIGNMENT};
  ol_allocation *allocation = NULL;
  OL_TRY(ol_allocation_create(place, &request, &allocation));
  elements->data = allocation->block.data;
  *tensor = ol_tensor_describe(allocation, elements, false);
  return *tensor ? OL_OK : OL_ERROR_MEMORY;
}

ol_status ol_batch_allocate(ol_batch *self, bool has_mask) {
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
  OL_TRY(create_tensor(self->place, &elements, shape[0] * self->sample_size, &self->values));
  self->normalizer.origin = elements.data;
  if (!has_mask) return OL_OK;
  OL_TRY(ol_shape_check(OL_INT64, 2, shape, &size));
  ol_c_strides(sizeof(int64_t), 2, shape, strides);
  return create_tensor(self->place, &(ol_strided){NULL, OL_INT64, false, 2, shape, strides}, size,
                       &self->mask);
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
