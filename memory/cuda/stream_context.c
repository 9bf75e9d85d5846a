#include "memory/cuda/stream_context.h"

#include <pthread.h>

// Enough to keep the link busy in both directions; more would only pin more memory.
enum { LANES_PER_DEVICE = 4 };

// A forked child never gets as far as these, so they need no care at a fork.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t vacancy = PTHREAD_COND_INITIALIZER;
static ol_stream_context lanes[OL_MAX_CUDA_DEVICES][LANES_PER_DEVICE];

static ol_stream_context *find_idle(int device) {
  for (int i = 0; i < LANES_PER_DEVICE; i++)
    if (!lanes[device][i].is_taken) return &lanes[device][i];
  return NULL;
}

static void give_back(ol_stream_context *lane) {
  ol_cuda_scope scope = lane->scope;
  pthread_mutex_lock(&lock);
  lane->is_taken = false;
  pthread_mutex_unlock(&lock);
  pthread_cond_broadcast(&vacancy);
  ol_cuda_leave(&scope);
}

// Non-blocking, or it would wait for the legacy stream, on which torch and CuPy compute by default.
static ol_status create_stream(ol_stream_context *lane) {
  ol_cu_stream stream = NULL;
  OL_TRY(ol_cuda_check(ol_cu.cuStreamCreate(&stream, OL_CU_STREAM_NON_BLOCKING), "make a stream"));
  lane->stream = stream;
  return OL_OK;
}

ol_status ol_stream_context_take(int device, ol_stream_context **taken) {
  ol_cuda_scope scope;
  OL_TRY(ol_cuda_enter(device, &scope));
  pthread_mutex_lock(&lock);
  while (!find_idle(device)) pthread_cond_wait(&vacancy, &lock);
  ol_stream_context *lane = find_idle(device);
  lane->is_taken = true;
  pthread_mutex_unlock(&lock);
  lane->device = device;
  lane->scope = scope;
  const ol_status status = lane->stream ? OL_OK : create_stream(lane);
  if (status == OL_OK)
    *taken = lane;
  else
    give_back(lane);
  return status;
}

ol_status ol_stream_context_need_ring(ol_stream_context *lane) {
  if (OL_LIKELY(lane->ring)) return OL_OK;
  for (int slot = 0; slot < OL_RING_DEPTH; slot++) {
    ol_cu_event event = lane->events[slot];
    if (!event)
      OL_TRY(
          ol_cuda_check(ol_cu.cuEventCreate(&event, OL_CU_EVENT_DISABLE_TIMING), "make an event"));
    lane->events[slot] = event;
  }
  // Kernels reach memory from this call at the host's own address.
  void *ring = NULL;
  OL_TRY(ol_cuda_check(ol_cu.cuMemHostAlloc(&ring, OL_RING_SIZE, OL_CU_MEMHOSTALLOC_PORTABLE),
                       "pin the buffers that transfers pass through"));
  lane->ring = ring;
  return OL_OK;
}

ol_status ol_stream_context_finish(ol_stream_context *lane, ol_status status) {
  const ol_cu_result result = ol_cu.cuStreamSynchronize(lane->stream);
  give_back(lane);
  return status == OL_OK ? ol_cuda_check(result, "finish a transfer") : status;
}
