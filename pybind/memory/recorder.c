// Logs of the allocators' events, for onloan._recording. Events come from any thread, perhaps under
// an allocator's lock, so logging one runs no Python code and never waits for the GIL.
#include "pybind/runtime/hooks.h"
#include "pybind/support/places.h"

#include "memory/os/fork.h"
#include "memory/os/wait.h"

#include <onloan/statistics.h>

#define CAPSULE_NAME "onloan.log"

typedef struct source_line {
  PyCodeObject *code; // NULL if unknown
  int offset;         // of the instruction
} source_line;

typedef struct entry {
  ol_event event;
  int64_t nanoseconds;
  unsigned long thread;
  source_line line; // a strong reference
} entry;

typedef struct entries {
  entry *items;
  size_t count, capacity;
  bool has_gaps;
} entries;

typedef struct event_log {
  entries unread;
  struct event_log *next;
} event_log;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static event_log *open_logs;
static PyObject
    *_Atomic library_paths; // a tuple of str; never freed, since events may be reading it

// The stack keeps both results alive, so dropping the references frees nothing.
static source_line line_of(PyFrameObject *frame) {
  PyCodeObject *code = PyFrame_GetCode(frame);
  Py_DECREF(code);
  return (source_line){code, PyFrame_GetLasti(frame)};
}

static PyFrameObject *caller_of(PyFrameObject *frame) {
  PyFrameObject *caller = PyFrame_GetBack(frame);
  Py_XDECREF(caller);
  return caller;
}

static bool is_in_library(PyFrameObject *frame) {
  PyObject *file = line_of(frame).code->co_filename, *paths = library_paths;
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(paths); i++)
    if (PyUnicode_Tailmatch(file, PyTuple_GET_ITEM(paths, i), 0, PY_SSIZE_T_MAX, -1) > 0)
      return true;
  return false;
}

// The innermost line outside the libraries, or else the innermost of all.
static source_line find_users_line(void) {
  PyObject *type = NULL, *value = NULL, *traceback = NULL;
  PyErr_Fetch(&type, &value, &traceback);
  // Frame objects are made on demand, which before 3.12 can start the collector on the spot.
  const bool collects = PY_VERSION_HEX < 0x030C0000 && PyGC_Disable();
  PyFrameObject *innermost = PyEval_GetFrame(), *frame = innermost;
  while (frame && is_in_library(frame)) frame = caller_of(frame);
  if (collects) PyGC_Enable();
  PyErr_Restore(type, value, traceback);
  return innermost ? line_of(frame ? frame : innermost) : (source_line){0};
}

static void append(entries *self, const entry *item) {
  if (self->count == self->capacity) {
    const size_t capacity = 2 * self->capacity + 256;
    entry *items = realloc(self->items, capacity * sizeof *items);
    self->has_gaps |= !items;
    if (!items) return;
    self->items = items;
    self->capacity = capacity;
  }
  Py_XINCREF(item->line.code);
  self->items[self->count++] = *item;
}

static void observe(const ol_event *event) {
  entry item = {.event = *event, .thread = PyThread_get_thread_ident()};
  const bool has_line = event->kind == OL_EVENT_ALLOCATE || event->kind == OL_EVENT_BORROW ||
                        event->kind == OL_EVENT_COPY;
  if (has_line && ol_py_is_attached()) item.line = find_users_line();
  pthread_mutex_lock(&lock);
  item.nanoseconds = ol_nanoseconds();
  for (event_log *log = open_logs; log; log = log->next) append(&log->unread, &item);
  pthread_mutex_unlock(&lock);
}

static void unlink_log(const event_log *self) {
  pthread_mutex_lock(&lock);
  event_log **link = &open_logs;
  while (*link && *link != self) link = &(*link)->next;
  if (*link) *link = self->next;
  ol_observing = open_logs != NULL;
  pthread_mutex_unlock(&lock);
}

static void free_entries(const entries *self) {
  for (size_t i = 0; i < self->count; i++) Py_XDECREF(self->items[i].line.code);
  free(self->items);
}

static void destroy_log(PyObject *capsule) {
  event_log *self = PyCapsule_GetPointer(capsule, CAPSULE_NAME);
  unlink_log(self);
  free_entries(&self->unread);
  free(self);
}

static PyObject *describe_levels(const ol_stats *stats) {
  PyObject *levels = PyDict_New();
  for (int index = 0; levels && index < OL_PLACE_COUNT; index++) {
    PyObject *place = ol_py_place_object(ol_place_at(index));
    PyObject *level =
        Py_BuildValue("LLL", (long long)stats[index].allocated, (long long)stats[index].reserved,
                      (long long)stats[index].borrowed);
    if (!level || PyDict_SetItem(levels, place, level) < 0) Py_CLEAR(levels);
    Py_DECREF(place);
    Py_XDECREF(level);
  }
  return levels;
}

