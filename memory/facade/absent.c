// What stands in for the places that the build has left out.
#include "memory/core/device.h"
#include "memory/core/source.h"

#ifdef OL_WITHOUT_CUDA
static ol_status refuse_cuda(void *context, ol_place place, ol_allocator **source) {
  (void)context, (void)source;
  return ol_fail(OL_ERROR_RUNTIME, "%s can't be used: onloan was built with ONLOAN_CUDA off",
                 ol_place_name(place));
}

static ol_status refuse_wait(void *context, ol_place place) {
  return refuse_cuda(context, place, NULL);
}

static ol_status refuse_stream(ol_allocation *allocation, intptr_t stream) {
  (void)stream;
  return refuse_wait(NULL, ol_allocation_place(allocation));
}

// Memory that a caller has wrapped gets as far as the gate, which waits.
const ol_device ol_cuda_device = {.open = refuse_cuda, .wait = refuse_wait},
                ol_pinned_device = {.open = refuse_cuda, .wait = refuse_wait};
const ol_stream_hooks ol_cuda_streams = {.hand_over = refuse_stream};
#endif

#ifdef OL_WITHOUT_SHARED
ol_status ol_shared_source(ol_allocator **source) {
  (void)source;
  return ol_fail(OL_ERROR_RUNTIME,
                 "SharedPlace() can't be used: onloan was built with ONLOAN_SHARED_PLACE off");
}
#endif
