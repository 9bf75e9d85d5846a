// Fences: events behind the work that a stream, or a whole context, has been given so far. They are
// the fences of CUDA's ol_device. Any thread.
#pragma once

#include "memory/cuda/driver.h"

// In place of a stream. Marking it invalidates a graph capture on any of the context's streams.
#define OL_WHOLE_CONTEXT ((ol_cu_stream)NULL)

// The caller destroys it. Fails if the stream is capturing.
OL_CHECKED ol_status ol_cuda_fence_stream(int device, ol_cu_stream stream, void **fence);

// Covers the device's context, or for CUDAPinnedPlace that of every device in use.
OL_CHECKED ol_status ol_cuda_create_fence(void *unused, ol_place place, void **fence);
OL_CHECKED ol_status ol_cuda_poll_fence(void *unused, void *fence, bool *is_passed);
void ol_cuda_destroy_fence(void *unused, void *fence);

// Makes `waiter` wait for what `stream` has now. Neither may be capturing.
OL_CHECKED ol_status ol_cuda_order(int device, ol_cu_stream stream, ol_cu_stream waiter);

// Whether work given to the stream would join or invalidate a graph capture. Inside a CUDA scope.
bool ol_stream_is_capturing(ol_cu_stream stream);
