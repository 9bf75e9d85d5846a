// Streams, events and graph captures.
#include "tests/cuda/double/double.h"

#include <stdlib.h>
#include <unistd.h>

// The work that was submitted before `sequence`, to one stream or to a whole context. The legacy
// stream's includes that of every blocking stream.
struct CUevent_st {
  ol_cu_context context;
  ol_cu_stream stream; // NULL for the whole context
  uint64_t sequence;
  ol_cu_stream capture; // the stream in whose capture it was recorded, or NULL
};
typedef struct CUevent_st mark;

typedef struct entry {
  task work;
  mark after;
  uint64_t sequence;
  struct entry *next;
} entry;

enum { NOT_CAPTURING, CAPTURING, INVALIDATED };

// Never freed, so that a use after cuStreamDestroy is caught.
struct CUstream_st {
  ol_cu_context context;
  entry *first, *last; // the first stays until it has finished
  bool is_blocking, is_destroyed, has_thread;
  unsigned seed, capture_status, capture_mode;
  pthread_t capturer;
  ol_cu_stream next;
};

static pthread_cond_t progress = PTHREAD_COND_INITIALIZER;
static ol_cu_stream streams;
static uint64_t next_sequence = 1;
static _Atomic long live_events;
static OL_THREAD_LOCAL bool is_stream_thread;
static OL_THREAD_LOCAL ol_cu_stream per_thread_stream;

long double_count_events(void) { return live_events; }

static bool is_legacy(ol_cu_stream stream) { return stream == stream->context->legacy_stream; }

// The first stream of the context that is capturing, among the blocking ones or among all.
static ol_cu_stream find_capture(ol_cu_context context, bool only_blocking) {
  for (ol_cu_stream stream = streams; stream; stream = stream->next)
    if (stream->context == context && stream->capture_status &&
        (stream->is_blocking || !only_blocking))
      return stream;
  return NULL;
}

// Releases the lock.
static ol_cu_result invalidate(ol_cu_stream stream, ol_cu_result error) {
  if (stream->capture_status) stream->capture_status = INVALIDATED;
  pthread_mutex_unlock(&double_lock);
  return error;
}

// Under the lock: fails a call that would make the legacy stream, or a whole context, depend on a
// capture.
#define REFUSE_CAPTURED(context, stream)                                                           \
  do {                                                                                             \
    ol_cu_stream used = (stream);                                                                  \
    ol_cu_stream capture = !used || is_legacy(used) ? find_capture(context, used != NULL) : NULL;  \
    if (capture)                                                                                   \
      return invalidate(capture, used ? ERROR_CAPTURE_IMPLICIT : ERROR_CAPTURE_UNSUPPORTED);       \
  } while (0)

ol_cu_result check_unsafe_call(void) {
  const unsigned mode = current_capture_mode();
  pthread_mutex_lock(&double_lock);
  for (ol_cu_stream stream = streams; stream; stream = stream->next) {
    if (!stream->capture_status || mode == OL_CU_STREAM_CAPTURE_MODE_RELAXED ||
        stream->capture_mode == OL_CU_STREAM_CAPTURE_MODE_RELAXED)
      continue;
    if (pthread_equal(stream->capturer, pthread_self()) ||
        (mode == CAPTURE_MODE_GLOBAL && stream->capture_mode == CAPTURE_MODE_GLOBAL))
      return invalidate(stream, ERROR_CAPTURE_UNSUPPORTED);
  }
  pthread_mutex_unlock(&double_lock);
  return OL_CUDA_SUCCESS;
}

