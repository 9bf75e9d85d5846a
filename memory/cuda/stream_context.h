// Stream contexts: the streams that onloan's own device work runs on, each with a ring of pinned
// slots. One is idle whenever nobody holds it. Any thread.
#pragma once

#include "memory/cuda/driver.h"

enum { OL_RING_SIZE = 32 << 20, OL_RING_DEPTH = 4 };

typedef struct ol_stream_context {
  int device;
  ol_cu_stream stream;
  char *ring;                        // NULL until ol_stream_context_need_ring
  ol_cu_event events[OL_RING_DEPTH]; // one for each slot that may be in flight; likewise
  int64_t cursor;                    // the end of the slot that was used last
  ol_cuda_scope scope;
  bool is_taken;
} ol_stream_context;

// Enters the device and takes one of its few stream contexts, waiting for it if need be. Hold no
// other.
OL_CHECKED ol_status ol_stream_context_take(int device, ol_stream_context **context);

OL_CHECKED ol_status ol_stream_context_need_ring(ol_stream_context *context);

// Waits for all that was given to the stream, releases it and leaves the device. Returns `status`,
// the caller's so far, unless that is OL_OK and the work fails.
OL_CHECKED ol_status ol_stream_context_finish(ol_stream_context *context, ol_status status);
