#include "memory/cuda/hooks.h"

#include "memory/core/allocation.h"
#include "memory/cuda/fence.h"
#include "memory/cuda/quarantine.h"

static ol_status wait(ol_allocation *allocation) { return ol_fence_wait(allocation->place, true); }

static void free_block(const ol_allocation *allocation) {
  if (ol_allocation_has(allocation, OL_ALLOCATION_STREAMED))
    ol_free(allocation->allocator, &allocation->block);
  else
    ol_free_idle(allocation->allocator, &allocation->block);
}

const ol_device_hooks ol_cuda_hooks = {wait, free_block}, ol_pinned_hooks = {.free = free_block};
