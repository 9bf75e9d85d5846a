#include "memory/cuda/fence.h"

#include "memory/core/hooks.h"
#include "memory/cuda/driver.h"

#include <time.h>

// An idle device passes a fence in microseconds, so a wait begins without naps.
enum { EAGER_POLLS = 200, NAPS_PER_ROUND = 200, NAP_NANOSECONDS = 50000 };

static ol_status record(int device, ol_cu_event *event) {
  ol_cuda_scope scope;
  OL_TRY(ol_cuda_enter(device, &scope));
  ol_cu_event created = NULL;
  ol_cu_result result = ol_cu.cuEventCreate(&created, OL_CU_EVENT_DISABLE_TIMING);
  if (result == OL_CUDA_SUCCESS) {
    *event = created;
    result = ol_cu.cuCtxRecordEvent(scope.context, created);
  }
  ol_cuda_leave(&scope);
  return ol_cuda_check(result, "mark the device's pending work");
}

ol_status ol_fence_create(ol_place place, ol_fence *fence) {
  *fence = (ol_fence){0};
  int count = 0;
  ol_status status = ol_cuda_count_devices(&count);
  if (place.kind == OL_PLACE_CUDA) {
    status = record(place.device, &fence->events[place.device]);
  } else {
    for (int device = 0; device < count && status == OL_OK; device++)
      if (ol_cuda_is_active(device)) status = record(device, &fence->events[device]);
  }
  if (status != OL_OK) ol_fence_destroy(fence);
  return status;
}

static void destroy_event(ol_cu_event *event) {
  ol_cu.cuEventDestroy(*event);
  *event = NULL;
}

ol_status ol_fence_poll(ol_fence *fence, bool *is_passed) {
  *is_passed = false;
  for (int device = 0; device < OL_MAX_CUDA_DEVICES; device++) {
    if (!fence->events[device]) continue;
    ol_cuda_scope scope;
    OL_TRY(ol_cuda_enter(device, &scope));
    const ol_cu_result result = ol_cu.cuEventQuery(fence->events[device]);
    if (result == OL_CUDA_SUCCESS) destroy_event(&fence->events[device]);
    ol_cuda_leave(&scope);
    if (result == OL_CUDA_ERROR_NOT_READY) return OL_OK;
    OL_TRY(ol_cuda_check(result, "finish the device's pending work"));
  }
  *is_passed = true;
  return OL_OK;
}

void ol_fence_destroy(ol_fence *fence) {
  for (int device = 0; device < OL_MAX_CUDA_DEVICES; device++) {
    ol_cuda_scope scope;
    if (!fence->events[device] || ol_cuda_enter(device, &scope) != OL_OK) continue;
    destroy_event(&fence->events[device]);
    ol_cuda_leave(&scope);
  }
}

// Polls, since the driver's own waits can't be interrupted and would keep a core busy.
static ol_status poll_for_a_round(ol_fence *fence, int first_poll, bool *is_passed) {
  for (int poll = first_poll; poll < EAGER_POLLS + NAPS_PER_ROUND && !*is_passed; poll++) {
    if (poll >= EAGER_POLLS) nanosleep(&(struct timespec){.tv_nsec = NAP_NANOSECONDS}, NULL);
    OL_TRY(ol_fence_poll(fence, is_passed));
  }
  return OL_OK;
}

ol_status ol_fence_wait(ol_place place, bool interruptible) {
  ol_fence fence;
  bool is_passed = false;
  void *token = ol_hooks.enter_wait();
  ol_status status = ol_fence_create(place, &fence);
  if (status == OL_OK) status = poll_for_a_round(&fence, 0, &is_passed);
  while (status == OL_OK && !is_passed) {
    if (token && interruptible) {
      ol_hooks.leave_wait(token);
      if (ol_hooks.is_interrupted()) status = ol_fail(OL_ERROR_HOST, "the wait was interrupted");
      token = ol_hooks.enter_wait();
    }
    if (status == OL_OK) status = poll_for_a_round(&fence, EAGER_POLLS, &is_passed);
  }
  ol_fence_destroy(&fence);
  ol_hooks.leave_wait(token);
  return status;
}

ol_status ol_fence_stream(ol_place place, ol_cu_stream stream) {
  ol_cuda_scope scope;
  OL_TRY(ol_cuda_enter(place.device, &scope));
  ol_fence fence;
  ol_status status = ol_fence_create(place, &fence);
  if (status == OL_OK)
    status = ol_cuda_check(ol_cu.cuStreamWaitEvent(stream, fence.events[place.device], 0),
                           "make the consumer's stream wait");
  ol_fence_destroy(&fence);
  ol_cuda_leave(&scope);
  return status;
}