static bool is_passed(const mark *point) {
  for (ol_cu_stream stream = streams; stream; stream = stream->next) {
    const bool counts =
        stream->context == point->context && (!point->stream || stream == point->stream ||
                                              (is_legacy(point->stream) && stream->is_blocking));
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
  if (stream->capture_status) return; // it joins the graph, which the double never launches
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

// The legacy stream waits for the blocking ones, and they wait for it.
static void append_in_order(ol_cu_stream stream, const task *work) {
  ol_cu_stream legacy = stream->context->legacy_stream;
  mark after = {0};
  if (stream == legacy)
    after = (mark){stream->context, legacy, next_sequence};
  else if (stream->is_blocking && legacy && legacy->first)
    after = (mark){stream->context, legacy, legacy->last->sequence + 1};
  append(stream, work, after);
}

ol_cu_result submit(ol_cu_stream handle, const task *work) {
  ol_cu_stream stream = lock_stream(handle);
  if (stream->context != current_context()) violation("work on another context's stream");
  REFUSE_CAPTURED(stream->context, stream);
  append_in_order(stream, work);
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

ol_cu_result cuStreamBeginCapture_v2(ol_cu_stream handle, unsigned mode) {
  BEGIN(true);
  ol_cu_stream stream = lock_stream(handle);
  if (is_legacy(stream) || stream->capture_status) violation("a capture that can't begin");
  stream->capture_status = CAPTURING;
  stream->capture_mode = mode;
  stream->capturer = pthread_self();
  pthread_mutex_unlock(&double_lock);
  return OL_CUDA_SUCCESS;
}

ol_cu_result cuStreamEndCapture(ol_cu_stream handle, void **graph) {
  BEGIN(true);
  ol_cu_stream stream = lock_stream(handle);
  const bool is_valid = stream->capture_status == CAPTURING;
  stream->capture_status = NOT_CAPTURING;
  pthread_mutex_unlock(&double_lock);
  *graph = NULL;
  return is_valid ? OL_CUDA_SUCCESS : ERROR_CAPTURE_INVALIDATED;
}

ol_cu_result cuStreamIsCapturing(ol_cu_stream handle, unsigned *status) {
  BEGIN(true);
  ol_cu_stream stream = lock_stream(handle);
  const bool is_unusable = is_legacy(stream) && find_capture(stream->context, true);
  *status = stream->capture_status;
  pthread_mutex_unlock(&double_lock);
  return is_unusable ? ERROR_CAPTURE_IMPLICIT : OL_CUDA_SUCCESS;
}

// A fault comes after the wait, since a context that has failed runs nothing any more.
ol_cu_result cuStreamSynchronize(ol_cu_stream handle) {
  if (check_unsafe_call()) return ERROR_CAPTURE_UNSUPPORTED;
  ol_cu_stream stream = lock_stream(handle);
  if (stream->capture_status) return invalidate(stream, ERROR_CAPTURE_UNSUPPORTED);
  REFUSE_CAPTURED(stream->context, stream);
  await((mark){stream->context, stream, next_sequence});
  pthread_mutex_unlock(&double_lock);
  return begin_call(__func__, true);
}

ol_cu_result cuCtxSynchronize(void) {
  BEGIN(true);
  pthread_mutex_lock(&double_lock);
  REFUSE_CAPTURED(current_context(), NULL);
  await((mark){current_context(), NULL, next_sequence});
  pthread_mutex_unlock(&double_lock);
  return OL_CUDA_SUCCESS;
}

ol_cu_result cuStreamWaitEvent(ol_cu_stream stream, ol_cu_event event, unsigned flags) {
  BEGIN(true);
  if (flags) return ERROR_INVALID_VALUE;
  ol_cu_stream waiter = lock_stream(stream);
  REFUSE_CAPTURED(waiter->context, waiter);
  // The real driver draws a waiter into the event's capture, which then can't end without it.
  if (event->capture && event->capture != waiter)
    return invalidate(event->capture, ERROR_CAPTURED_EVENT);
  if (waiter->capture_status && !event->capture) return invalidate(waiter, ERROR_CAPTURE_ISOLATION);
  append(waiter, &(task){0}, *event);
  pthread_mutex_unlock(&double_lock);
  return OL_CUDA_SUCCESS;
}

// Host functions "may be serialized", even on independent streams.
static void call_back(const task *self) {
  static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
  pthread_mutex_lock(&turn);
  self->callback(self->to);
  pthread_mutex_unlock(&turn);
}

static void await_value(const task *self) {
  while (__atomic_load_n((const uint32_t *)self->from, __ATOMIC_ACQUIRE) < self->value) usleep(500);
}

ol_cu_result cuStreamWaitValue32_v2(ol_cu_stream stream, ol_cu_address address, uint32_t value,
                                    unsigned flags) {
  BEGIN(true);
  if (flags) return ERROR_INVALID_VALUE;
  return submit(stream,
                &(task){await_value, .from = resolve(address, sizeof value, NULL), .value = value});
}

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

// Releases the lock.
static ol_cu_result record(ol_cu_event event, ol_cu_context context, ol_cu_stream stream) {
  REFUSE_CAPTURED(context, stream);
  const bool matches = event->context == context;
  if (matches)
    *event =
        (mark){context, stream, next_sequence, stream && stream->capture_status ? stream : NULL};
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
  BEGIN_UNSAFE(false);
  pthread_mutex_lock(&double_lock);
  if (event->capture) return invalidate(event->capture, ERROR_CAPTURED_EVENT);
  const bool passed = is_passed(event);
  pthread_mutex_unlock(&double_lock);
  return passed ? OL_CUDA_SUCCESS : OL_CUDA_ERROR_NOT_READY;
}

ol_cu_result cuEventSynchronize(ol_cu_event event) {
  BEGIN_UNSAFE(false);
  pthread_mutex_lock(&double_lock);
  if (event->capture) return invalidate(event->capture, ERROR_CAPTURED_EVENT);
  await(*event);
  pthread_mutex_unlock(&double_lock);
  return OL_CUDA_SUCCESS;
}
