#include "memory/cuda/streams.h"

#include "memory/util/arithmetic.h"

enum { LAST_BIT = 62 };

const ol_framework *_Atomic ol_frameworks[OL_MAX_CUDA_DEVICES];

ol_cu_stream ol_current_stream(int device) {
  const ol_framework *framework = ol_frameworks[device];
  ol_cu_stream stream =
      framework && framework->current_stream ? framework->current_stream(device) : NULL;
  return stream ? stream : OL_LEGACY_HANDLE;
}

int ol_count_tracked_streams(int device) {
  const ol_framework *framework = ol_frameworks[device];
  return 1 + (framework ? framework->count : 0);
}

ol_cu_stream ol_tracked_stream(int device, int index) {
  return index ? ol_frameworks[device]->pool[index - 1] : OL_LEGACY_HANDLE;
}

uint64_t ol_tracked_stream_bit(int index) { return UINT64_C(1) << OL_MIN(index, LAST_BIT); }

// The query fails for the legacy stream while a blocking one is capturing.
bool ol_stream_is_capturing(ol_cu_stream stream) {
  unsigned status = 0;
  return ol_cu.cuStreamIsCapturing(stream, &status) != OL_CUDA_SUCCESS ||
         status != OL_CU_STREAM_CAPTURE_STATUS_NONE;
}

uint64_t ol_stream_bit(int device, ol_cu_stream stream) {
  if ((uintptr_t)stream <= OL_PER_THREAD_STREAM) return OL_LEGACY_BIT;
  for (int index = 1, count = ol_count_tracked_streams(device); index < count; index++)
    if (ol_tracked_stream(device, index) == stream) return ol_tracked_stream_bit(index);
  ol_cuda_scope scope;
  if (ol_cuda_enter(device, &scope) != OL_OK) return OL_UNKNOWN_STREAM;
  unsigned flags = 0;
  const bool is_blocking = !ol_stream_is_capturing(stream) &&
                           ol_cu.cuStreamGetFlags(stream, &flags) == OL_CUDA_SUCCESS &&
                           !(flags & OL_CU_STREAM_NON_BLOCKING);
  ol_cuda_leave(&scope);
  return is_blocking ? OL_LEGACY_BIT : OL_UNKNOWN_STREAM;
}