static PyObject *open_log(PyObject *Py_UNUSED(module), PyObject *args) {
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(args); i++)
    if (!PyUnicode_Check(PyTuple_GET_ITEM(args, i)))
      return PyErr_Format(PyExc_TypeError, "a library's path must be a str");
  PyObject *none = NULL;
  if (atomic_compare_exchange_strong(&library_paths, &none, args)) Py_INCREF(args);
  ol_stats stats[OL_PLACE_COUNT];
  event_log *self = calloc(1, sizeof *self);
  PyObject *capsule = self ? PyCapsule_New(self, CAPSULE_NAME, destroy_log) : PyErr_NoMemory();
  if (!capsule) {
    free(self);
    return NULL;
  }
  // Nothing that could free a block comes between reading the levels and listening.
  for (int index = 0; index < OL_PLACE_COUNT; index++)
    if (ol_stats_read(ol_place_at(index), &stats[index]) != OL_OK) stats[index] = (ol_stats){0};
  const long long start = ol_nanoseconds();
  pthread_mutex_lock(&lock);
  self->next = open_logs;
  open_logs = self;
  ol_observing = true;
  pthread_mutex_unlock(&lock);
  return Py_BuildValue("NLN", capsule, start, describe_levels(stats));
}

static PyObject *close_log(PyObject *Py_UNUSED(module), PyObject *capsule) {
  const event_log *self = PyCapsule_GetPointer(capsule, CAPSULE_NAME);
  if (!self) return NULL;
  unlink_log(self);
  return PyLong_FromLongLong(ol_nanoseconds());
}

static PyObject *describe_entry(const entry *item) {
  static const char *const kinds[] = {
      [OL_EVENT_ALLOCATE] = "allocate", [OL_EVENT_FREE] = "free",
      [OL_EVENT_RESERVE] = "reserve",   [OL_EVENT_UNRESERVE] = "unreserve",
      [OL_EVENT_BORROW] = "borrow",     [OL_EVENT_RELEASE] = "release",
      [OL_EVENT_COPY] = "copy"};
  const ol_event *event = &item->event;
  PyCodeObject *code = item->line.code;
  return Py_BuildValue("NLkNKnzOiO", PyUnicode_InternFromString(kinds[event->kind]),
                       (long long)item->nanoseconds, item->thread, ol_py_place_object(event->place),
                       (unsigned long long)(uintptr_t)event->identity, (Py_ssize_t)event->size,
                       event->reason, code ? code->co_filename : Py_None,
                       code ? PyCode_Addr2Line(code, item->line.offset) : 0,
                       code ? code->co_qualname : Py_None);
}

// Takes the entries out first, since making objects can cause events.
static PyObject *read_log(PyObject *Py_UNUSED(module), PyObject *capsule) {
  event_log *self = PyCapsule_GetPointer(capsule, CAPSULE_NAME);
  if (!self) return NULL;
  pthread_mutex_lock(&lock);
  const entries taken = self->unread;
  self->unread = (entries){.has_gaps = taken.has_gaps};
  pthread_mutex_unlock(&lock);
  PyObject *list = taken.has_gaps
                       ? PyErr_Format(PyExc_MemoryError, "the recording ran out of memory")
                       : PyList_New(0);
  for (size_t i = 0; list && i < taken.count; i++) {
    PyObject *description = describe_entry(&taken.items[i]);
    if (!description || PyList_Append(list, description) < 0) Py_CLEAR(list);
    Py_XDECREF(description);
  }
  free_entries(&taken);
  return list;
}

// Nothing reads an inherited log, so it would only grow.
static void close_all_in_child(void) {
  open_logs = NULL;
  ol_observing = false;
}

static int setup(PyObject *Py_UNUSED(module)) {
  ol_hooks.observe = observe;
  return 0;
}

static PyMethodDef functions[] = {
    {"open_log", open_log, METH_VARARGS,
     "open_log($module, /, *library_paths)\n--\n\n"
     "Start logging. Returns the log, the time, and each place's levels."},
    {"close_log", close_log, METH_O,
     "close_log($module, log, /)\n--\n\nStop logging, and return the time."},
    {"read_log", read_log, METH_O,
     "read_log($module, log, /)\n--\n\nThe events that no earlier call has returned."},
    {0}};

const ol_py_part ol_py_recorder_part = {.inner_functions = functions, .setup = setup};

OL_AT_LOAD void register_fork_handler(void) {
  static ol_fork_handler handler = {.mutex = &lock, .child = close_all_in_child};
  ol_fork_register(OL_FORK_OBSERVER, &handler);
}
