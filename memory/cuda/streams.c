#include "memory/cuda/streams.h"

#include "memory/core/allocation.h"
#include "memory/core/hooks.h"
#include "memory/cuda/fence.h"

ol_stream_finder *_Atomic ol_framework_stream;
_Atomic bool ol_framework_has_rivals;

ol_cu_stream ol_current_stream(int device) {
  ol_stream_finder *find = ol_framework_stream;
  ol_cu_stream stream = find ? find(device) : NULL;
  return stream ? stream : OL_LEGACY_HANDLE;
}

static bool is_on_the_legacy_stream(int device) {
  return ol_framework_stream && ol_current_stream(device) == OL_LEGACY_HANDLE;
}

// A struct that onloan exported comes back as the same allocation, whose past still counts.
void ol_follow_import(ol_allocation *allocation) {
  if (ol_allocation_references(allocation) == 1 &&
      is_on_the_legacy_stream(allocation->place.device))
    allocation->flags &= ~(uint32_t)OL_ALLOCATION_ON_ANY_STREAM;
}

static ol_status wait_for_stream(ol_place place, ol_cu_stream stream) {
  void *fence = NULL, *token = ol_hooks.enter_wait();
  ol_status status = ol_cuda_fence_stream(place.device, stream, &fence);
  if (status == OL_OK) status = ol_fence_await(place, fence, true, &token);
  ol_hooks.leave_wait(token);
  return status;
}

static ol_status wait_for_followed(const ol_allocation *allocation) {
  ol_cu_stream current = ol_current_stream(allocation->place.device);
  if (current != OL_LEGACY_HANDLE) OL_TRY(wait_for_stream(allocation->place, current));
  return wait_for_stream(allocation->place, OL_LEGACY_HANDLE);
}

static bool is_capturing(int device, ol_cu_stream stream) {
  ol_cuda_scope scope;
  if (stream == OL_LEGACY_HANDLE || ol_cuda_enter(device, &scope) != OL_OK) return false;
  const bool answer = ol_stream_is_capturing(stream);
  ol_cuda_leave(&scope);
  return answer;
}

// A capturing stream can't wait for an event from outside its capture, so the caller does.
static ol_status order_after(ol_place place, ol_cu_stream stream, ol_cu_stream waiter) {
  if (stream == waiter) return OL_OK;
  return stream != OL_WHOLE_CONTEXT && is_capturing(place.device, waiter)
             ? wait_for_stream(place, stream)
             : ol_cuda_order(place.device, stream, waiter);
}

// onloan's own transfers are over once the gate is passed, so only others' work can be pending.
static ol_status hand_over(ol_allocation *allocation, intptr_t number) {
  const ol_place place = allocation->place;
  OL_TRY(ol_cuda_open(place.device));
  ol_cu_stream current = ol_current_stream(place.device);
  ol_cu_stream waiter = number == OL_CURRENT_STREAM ? current : (ol_cu_stream)number;
  if (ol_allocation_has(allocation, OL_ALLOCATION_ON_ANY_STREAM))
    return order_after(place, OL_WHOLE_CONTEXT, waiter);
  if (ol_allocation_has(allocation, OL_ALLOCATION_STREAMED)) {
    OL_TRY(order_after(place, OL_LEGACY_HANDLE, waiter));
    if (current != OL_LEGACY_HANDLE) OL_TRY(order_after(place, current, waiter));
  }
  const bool is_followed = waiter == OL_LEGACY_HANDLE && !ol_framework_has_rivals &&
                           is_on_the_legacy_stream(place.device);
  allocation->flags |= is_followed ? OL_ALLOCATION_STREAMED : OL_ALLOCATION_UNFOLLOWED;
  return OL_OK;
}

const ol_stream_hooks ol_cuda_streams = {wait_for_followed, hand_over};
