// Fences: events behind the work that a set of streams has been given so far. A set has the bits of
// memory/cuda/streams.h. With OL_UNKNOWN_STREAM it is the whole device, and marking that
// invalidates any graph capture; nothing else here does. Any thread.
#pragma once

#include "memory/cuda/streams.h"

typedef struct ol_fence {
  int device, count;
  bool is_partial; // it lacks a stream that is capturing, and so covers nothing
  ol_cu_event events[OL_MAX_TRACKED_STREAMS];
} ol_fence;

// The caller ends it with ol_fence_destroy, or polls it until it has been passed.
OL_CHECKED ol_status ol_fence_create(int device, uint64_t streams, ol_fence *fence);

OL_CHECKED ol_status ol_fence_poll(ol_fence *fence, bool *is_passed);

void ol_fence_destroy(ol_fence *fence);

// Waits for a new fence without the GIL. Ctrl-C ends an interruptible wait with OL_ERROR_HOST.
OL_CHECKED ol_status ol_fence_wait(int device, uint64_t streams, bool interruptible);

// Makes `waiter` wait for a new fence in the caller's stead. If a capture is in the way, the caller
// waits after all.
OL_CHECKED ol_status ol_fence_stream(int device, uint64_t streams, ol_cu_stream waiter);

// Makes the legacy stream wait for `stream`, which is alive. Returns false if it can't.
bool ol_fence_legacy_stream(int device, ol_cu_stream stream);

// Waits for all the work that the device has been given, and leaves captures intact unless the
// device is full. It is slower than a fence, and can't be interrupted.
OL_CHECKED ol_status ol_drain_device(int device);
