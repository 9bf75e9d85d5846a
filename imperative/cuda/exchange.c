#include "imperative/cuda/exchange.h"

#include "imperative/tensor/tensor.h"
#include "memory/cuda/fence.h"

#include <inttypes.h>

ol_status ol_stream_check(intptr_t stream) {
  if (stream > 0 || stream == OL_NO_STREAM) return OL_OK;
  return ol_fail(OL_ERROR_VALUE,
                 "stream %" PRIdPTR
                 " is not allowed on CUDA: pass None or 1 for the legacy default "
                 "stream, 2 for the per-thread one, -1 for no ordering, or a stream's handle",
                 stream);
}

// onloan's own transfers are over once the gate is passed, so only others' work can be pending.
static ol_status order_stream(ol_allocation *allocation, intptr_t number) {
  const int device = allocation->place.device;
  if (number == OL_NO_STREAM) {
    ol_allocation_add_streams(allocation, OL_UNKNOWN_STREAM);
    return OL_OK;
  }
  const bool is_current = number == OL_CURRENT_STREAM;
  ol_cu_stream stream = is_current ? ol_current_stream(device) : (ol_cu_stream)number;
  const uint64_t pending = allocation->streams & (is_current ? OL_TRACKED_STREAMS : UINT64_MAX);
  // A call with several arguments runs on the stream of the first, which may be anyone's.
  const uint64_t doubt = is_current && !ol_frameworks[device] ? OL_UNKNOWN_STREAM : 0;
  ol_allocation_add_streams(allocation, ol_stream_bit(device, stream) | doubt);
  return ol_fence_stream(device, pending, stream);
}

ol_status ol_device_acquire(const ol_tensor *tensor, ol_access_mode mode, intptr_t stream,
                            ol_access *access) {
  if (stream != OL_CURRENT_STREAM) OL_TRY(ol_stream_check(stream));
  OL_TRY(ol_cuda_open(tensor->allocation->place.device));
  OL_TRY(ol_tensor_permit(tensor, &mode));
  OL_TRY(ol_gate_acquire_for_streams(tensor->allocation, mode, access));
  access->data = tensor->data;
  const ol_status status = order_stream(tensor->allocation, stream);
  if (status != OL_OK) ol_access_release(access);
  return status;
}

ol_status ol_device_escape(const ol_tensor *tensor, intptr_t *stream) {
  ol_allocation *allocation = tensor->allocation;
  OL_TRY(ol_cuda_open(allocation->place.device));
  OL_TRY(ol_gate_escape(allocation, tensor->readonly ? OL_READ_UNTRUSTED : OL_WRITE));
  const uint64_t pending = allocation->streams & OL_TRACKED_STREAMS;
  *stream = pending ? OL_LEGACY_STREAM : OL_NO_STREAM;
  return ol_fence_stream(allocation->place.device, pending, OL_LEGACY_HANDLE);
}

void ol_device_note_import(const ol_tensor *tensor, intptr_t stream) {
  ol_allocation *allocation = tensor->allocation;
  const int device = allocation->place.device;
  uint64_t bit = ol_stream_bit(device, (ol_cu_stream)stream);
  if (bit == OL_UNKNOWN_STREAM && ol_fence_legacy_stream(device, (ol_cu_stream)stream))
    bit = OL_LEGACY_BIT;
  // A struct that onloan exported comes back as the same allocation, whose streams still count.
  if (ol_allocation_references(allocation) == 1) allocation->streams = 0;
  ol_allocation_add_streams(allocation, bit);
}

ol_status ol_device_locate(const void *address, ol_place *place) {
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
