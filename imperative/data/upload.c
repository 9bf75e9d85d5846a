// Batches on a device, which are gathered in pinned memory.
#include "imperative/data/batch.h"

#include "imperative/cuda/transfer.h"

ol_status ol_batch_plan_upload(ol_batch *self, const ol_field *field) {
  (void)self, (void)field;
  return OL_OK;
}

static ol_status send(const ol_tensor *destination, const ol_tensor *staged) {
  const ol_strided to = ol_elements(destination), from = ol_elements(staged);
  return ol_transfer_elements(ol_tensor_place(destination), &to, ol_tensor_place(staged), &from);
}

ol_status ol_batch_upload(const ol_batch *self) {
  ol_batch staged = *self;
  staged.place = ol_place_of(OL_PLACE_CUDA_PINNED, 0);
  staged.values = staged.mask = NULL;
  ol_status status = ol_batch_allocate(&staged, self->mask, false);
  if (status == OL_OK) status = ol_batch_fill_on_host(&staged);
  if (status == OL_OK) status = send(self->values, staged.values);
  if (status == OL_OK && self->mask) status = send(self->mask, staged.mask);
  ol_tensor_release(staged.values);
  ol_tensor_release(staged.mask);
  return status;
}
