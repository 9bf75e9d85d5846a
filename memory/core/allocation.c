#include "memory/core/allocation.h"

#include "memory/async/work.h"
#include "memory/cuda/quarantine.h"

#include <onloan/facade.h>

ol_status ol_allocation_create(ol_place place, const ol_request *request,
                               ol_allocation **allocation) {
  if (OL_UNLIKELY(!request))
    return ol_fail(OL_ERROR_VALUE, "an allocation needs a request, not NULL");
  ol_allocator *allocator = NULL;
  OL_TRY(ol_place_allocator(place, &allocator));
  ol_allocation *created = ol_allocation_adopt(allocator, place, (ol_block){0}, 0);
  if (OL_UNLIKELY(!created)) return OL_ERROR_MEMORY;
  // In place, since a wide copy of a block that was just written field by field stalls.
  const ol_status status = ol_allocate(allocator, request, &created->block);
  if (OL_LIKELY(status == OL_OK))
    *allocation = created;
  else
    ol_object_free(created, sizeof *created);
  return status;
}

void ol_allocation_destroy(ol_allocation *allocation) {
  // Finishing work drops its reference first and its claim second, both under the work lock.
  if (OL_UNLIKELY(ol_load_acquire(&allocation->claims))) ol_work_await_unlock();
  ol_allocator *allocator = allocation->allocator;
  const ol_block block = allocation->block;
  if (OL_UNLIKELY(allocation->failure)) free(allocation->failure);
  const bool skips_quarantine =
      allocation->place.kind >= OL_PLACE_CUDA_PINNED &&
      !ol_allocation_has(allocation, OL_ALLOCATION_STREAMED | OL_ALLOCATION_BORROWED);
  ol_object_free(allocation, sizeof *allocation);
  if (OL_UNLIKELY(skips_quarantine))
    ol_free_idle(allocator, &block);
  else if (OL_LIKELY(allocator))
    ol_free(allocator, &block);
}

ol_allocation *ol_allocation_retain(ol_allocation *allocation) {
  ol_allocation_incref(allocation);
  return allocation;
}

void ol_allocation_release(ol_allocation *allocation) {
  if (allocation) ol_allocation_decref(allocation, OL_ONE_REFERENCE);
}

ol_place ol_allocation_place(const ol_allocation *allocation) { return allocation->place; }

size_t ol_allocation_size(const ol_allocation *allocation) { return allocation->block.size; }

ol_allocator *ol_allocation_allocator(const ol_allocation *allocation) {
  return allocation->allocator;
}

bool ol_allocation_is_borrowed(const ol_allocation *allocation) {
  return ol_allocation_has(allocation, OL_ALLOCATION_BORROWED);
}
