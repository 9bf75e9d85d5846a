// Batches on a device. They are gathered in pinned memory, and cross the link in the samples' own
// dtype if the device can widen and normalise that.
#include "imperative/data/batch.h"

#include "imperative/cuda/transfer.h"

#include <onloan/copy.h>

// Padding isn't normalised, and may not fit the samples' dtype.
static bool widens_on_device(const ol_batch *self) {
  return !self->is_ragged && ol_dtypes[self->sample_dtype].size <= ol_dtypes[self->dtype].size &&
         ol_device_converts(self->dtype, self->sample_dtype) &&
         // The host rounds a sample to the dtype before it subtracts.
         (ol_dtypes[self->dtype].size >= 4 || ol_dtypes[self->sample_dtype].size == 1);
}

ol_status ol_batch_plan_upload(ol_batch *self, const ol_field *field) {
  if (!widens_on_device(self)) return OL_OK;
  if (field->mean)
    OL_TRY(ol_tensor_convert(field->mean, self->dtype, ol_cpu_place(), &self->moments[0]));
  if (field->std)
    OL_TRY(ol_tensor_convert(field->std, self->dtype, ol_cpu_place(), &self->moments[1]));
  return OL_OK;
}

// The whole batch, with a sample's axes as they were given.
static ol_strided given_layout(const ol_batch *self, int64_t *shape, int64_t *strides) {
  shape[0] = self->samples.count;
  strides[0] = ol_strides(self->values)[0];
  for (int axis = 0; axis < self->ndim; axis++) {
    shape[axis + 1] = self->shape[axis];
    strides[axis + 1] = self->strides[axis];
  }
  return (ol_strided){self->values->data, self->dtype, false, self->ndim + 1, shape, strides};
}

static ol_status send(const ol_batch *self, const ol_batch *staged) {
  int64_t shape[OL_MAX_RANK], to_strides[OL_MAX_RANK], from_strides[OL_MAX_RANK];
  const ol_strided to = given_layout(self, shape, to_strides),
                   from = given_layout(staged, shape, from_strides);
  ol_strided moments[2];
  for (int i = 0; i < 2; i++)
    if (self->moments[i]) moments[i] = ol_elements(self->moments[i]);
  if (widens_on_device(self))
    OL_TRY(ol_upload_normalized(self->place, &to, &from, self->moments[0] ? &moments[0] : NULL,
                                self->moments[1] ? &moments[1] : NULL));
  else
    OL_TRY(ol_transfer_elements(self->place, &to, staged->place, &from));
  if (!self->mask) return OL_OK;
  const ol_strided mask = ol_elements(self->mask), staged_mask = ol_elements(staged->mask);
  return ol_transfer_elements(self->place, &mask, staged->place, &staged_mask);
}

ol_status ol_batch_upload(const ol_batch *self) {
  ol_batch staged = *self;
  staged.place = ol_place_of(OL_PLACE_CUDA_PINNED, 0);
  staged.values = staged.mask = NULL;
  if (widens_on_device(self)) {
    staged.dtype = self->sample_dtype;
    staged.normalizes = false;
    for (int axis = 0; axis < self->ndim; axis++)
      staged.strides[axis] =
          self->strides[axis] / ol_dtypes[self->dtype].size * ol_dtypes[staged.dtype].size;
  }
  ol_status status = ol_batch_allocate(&staged, self->mask, false);
  if (status == OL_OK) status = ol_batch_fill_on_host(&staged);
  if (status == OL_OK) status = send(self, &staged);
  ol_tensor_release(staged.values);
  ol_tensor_release(staged.mask);
  return status;
}
