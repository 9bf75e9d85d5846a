#include "memory/core/allocation.h"

#include "memory/core/hooks.h"
#include "memory/os/wait.h"

void ol_allocation_destroy(ol_allocation *allocation) {
  // Finishing work releases its reference first, and its claim a moment later.
  for (int64_t start = 0; OL_UNLIKELY(ol_load_acquire(&allocation->claims));) ol_back_off(&start);
  if (OL_UNLIKELY(allocation->failure)) free(allocation->failure);
  if (OL_UNLIKELY(ol_allocation_has(allocation, OL_ALLOCATION_TRACED)))
    ol_hooks.untrace(&allocation->block);
  const bool is_idle =
      ol_place_has_device(allocation->place) &&
      !ol_allocation_has(allocation, OL_ALLOCATION_BORROWED | OL_ALLOCATION_STREAMED);
  ol_allocator *allocator = allocation->allocator;
  const ol_block block = allocation->block;
  ol_object_free(allocation, sizeof *allocation);
  if (OL_UNLIKELY(is_idle))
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
  return ol_allocation_has(allocation, OL_ALLOCATION_BORROWED) &&
         !ol_allocation_has(allocation, OL_ALLOCATION_PRODUCER_COPY);
}
