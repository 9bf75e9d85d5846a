// Streams and events.
#include "tests/cuda/double/double.h"

#include <stdlib.h>
#include <unistd.h>

// The work that was submitted before `sequence`, to one stream or to a whole context.
struct CUevent_st {
  ol_cu_context context;
  ol_cu_stream stream; // NULL for the whole context
  uint64_t sequence;
};
typedef struct CUevent_st mark;

typedef struct entry {
  task work;
  mark after;
  uint64_t sequence;
  struct entry *next;
} entry;

// Never freed, so that a use after cuStreamDestroy is caught.
struct CUstream_st {
  ol_cu_context context;
  entry *first, *last; // the first stays until it has finished
  bool is_blocking, is_destroyed, has_thread;
  unsigned seed;
  ol_cu_stream next;
};

static pthread_cond_t progress = PTHREAD_COND_INITIALIZER;
static ol_cu_stream streams;
static uint64_t next_sequence = 1;
static _Atomic long live_events;
static OL_THREAD_LOCAL bool is_stream_thread;
static OL_THREAD_LOCAL ol_cu_stream per_thread_stream;

long double_count_events(void) { return live_events; }

static bool is_passed(const mark *point) {
  for (ol_cu_stream stream = streams; stream; stream = stream->next) {
    const bool counts = point->stream ? stream == point->stream : stream->context == point->context;
    if (counts && stream->first && stream->first->sequence < point->sequence) return false;
  }
  return true;
}

static void await(mark point) {
  while (!is_passed(&point)) pthread_cond_wait(&progress, &double_lock);
}

static bool lies_in(const char *address, const char *data, size_t size) {
  return (uintptr_t)address - (uintptr_t)data < size;
}

bool is_in_use(const char *data, size_t size) {
  for (ol_cu_stream stream = streams; stream; stream = stream->next)
    for (const entry *at = stream->first; at; at = at->next)
      if (lies_in(at->work.to, data, size) || lies_in(at->work.from, data, size)) return true;
  return false;
}

static void *serve(void *argument) {
  ol_cu_stream stream = argument;
  is_stream_thread = true;
  pthread_mutex_lock(&double_lock);
  while (stream->first) {
    entry *current = stream->first;
    await(current->after);
    const unsigned delay = (unsigned)rand_r(&stream->seed) % 200;
    pthread_mutex_unlock(&double_lock);
    usleep(delay);
    if (current->work.run) current->work.run(&current->work);
    pthread_mutex_lock(&double_lock);
    stream->first = current->next;
    free(current);
    pthread_cond_broadcast(&progress);
  }
  stream->has_thread = false;
  pthread_mutex_unlock(&double_lock);
  return NULL;
}

static ol_cu_stream create_stream(bool is_blocking) {
  ol_cu_stream stream = malloc(sizeof *stream);
  if (!stream) abort();
  *stream = (struct CUstream_st){.context = current_context(),
                                 .is_blocking = is_blocking,
                                 .seed = (unsigned)next_sequence++,
                                 .next = streams};
  return streams = stream;
}

// Takes the lock.
static ol_cu_stream lock_stream(ol_cu_stream handle) {
  if (is_stream_thread) violation("a call to the driver from a stream's callback");
  pthread_mutex_lock(&double_lock);
  if ((uintptr_t)handle <= 2) {
    ol_cu_stream *named =
        (uintptr_t)handle == 2 ? &per_thread_stream : &current_context()->legacy_stream;
    return *named ? *named : (*named = create_stream(true));
  }
  if (handle->is_destroyed) violation("a use of a destroyed stream");
  return handle;
}

static void append(ol_cu_stream stream, const task *work, mark after) {
  entry *added = malloc(sizeof *added);
  if (!added) abort();
  *added = (entry){*work, after, next_sequence++};
  *(stream->first ? &stream->last->next : &stream->first) = added;
  stream->last = added;
  if (stream->has_thread) return;
  pthread_t thread;
  if (pthread_create(&thread, NULL, serve, stream) != 0) abort();
  pthread_detach(thread);
  stream->has_thread = true;
}

