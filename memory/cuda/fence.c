#include "memory/cuda/fence.h"

#include "memory/core/object_cache.h"
#include "memory/cuda/streams.h"

// A list, with a link for each device. NULL has been passed.
typedef struct fence {
  int device;
  ol_cu_event event;
  struct fence *next;
} fence;

// The query fails for the legacy stream while a blocking one is capturing. Any other error is left
// for the next call to report.
bool ol_stream_is_capturing(ol_cu_stream stream) {
  unsigned status = 0;
  const ol_cu_result result = ol_cu.cuStreamIsCapturing(stream, &status);
  return result == OL_CUDA_SUCCESS ? status != OL_CU_STREAM_CAPTURE_STATUS_NONE
                                   : result == OL_CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
}

static OL_COLD ol_status refuse_capture(void) {
  return ol_fail(OL_ERROR_RUNTIME,
                 "onloan must wait for other libraries' work on the GPU, and can't while a CUDA "
                 "graph is being captured; exchange and load data before the capture");
}

// The driver lists no streams, so only those that onloan can see are looked at.
static bool sees_a_capture(int device, ol_cu_stream stream) {
  if (stream != OL_WHOLE_CONTEXT) return ol_stream_is_capturing(stream);
  return ol_stream_is_capturing(OL_LEGACY_HANDLE) ||
         ol_stream_is_capturing(ol_current_stream(device));
}

// Inside the device's scope. The caller destroys the event.
static ol_status mark(int device, ol_cu_stream stream, ol_cu_event *event) {
  if (sees_a_capture(device, stream)) return refuse_capture();
  OL_TRY(ol_cuda_check(ol_cu.cuEventCreate(event, OL_CU_EVENT_DISABLE_TIMING), "make an event"));
  const ol_cu_result result = stream == OL_WHOLE_CONTEXT
                                  ? ol_cu.cuCtxRecordEvent(ol_cuda_context(device), *event)
                                  : ol_cu.cuEventRecord(*event, stream);
  if (result != OL_CUDA_SUCCESS) ol_cu.cuEventDestroy(*event);
  if (result == OL_CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED) return refuse_capture();
  return ol_cuda_check(result, "mark the device's pending work");
}

static ol_status extend(int device, ol_cu_stream stream, void **list) {
  fence *added = ol_object_allocate(sizeof *added);
  if (!added) return OL_ERROR_MEMORY;
  *added = (fence){device, NULL, *list};
  ol_cuda_scope scope;
  ol_status status = ol_cuda_enter(device, &scope);
  if (status == OL_OK) {
    status = mark(device, stream, &added->event);
    ol_cuda_leave(&scope);
  }
  if (status == OL_OK)
    *list = added;
  else
    ol_object_free(added, sizeof *added);
  return status;
}

ol_status ol_cuda_fence_stream(int device, ol_cu_stream stream, void **created) {
  *created = NULL;
  return extend(device, stream, created);
}

ol_status ol_cuda_create_fence(void *unused, ol_place place, void **created) {
  if (place.kind == OL_PLACE_CUDA)
    return ol_cuda_fence_stream(place.device, OL_WHOLE_CONTEXT, created);
  int count = 0;
  *created = NULL;
  ol_status status = ol_cuda_count_devices(&count);
  for (int device = 0; device < count && status == OL_OK; device++)
    if (ol_cuda_is_active(device)) status = extend(device, OL_WHOLE_CONTEXT, created);
  if (status != OL_OK) ol_cuda_destroy_fence(unused, *created);
  return status;
}

ol_status ol_cuda_poll_fence(void *unused, void *list, bool *is_passed) {
  (void)unused;
  ol_cu_result result = OL_CUDA_SUCCESS;
  for (const fence *at = list; at && result == OL_CUDA_SUCCESS; at = at->next) {
    ol_cuda_scope scope;
    OL_TRY(ol_cuda_enter(at->device, &scope));
    result = ol_cu.cuEventQuery(at->event);
    ol_cuda_leave(&scope);
  }
  *is_passed = result == OL_CUDA_SUCCESS;
  if (result == OL_CUDA_ERROR_NOT_READY) return OL_OK;
  return ol_cuda_check(result, "finish the device's pending work");
}

void ol_cuda_destroy_fence(void *unused, void *list) {
  (void)unused;
  for (fence *at = list, *next = NULL; at; at = next) {
    next = at->next;
    ol_cuda_scope scope;
    if (!ol_cuda_is_over() && ol_cuda_enter(at->device, &scope) == OL_OK) {
      ol_cu.cuEventDestroy(at->event);
      ol_cuda_leave(&scope);
    }
    ol_object_free(at, sizeof *at);
  }
}

static ol_status hold_up(int device, ol_cu_stream stream, ol_cu_stream waiter) {
  ol_cu_event event = NULL;
  if (ol_stream_is_capturing(waiter)) return refuse_capture();
  OL_TRY(mark(device, stream, &event));
  const ol_cu_result result = ol_cu.cuStreamWaitEvent(waiter, event, 0);
  ol_cu.cuEventDestroy(event);
  return ol_cuda_check(result, "make a stream wait for another");
}

ol_status ol_cuda_order(int device, ol_cu_stream stream, ol_cu_stream waiter) {
  if (stream == waiter) return OL_OK;
  ol_cuda_scope scope;
  OL_TRY(ol_cuda_enter(device, &scope));
  const ol_status status = hold_up(device, stream, waiter);
  ol_cuda_leave(&scope);
  return status;
}
