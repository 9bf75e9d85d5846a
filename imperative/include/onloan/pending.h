// Pending work on tensors. All calls work from any thread.
#ifndef ONLOAN_PENDING_H
#define ONLOAN_PENDING_H

#include <onloan/tensor.h>
#include <onloan/work.h>

OL_EXTERN_C_BEGIN

typedef struct ol_tensor_claim {
  const ol_tensor *tensor;
  ol_access_mode mode;
} ol_tensor_claim;

// ol_work_create on the tensors' allocations. Refuses to write a read-only tensor, and makes
// ol_work_data give each tensor's element at index 0. The work keeps the memory, not the tensors.
OL_CHECKED ol_status ol_tensor_work_create(const ol_tensor_claim *claims, size_t count,
                                           ol_work **work);

// Waits for the pending work that conflicts with `mode`. Fails if work left the memory unwritten.
OL_CHECKED ol_status ol_tensor_wait(const ol_tensor *tensor, ol_access_mode mode);

// ol_tensor_copy as pending work. Errors in the arguments come now, and a later failure at the
// destination's next use. Whoever doesn't pass the gate can't be made to wait, so a copy is over on
// return if its memory is borrowed or acquired, unless it only reads an owner that Python froze.
OL_CHECKED ol_status ol_tensor_copy_queued(const ol_tensor *destination, const ol_tensor *source);

OL_EXTERN_C_END
#endif