ol_cu_result submit(ol_cu_stream handle, const task *work) {
  ol_cu_stream stream = lock_stream(handle), legacy = stream->context->legacy_stream;
  if (stream->context != current_context()) violation("work on another context's stream");
  append(stream, work,
         stream->is_blocking && legacy ? (mark){stream->context, legacy, next_sequence}
                                       : (mark){0});
  pthread_mutex_unlock(&double_lock);
  return OL_CUDA_SUCCESS;
}

ol_cu_result cuStreamCreate(ol_cu_stream *stream, unsigned flags) {
  BEGIN(true);
  pthread_mutex_lock(&double_lock);
  *stream = create_stream(!(flags & OL_CU_STREAM_NON_BLOCKING));
  pthread_mutex_unlock(&double_lock);
  return OL_CUDA_SUCCESS;
}

ol_cu_result cuStreamDestroy_v2(ol_cu_stream stream) {
  lock_stream(stream)->is_destroyed = true;
  pthread_mutex_unlock(&double_lock);
  return OL_CUDA_SUCCESS;
}

// A fault comes after the wait, since a context that has failed runs nothing any more.
ol_cu_result cuStreamSynchronize(ol_cu_stream handle) {
  ol_cu_stream stream = lock_stream(handle);
  await((mark){stream->context, stream, next_sequence});
  pthread_mutex_unlock(&double_lock);
  return begin_call(__func__, true);
}

ol_cu_result cuCtxSynchronize(void) {
  BEGIN(true);
  pthread_mutex_lock(&double_lock);
  await((mark){current_context(), NULL, next_sequence});
  pthread_mutex_unlock(&double_lock);
  return OL_CUDA_SUCCESS;
}

ol_cu_result cuStreamWaitEvent(ol_cu_stream stream, ol_cu_event event, unsigned flags) {
  BEGIN(true);
  if (flags) return ERROR_INVALID_VALUE;
  ol_cu_stream waiter = lock_stream(stream);
  append(waiter, &(task){0}, *event);
  pthread_mutex_unlock(&double_lock);
  return OL_CUDA_SUCCESS;
}

static void call_back(const task *self) { self->callback(self->to); }

ol_cu_result cuLaunchHostFunc(ol_cu_stream stream, void (*callback)(void *), void *argument) {
  BEGIN(true);
  return submit(stream, &(task){call_back, argument, .callback = callback});
}

ol_cu_result cuEventCreate(ol_cu_event *event, unsigned flags) {
  BEGIN(true);
  if (flags != OL_CU_EVENT_DISABLE_TIMING) return ERROR_INVALID_VALUE;
  *event = malloc(sizeof **event);
  if (!*event) abort();
  **event = (mark){current_context()};
  live_events++;
  return OL_CUDA_SUCCESS;
}

ol_cu_result cuEventDestroy_v2(ol_cu_event event) {
  free(event);
  live_events--;
  return OL_CUDA_SUCCESS;
}

// Lets go of the lock.
static ol_cu_result record(ol_cu_event event, ol_cu_context context, ol_cu_stream stream) {
  const bool matches = event->context == context;
  if (matches) *event = (mark){context, stream, next_sequence};
  pthread_mutex_unlock(&double_lock);
  return matches ? OL_CUDA_SUCCESS : ERROR_INVALID_HANDLE;
}

ol_cu_result cuEventRecord(ol_cu_event event, ol_cu_stream handle) {
  BEGIN(true);
  ol_cu_stream stream = lock_stream(handle);
  return record(event, stream->context, stream);
}

ol_cu_result cuCtxRecordEvent(ol_cu_context context, ol_cu_event event) {
  BEGIN(false);
  if (is_stream_thread) violation("a call to the driver from a stream's callback");
  pthread_mutex_lock(&double_lock);
  return record(event, context, NULL);
}

ol_cu_result cuEventQuery(ol_cu_event event) {
  BEGIN(false);
  pthread_mutex_lock(&double_lock);
  const bool passed = is_passed(event);
  pthread_mutex_unlock(&double_lock);
  return passed ? OL_CUDA_SUCCESS : OL_CUDA_ERROR_NOT_READY;
}

ol_cu_result cuEventSynchronize(ol_cu_event event) {
  BEGIN(false);
  pthread_mutex_lock(&double_lock);
  await(*event);
  pthread_mutex_unlock(&double_lock);
  return OL_CUDA_SUCCESS;
}
