// Batches on a device. They are gathered in pinned memory, and cross the link in the samples' own
// dtype if the device can widen and normalise that.
#include "imperative/data/batch.h"

#include "imperative/device/kernels.h"
#include "imperative/device/transfer.h"

// The whole batch, with a sample's axes as they were given.
static ol_strided given_layout(const ol_batch *self, int64_t *shape, int64_t *strides) {
  shape[0] = self->samples.count;
  strides[0] = ol_strides(self->values)[0];
  for (int axis = 0; axis < self->slot.ndim; axis++) {
    shape[axis + 1] = self->shape[axis];
    strides[axis + 1] = self->slot.strides[axis];
  }
  return (ol_strided){
      self->values->data, self->slot.dtype, false, self->slot.ndim + 1, shape, strides};
}

static ol_status fill_rows(void *staged, int64_t begin, int64_t end) {
  return ol_batch_fill_range(staged, begin, end);
}

static ol_status transfer(const ol_tensor *to, const ol_tensor *from) {
  const ol_strided to_elements = ol_elements(to), from_elements = ol_elements(from);
  if (to->size == 0) return OL_OK;
  return ol_transfer_elements(ol_tensor_place(to), &to_elements, ol_tensor_place(from),
                              &from_elements);
}

// Packed samples aren't rows of the batch, so they cross all at once.
static ol_status send_whole(const ol_batch *self, ol_batch *staged) {
  OL_TRY(ol_batch_fill_range(staged, 0, staged->samples.count));
  return transfer(self->values, staged->values);
}

static ol_status send_rows(const ol_batch *self, ol_batch *staged) {
  int64_t shape[OL_MAX_RANK], to_strides[OL_MAX_RANK], from_strides[OL_MAX_RANK];
  const ol_strided to = given_layout(self, shape, to_strides);
  ol_strided moments[2];
  for (int i = 0; i < 2; i++)
    if (self->moments[i]) moments[i] = ol_elements(self->moments[i]);
  const ol_upload upload = {given_layout(staged, shape, from_strides),
                            self->moments[0] ? &moments[0] : NULL,
                            self->moments[1] ? &moments[1] : NULL, fill_rows, staged};
  return ol_upload_rows(self->place, &to, &upload);
}

// The device transposes too, so the host keeps the first sample's order and only copies.
static void keep_as_given(ol_batch *staged) {
  const int64_t *strides = staged->samples.layouts->strides;
  staged->slot.dtype = staged->sample_dtype;
  staged->rules = ol_astype_rules(staged->slot.dtype);
  staged->normalizes = false;
  for (int axis = 0; axis < staged->slot.ndim; axis++) {
    int at = axis;
    for (; at && llabs(strides[staged->slot.order[at - 1]]) < llabs(strides[axis]); at--)
      staged->slot.order[at] = staged->slot.order[at - 1];
    staged->slot.order[at] = (uint8_t)axis;
  }
  int64_t stride = ol_dtypes[staged->slot.dtype].size;
  for (int at = staged->slot.ndim; at-- > 0;) {
    staged->slot.strides[staged->slot.order[at]] = stride;
    stride *= staged->shape[staged->slot.order[at]];
  }
}

ol_status ol_batch_upload(const ol_batch *self) {
  ol_batch staged = *self;
  staged.place = ol_staging_place(self->place);
  staged.values = staged.companion = NULL;
  if (self->widens_on_device) keep_as_given(&staged);
  ol_status status = ol_batch_allocate(&staged);
  if (status == OL_OK)
    status = (self->packs || !self->samples.count ? send_whole : send_rows)(self, &staged);
  if (status == OL_OK && self->companion) status = transfer(self->companion, staged.companion);
  ol_tensor_release(staged.values);
  ol_tensor_release(staged.companion);
  return status;
}
