#include "imperative/cuda/exchange.h"

#include "imperative/tensor/tensor.h"
#include "memory/cuda/driver.h"
#include "memory/cuda/fence.h"

#include <inttypes.h>

// No stream context's stream will do: the waits that producers put on it would hold up unrelated
// transfers.
static _Atomic(ol_cu_stream) streams[OL_MAX_CUDA_DEVICES];

static ol_status open_device(ol_place place) {
  OL_TRY(ol_place_check(place));
  if (ol_place_is_host(place))
    return ol_fail(OL_ERROR_VALUE, "%s has no streams", ol_place_name(place));
  return ol_cuda_open(place.device);
}

static OL_COLD ol_status create_stream(int device) {
  ol_cuda_scope scope;
  OL_TRY(ol_cuda_enter(device, &scope));
  ol_cu_stream stream = NULL, none = NULL;
  const ol_cu_result result = ol_cu.cuStreamCreate(&stream, OL_CU_STREAM_NON_BLOCKING);
  if (result == OL_CUDA_SUCCESS && !atomic_compare_exchange_strong(&streams[device], &none, stream))
    ol_cu.cuStreamDestroy(stream);
  ol_cuda_leave(&scope);
  return ol_cuda_check(result, "make a stream");
}

ol_status ol_device_stream(ol_place place, void **stream) {
  OL_TRY(open_device(place));
  if (!streams[place.device]) OL_TRY(create_stream(place.device));
  *stream = streams[place.device];
  return OL_OK;
}

ol_status ol_device_acquire(const ol_tensor *tensor, ol_access_mode mode, intptr_t stream,
                            ol_access *access) {
  if (stream == 0 || stream < OL_NO_STREAM)
    return ol_fail(OL_ERROR_VALUE,
                   "stream %" PRIdPTR " is not allowed on CUDA: pass 1 or None for the legacy "
                   "default stream, 2 for the per-thread one, -1 for none, or a stream's handle",
                   stream);
  ol_allocation *allocation = tensor->allocation;
  OL_TRY(open_device(allocation->place));
  OL_TRY(ol_tensor_permit(tensor, &mode));
  // onloan's own transfers are over once the gate is passed, so only others' work can be pending.
  const bool is_streamed = ol_allocation_has(allocation, OL_ALLOCATION_STREAMED);
  OL_TRY(ol_gate_acquire_for_streams(allocation, mode, access));
  access->data = tensor->data;
  if (!is_streamed || stream == OL_NO_STREAM) return OL_OK;
  const ol_status status = ol_fence_stream(allocation->place, (ol_cu_stream)stream);
  if (status != OL_OK) ol_access_release(access);
  return status;
}
