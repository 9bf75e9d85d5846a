#include "memory/cuda/hooks.h"

#include "memory/core/allocation.h"
#include "memory/cuda/delayed_free.h"
#include "memory/cuda/fence.h"

// A consumer may have gone on to another stream. If so, the caller is most likely inside its scope.
static ol_status wait_for_streams(ol_allocation *allocation) {
  const int device = allocation->place.device;
  uint64_t streams = allocation->streams;
  if (!ol_allocation_has(allocation, OL_ALLOCATION_BORROWED))
    streams |= ol_stream_bit(device, ol_current_stream(device));
  return ol_fence_wait(device, streams, true);
}

static void free_block(const ol_allocation *allocation) {
  ol_free_after(allocation->allocator, &allocation->block, allocation->streams);
}

const ol_device_hooks ol_cuda_hooks = {wait_for_streams, free_block},
                      ol_pinned_hooks = {.free = free_block};
