#include <onloan/pending.h>

#include "imperative/tensor/tensor.h"

static ol_status claim_allocations(const ol_tensor_claim *claims, size_t count, ol_claim *out) {
  for (size_t i = 0; i < count; i++) {
    const ol_tensor *tensor = claims[i].tensor;
    if (!tensor) return ol_fail(OL_ERROR_VALUE, "claim %zu has no tensor", i);
    // An empty view may point anywhere.
    out[i] = (ol_claim){tensor->allocation, claims[i].mode,
                        tensor->size ? ol_tensor_layout(tensor).offset : 0};
    OL_TRY(ol_tensor_permit(tensor, &out[i].mode));
  }
  return OL_OK;
}

ol_status ol_tensor_work_create(const ol_tensor_claim *claims, size_t count, ol_work **work) {
  OL_TRY(ol_claims_check(claims, count));
  if (count == 0) return ol_work_create(NULL, 0, work);
  ol_claim *translated = ol_object_allocate(count * sizeof *translated);
  if (!translated) return OL_ERROR_MEMORY;
  ol_status status = claim_allocations(claims, count, translated);
  if (status == OL_OK) status = ol_work_create(translated, count, work);
  ol_object_free(translated, count * sizeof *translated);
  return status;
}

ol_status ol_tensor_wait(const ol_tensor *tensor, ol_access_mode mode) {
  OL_TRY(ol_tensor_check("a wait", tensor));
  // Nothing is overwritten by waiting, so the mark of failed work must stay.
  return ol_allocation_wait(tensor->allocation, mode == OL_OVERWRITE ? OL_WRITE : mode);
}
