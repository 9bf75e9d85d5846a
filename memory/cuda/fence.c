#include "memory/cuda/fence.h"

#include "memory/core/hooks.h"
#include "memory/os/wait.h"

enum {
  INTERRUPT_NANOSECONDS = 10000000,
  DRAIN_BLOCK_SIZE = 2 << 20, // the driver maps a block of this size on its own
};

static ol_status add_event(ol_fence *fence, ol_cu_event *event) {
  OL_TRY(ol_cuda_check(ol_cu.cuEventCreate(event, OL_CU_EVENT_DISABLE_TIMING), "make an event"));
  fence->events[fence->count++] = *event;
  return OL_OK;
}

// A capture may begin between the first look and the record. That is harmless unless the event is
// used, which the second look prevents.
static ol_status mark_stream(ol_fence *fence, ol_cu_stream stream) {
  fence->is_partial = fence->is_partial || ol_stream_is_capturing(stream);
  if (fence->is_partial) return OL_OK;
  ol_cu_event event = NULL;
  OL_TRY(add_event(fence, &event));
  OL_TRY(ol_cuda_check(ol_cu.cuEventRecord(event, stream), "mark a stream's pending work"));
  fence->is_partial = ol_stream_is_capturing(stream);
  return OL_OK;
}

static ol_status mark_device(ol_fence *fence) {
  ol_cu_event event = NULL;
  OL_TRY(add_event(fence, &event));
  return ol_cuda_check(ol_cu.cuCtxRecordEvent(ol_cuda_context(fence->device), event),
                       "mark the device's pending work");
}

static bool is_among(int device, int index, uint64_t streams, ol_cu_stream except) {
  return (streams & ol_tracked_stream_bit(index)) && ol_tracked_stream(device, index) != except;
}

static ol_status mark(ol_fence *fence, uint64_t streams, ol_cu_stream except) {
  if (streams & OL_UNKNOWN_STREAM) return mark_device(fence);
  for (int index = 0, count = ol_count_tracked_streams(fence->device); index < count; index++)
    if (is_among(fence->device, index, streams, except))
      OL_TRY(mark_stream(fence, ol_tracked_stream(fence->device, index)));
  return OL_OK;
}

static void begin(ol_fence *fence, int device) {
  fence->device = device;
  fence->count = 0;
  fence->is_partial = false;
}

static void destroy_events(ol_fence *fence) {
  while (fence->count) ol_cu.cuEventDestroy(fence->events[--fence->count]);
}

ol_status ol_fence_create(int device, uint64_t streams, ol_fence *fence) {
  begin(fence, device);
  ol_cuda_scope scope;
  OL_TRY(ol_cuda_enter(device, &scope));
  const ol_status status = mark(fence, streams, NULL);
  if (status != OL_OK || fence->is_partial) destroy_events(fence);
  ol_cuda_leave(&scope);
  return status;
}

ol_status ol_fence_poll(ol_fence *fence, bool *is_passed) {
  ol_cuda_scope scope;
  OL_TRY(ol_cuda_enter(fence->device, &scope));
  ol_cu_result result = OL_CUDA_SUCCESS;
  while (fence->count && result == OL_CUDA_SUCCESS) {
    result = ol_cu.cuEventQuery(fence->events[fence->count - 1]);
    if (result == OL_CUDA_SUCCESS) ol_cu.cuEventDestroy(fence->events[--fence->count]);
  }
  ol_cuda_leave(&scope);
  *is_passed = !fence->count;
  if (result == OL_CUDA_ERROR_NOT_READY) return OL_OK;
  return ol_cuda_check(result, "finish the device's pending work");
}

void ol_fence_destroy(ol_fence *fence) {
  ol_cuda_scope scope;
  if (!fence->count || ol_cuda_enter(fence->device, &scope) != OL_OK) return;
  destroy_events(fence);
  ol_cuda_leave(&scope);
}

