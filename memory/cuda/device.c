// CUDAPlace and CUDAPinnedPlace as kinds of device.
#include "memory/core/device.h"

#include "memory/core/source.h"
#include "memory/cuda/fence.h"
#include "memory/cuda/stream_context.h"
#include "memory/cuda/streams.h"

static ol_status open_place(void *unused, ol_place place, ol_allocator **source) {
  (void)unused;
  return ol_cuda_source(place, source);
}

static ol_cu_result start_row(const ol_pitched *to, const ol_pitched *from, size_t size, size_t row,
                              ol_cu_stream stream) {
  const ol_cu_address target = ol_cuda_address(to->data) + row * to->pitch;
  const ol_cu_address source = ol_cuda_address(from->data) + row * from->pitch;
  if (to->place.kind != from->place.kind || to->place.device == from->place.device)
    return ol_cu.cuMemcpyAsync(target, source, size, stream);
  return ol_cu.cuMemcpyPeerAsync(target, ol_cuda_context(to->place.device), source,
                                 ol_cuda_context(from->place.device), size, stream);
}

static ol_status copy(void *unused, const ol_pitched *to, const ol_pitched *from, size_t size,
                      size_t count) {
  (void)unused;
  if (!ol_place_is_host(from->place)) OL_TRY(ol_cuda_open(from->place.device));
  ol_stream_context *context = NULL;
  OL_TRY(ol_stream_context_take((ol_place_is_host(to->place) ? from : to)->place.device, &context));
  ol_cu_result result = OL_CUDA_SUCCESS;
  for (size_t row = 0; row < count && result == OL_CUDA_SUCCESS; row++)
    result = start_row(to, from, size, row, context->stream);
  return ol_stream_context_finish(context, ol_cuda_check(result, "start a copy"));
}

const ol_device ol_cuda_device = {OL_CUDA_IDENTITY,
                                  .open = open_place,
                                  .copy = copy,
                                  .create_fence = ol_cuda_create_fence,
                                  .poll_fence = ol_cuda_poll_fence,
                                  .destroy_fence = ol_cuda_destroy_fence};

const ol_device ol_pinned_device = {
    OL_PINNED_IDENTITY, .open = open_place, .create_fence = ol_cuda_create_fence,
    .poll_fence = ol_cuda_poll_fence, .destroy_fence = ol_cuda_destroy_fence};

ol_status ol_cuda_locate(const void *address, ol_place *place) {
  int device = 0;
  OL_TRY(ol_cuda_find_active_device(&device));
  ol_cuda_scope scope;
  OL_TRY(ol_cuda_enter(device, &scope));
  const ol_cu_result result =
      address ? ol_cu.cuPointerGetAttribute(&device, OL_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                            ol_cuda_address(address))
              : OL_CUDA_SUCCESS;
  ol_cuda_leave(&scope);
  if (result != OL_CUDA_SUCCESS)
    return ol_fail(OL_ERROR_BUFFER, "no CUDA device has memory at address %p", address);
  *place = ol_place_of(OL_PLACE_CUDA, device);
  OL_TRY(ol_place_check(*place));
  return ol_cuda_open(device);
}
