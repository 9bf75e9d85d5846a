#include "memory/cuda/stream_context.h"

#include <pthread.h>

// Enough to keep the link busy in both directions; more would only pin more memory.
enum { CONTEXTS_PER_DEVICE = 4 };

// A forked child never gets as far as these, so they need no care at a fork.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t vacancy = PTHREAD_COND_INITIALIZER;
static ol_stream_context contexts[OL_MAX_CUDA_DEVICES][CONTEXTS_PER_DEVICE];

static ol_stream_context *find_idle(int device) {
  for (int i = 0; i < CONTEXTS_PER_DEVICE; i++)
    if (!contexts[device][i].is_taken) return &contexts[device][i];
  return NULL;
}

static void release(ol_stream_context *self) {
  ol_cuda_scope scope = self->scope;
  pthread_mutex_lock(&lock);
  self->is_taken = false;
  pthread_mutex_unlock(&lock);
  pthread_cond_broadcast(&vacancy);
  ol_cuda_leave(&scope);
}

// Non-blocking, or it would wait for the legacy stream, on which torch and CuPy compute by default.
static ol_status create_stream(ol_stream_context *self) {
  ol_cu_stream stream = NULL;
  OL_TRY(ol_cuda_check(ol_cu.cuStreamCreate(&stream, OL_CU_STREAM_NON_BLOCKING), "make a stream"));
  self->stream = stream;
  return OL_OK;
}

ol_status ol_stream_context_take(int device, ol_stream_context **taken) {
  ol_cuda_scope scope;
  OL_TRY(ol_cuda_enter(device, &scope));
  pthread_mutex_lock(&lock);
  while (!find_idle(device)) pthread_cond_wait(&vacancy, &lock);
  ol_stream_context *self = find_idle(device);
  self->is_taken = true;
  pthread_mutex_unlock(&lock);
  self->device = device;
  self->scope = scope;
  const ol_status status = self->stream ? OL_OK : create_stream(self);
  if (status == OL_OK)
    *taken = self;
  else
    release(self);
  return status;
}

ol_status ol_stream_context_need_ring(ol_stream_context *self) {
  if (OL_LIKELY(self->ring)) return OL_OK;
  for (int slot = 0; slot < OL_RING_DEPTH; slot++) {
    ol_cu_event event = self->events[slot];
    if (!event)
      OL_TRY(
          ol_cuda_check(ol_cu.cuEventCreate(&event, OL_CU_EVENT_DISABLE_TIMING), "make an event"));
    self->events[slot] = event;
  }
  // Kernels reach memory from this call at the host's own address.
  void *ring = NULL;
  OL_TRY(ol_cuda_check(ol_cu.cuMemHostAlloc(&ring, OL_RING_SIZE, OL_CU_MEMHOSTALLOC_PORTABLE),
                       "pin the buffers that transfers pass through"));
  self->ring = ring;
  return OL_OK;
}

ol_status ol_stream_context_finish(ol_stream_context *self, ol_status status) {
  const ol_cu_result result = ol_cu.cuStreamSynchronize(self->stream);
  release(self);
  return status == OL_OK ? ol_cuda_check(result, "finish a transfer") : status;
}
