// What stands in for the places that the build has left out.
#include "memory/core/device.h"
#include "memory/core/source.h"
#include "memory/cuda/streams.h"

#if OL_LINUX
#define WHY(option) "onloan was built with " option " off"
#else
#define WHY(option) "it needs Linux"
#endif

#ifdef OL_WITHOUT_CUDA
static ol_status refuse_cuda(void *context, ol_place place, ol_allocator **source) {
  (void)context, (void)source;
  return ol_fail(OL_ERROR_RUNTIME, "%s can't be used: " WHY("ONLOAN_CUDA"), ol_place_name(place));
}

static ol_status refuse_wait(void *context, ol_place place) {
  return refuse_cuda(context, place, NULL);
}

static ol_status refuse_stream(ol_allocation *allocation, intptr_t stream) {
  (void)stream;
  return refuse_wait(NULL, ol_allocation_place(allocation));
}

// Memory that a caller has wrapped gets as far as the gate, which waits.
const ol_device ol_cuda_device = {OL_CUDA_IDENTITY, .open = refuse_cuda, .wait = refuse_wait};
const ol_device ol_pinned_device = {OL_PINNED_IDENTITY, .open = refuse_cuda, .wait = refuse_wait};
const ol_stream_hooks ol_cuda_streams = {.hand_over = refuse_stream};

// The rest is for the bindings, which may be handed another library's device memory.
_Atomic uint32_t ol_cuda_open_devices;
ol_stream_finder *_Atomic ol_framework_stream;
_Atomic bool ol_framework_has_rivals;

ol_status ol_cuda_open_slowly(int device) {
  return refuse_wait(NULL, ol_place_of(OL_PLACE_CUDA, device));
}

ol_status ol_cuda_locate(const void *address, ol_place *place) {
  (void)address, (void)place;
  return ol_cuda_open_slowly(0);
}

ol_cu_stream ol_current_stream(int device) { return (void)device, OL_LEGACY_HANDLE; }

void ol_follow_import(ol_allocation *allocation) { (void)allocation; }

bool ol_pinned_source_holds(const void *address) { return (void)address, false; }
#endif

#ifdef OL_WITHOUT_SHARED
ol_status ol_shared_source(ol_allocator **source) {
  (void)source;
  return ol_fail(OL_ERROR_RUNTIME, "SharedPlace() can't be used: " WHY("ONLOAN_SHARED_PLACE"));
}

bool ol_shared_source_holds(const void *address) { return (void)address, false; }
#endif
