#include "imperative/copy/queued.h"

#include "imperative/copy/copy.h"
#include "imperative/tensor/overlap.h"
#include "memory/core/hooks.h"

#include <onloan/view.h>

// Below this, the copy itself is quicker than waking the queue's thread.
enum { LEAST_QUEUED_BYTES = 64 << 10 };

// The tensors are detached, so that the queue's thread never frees a graph.
typedef struct queued_copy {
  ol_tensor *destination, *source;
} queued_copy;

static ol_status run(void *context) {
  const queued_copy *copy = context;
  return ol_copy_claimed(copy->destination, copy->source, NULL);
}

static void destroy_copy(void *context) {
  queued_copy *copy = context;
  ol_tensor_release(copy->destination);
  ol_tensor_release(copy->source);
  ol_object_free(copy, sizeof *copy);
}

static bool can_run_later(const ol_tensor *destination, const ol_tensor *source) {
  const ol_allocation *read = source->allocation;
  if (ol_gate_is_exposed(destination->allocation)) return false;
  return ol_allocation_has(read, OL_ALLOCATION_FROZEN) ? !ol_gate_has_outside_writers(read)
                                                       : !ol_gate_is_exposed(read);
}

static bool is_quick_now(const ol_tensor *tensor) {
  return ol_place_is_host(tensor->allocation->place) && !ol_work_may_touch(tensor->allocation);
}

static bool should_queue(const ol_tensor *destination, const ol_tensor *source) {
  if (ol_nbytes(destination) < LEAST_QUEUED_BYTES && is_quick_now(destination) &&
      is_quick_now(source))
    return false;
  // An overlap needs a buffer, and failing to get one later would cost the destination its values.
  const ol_strided written = ol_elements(destination), read = ol_elements(source);
  return !ol_may_overlap(&written, &read) && can_run_later(destination, source);
}

static ol_status enqueue(const ol_tensor *destination, const ol_tensor *source,
                         const char *reason) {
  ol_claim claims[] = {{source->allocation, OL_READ}, {destination->allocation, OL_OVERWRITE}};
  OL_TRY(ol_tensor_permit(destination, &claims[1].mode));
  queued_copy *copy = ol_object_allocate(sizeof *copy);
  if (!copy) return OL_ERROR_MEMORY;
  *copy = (queued_copy){0};
  const ol_job job = {run, destroy_copy, copy, (size_t)ol_nbytes(destination)};
  ol_status status = ol_tensor_detach(destination, &copy->destination);
  if (status == OL_OK) status = ol_tensor_detach(source, &copy->source);
  if (status == OL_OK) status = ol_work_enqueue(claims, OL_COUNT_OF(claims), job);
  if (status != OL_OK) {
    destroy_copy(copy);
    return status;
  }
  // Reported from here, since the queue's thread doesn't know which line of Python asked.
  if (reason)
    ol_observe(OL_EVENT_COPY, destination->allocation->place, NULL, (size_t)ol_nbytes(destination),
               reason);
  // Another thread may have made an export since the first look.
  if (can_run_later(destination, source)) return OL_OK;
  return ol_allocation_wait(destination->allocation, OL_READ);
}

// Returns false if the caller should copy now. That includes a queue that can get no thread.
static bool try_to_queue(const ol_tensor *destination, const ol_tensor *source, const char *reason,
                         ol_status *status) {
  if (!should_queue(destination, source)) return false;
  *status = enqueue(destination, source, reason);
  return *status != OL_ERROR_RUNTIME;
}

ol_status ol_tensor_copy_queued(const ol_tensor *destination, const ol_tensor *source) {
  OL_TRY(ol_copy_check(destination, source));
  ol_status status = OL_OK;
  return try_to_queue(destination, source, NULL, &status) ? status
                                                          : ol_tensor_copy(destination, source);
}

static ol_status fill(const ol_tensor *fresh, const ol_tensor *source, const char *reason) {
  OL_TRY(ol_copy_check(fresh, source));
  ol_status status = OL_OK;
  if (try_to_queue(fresh, source, reason, &status)) return status;
  OL_TRY(ol_tensor_pass(source, OL_READ));
  return ol_copy_claimed(fresh, source, reason);
}

ol_status ol_tensor_convert_queued(const ol_tensor *source, ol_dtype dtype, ol_place place,
                                   const char *reason, ol_tensor **result) {
  ol_tensor *destination = NULL;
  OL_TRY(ol_tensor_create(place, dtype == OL_DTYPE_ANY ? source->dtype : dtype, source->ndim,
                          source->shape, &destination));
  const ol_status status = fill(destination, source, reason);
  if (status == OL_OK)
    *result = destination;
  else
    ol_tensor_release(destination);
  return status;
}
