// Waiting for devices. Any thread; hold no lock.
#pragma once

#include "memory/core/place.h"

#include <onloan/allocation.h>

// DLPack's numbers for streams, and one of onloan's own: the calling thread's current stream.
enum { OL_NO_STREAM = -1, OL_LEGACY_STREAM = 1, OL_CURRENT_STREAM = INT32_MIN };

// For a device whose streams onloan can follow, so that not every use waits for all its work.
typedef struct ol_stream_hooks {
  // Waits for the work that others have pending on an allocation without
  // OL_ALLOCATION_ON_ANY_STREAM.
  ol_status (*wait)(const ol_allocation *allocation);
  // Makes `stream` wait for others' pending work, and notes that it may now use the allocation.
  ol_status (*hand_over)(ol_allocation *allocation, intptr_t stream);
} ol_stream_hooks;

enum { OL_DLPACK_CUDA = 2, OL_DLPACK_CUDA_HOST = 3 };

// memory/cuda defines these, or memory/facade/absent.c in a build without it. Both begin them so.
#define OL_CUDA_IDENTITY                                                                           \
  .name = "CUDAPlace", .dlpack_type = OL_DLPACK_CUDA, .count = OL_MAX_CUDA_DEVICES
#define OL_PINNED_IDENTITY .name = "CUDAPinnedPlace", .dlpack_type = OL_DLPACK_CUDA_HOST, .count = 1
extern const ol_device ol_cuda_device, ol_pinned_device;
extern const ol_stream_hooks ol_cuda_streams;

static inline const ol_stream_hooks *ol_streams_of(ol_place place) {
  return place.kind == OL_PLACE_CUDA ? &ol_cuda_streams : NULL;
}

// Fails, saying why, if the device of a valid place can't be used here.
static inline OL_CHECKED ol_status ol_device_open(ol_place place, ol_allocator **source) {
  const ol_device *device = ol_device_of(place);
  return device->open(device->context, place, source);
}

// The same, for a caller that allocates nothing.
static inline OL_CHECKED ol_status ol_device_check_usable(ol_place place) {
  ol_allocator *source = NULL;
  return ol_device_open(place, &source);
}

// These wait without the GIL. Ctrl-C ends an interruptible wait for a fence with OL_ERROR_HOST.

// Waits for a fence of the place's device, and destroys it. `token` is from ol_hooks.enter_wait.
OL_CHECKED ol_status ol_fence_await(ol_place place, void *fence, bool interruptible, void **token);

// Waits for all the work that the device has been given.
OL_CHECKED ol_status ol_device_wait(ol_place place, bool interruptible);

// Waits for the work that others may have pending on the allocation. Only a thread that makes the
// use itself can say which stream is current; one that works on another's behalf `is_deputy`.
OL_CHECKED ol_status ol_device_wait_for(const ol_allocation *allocation, bool is_deputy);

// ol_free for a block that no device can be using, which may be reused at once. The word passes to
// the delayed free in `ol_idle_block`, unseen by whatever decorators the user has stacked above it.
void ol_free_idle(ol_allocator *allocator, const ol_block *block);
extern OL_THREAD_LOCAL const void *ol_idle_block;