// Polls, since the driver's own waits can't be interrupted and would keep a core busy.
static ol_status await(ol_fence *fence, bool interruptible, void **token) {
  bool is_passed = false;
  for (int64_t start = 0, next_look = INTERRUPT_NANOSECONDS;;) {
    OL_TRY(ol_fence_poll(fence, &is_passed));
    if (is_passed) return OL_OK;
    const int64_t waited = ol_back_off(&start);
    if (waited < next_look || !interruptible || !*token) continue;
    next_look = waited + INTERRUPT_NANOSECONDS;
    ol_hooks.leave_wait(*token);
    const bool is_interrupted = ol_hooks.is_interrupted();
    *token = ol_hooks.enter_wait();
    if (is_interrupted) return ol_fail(OL_ERROR_HOST, "the wait was interrupted");
  }
}

ol_status ol_fence_wait(int device, uint64_t streams, bool interruptible) {
  ol_fence fence;
  void *token = ol_hooks.enter_wait();
  ol_status status = ol_fence_create(device, streams, &fence);
  if (status == OL_OK)
    status = fence.is_partial ? ol_drain_device(device) : await(&fence, interruptible, &token);
  ol_fence_destroy(&fence);
  ol_hooks.leave_wait(token);
  return status;
}

static ol_status hold_up(const ol_fence *fence, ol_cu_stream waiter) {
  for (int i = 0; i < fence->count; i++)
    OL_TRY(ol_cuda_check(ol_cu.cuStreamWaitEvent(waiter, fence->events[i], 0),
                         "make a stream wait for another"));
  return OL_OK;
}

static bool has_others(int device, uint64_t streams, ol_cu_stream except) {
  if (streams & OL_UNKNOWN_STREAM) return true;
  for (int index = 0, count = ol_count_tracked_streams(device); streams && index < count; index++)
    if (is_among(device, index, streams, except)) return true;
  return false;
}

ol_status ol_fence_stream(int device, uint64_t streams, ol_cu_stream waiter) {
  if (!has_others(device, streams, waiter)) return OL_OK;
  ol_cuda_scope scope;
  OL_TRY(ol_cuda_enter(device, &scope));
  ol_fence fence;
  begin(&fence, device);
  // A capturing stream can't wait for an event from outside its capture.
  fence.is_partial = ol_stream_is_capturing(waiter);
  ol_status status = fence.is_partial ? OL_OK : mark(&fence, streams, waiter);
  if (status == OL_OK)
    status = fence.is_partial ? ol_drain_device(device) : hold_up(&fence, waiter);
  destroy_events(&fence);
  ol_cuda_leave(&scope);
  return status;
}

bool ol_fence_legacy_stream(int device, ol_cu_stream stream) {
  ol_cuda_scope scope;
  if (ol_cuda_enter(device, &scope) != OL_OK) return false;
  ol_fence fence;
  begin(&fence, device);
  fence.is_partial = ol_stream_is_capturing(OL_LEGACY_HANDLE);
  const bool is_ordered = mark_stream(&fence, stream) == OL_OK && !fence.is_partial &&
                          hold_up(&fence, OL_LEGACY_HANDLE) == OL_OK;
  destroy_events(&fence);
  ol_cuda_leave(&scope);
  return is_ordered;
}

// cuMemFree waits for every stream, since the driver can't know which kernels use a block. Unlike
// cuCtxSynchronize and cuCtxRecordEvent, it is allowed while a stream is capturing.
ol_status ol_drain_device(int device) {
  ol_cuda_scope scope;
  OL_TRY(ol_cuda_enter(device, &scope));
  ol_cu_address block = 0;
  ol_cu_result result = ol_cu.cuMemAlloc(&block, DRAIN_BLOCK_SIZE);
  if (result == OL_CUDA_SUCCESS) result = ol_cu.cuMemFree(block);
  ol_cuda_leave(&scope);
  if (result == OL_CUDA_ERROR_OUT_OF_MEMORY) return ol_fence_wait(device, OL_UNKNOWN_STREAM, false);
  return ol_cuda_check(result, "finish the device's pending work");
}
