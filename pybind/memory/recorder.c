// Logs of the allocators' events, for onloan._recording. Events come from any thread, perhaps under
// an allocator's lock, so logging one runs no Python code and never waits for the GIL.
#include "pybind/memory/source_lines.h"
#include "pybind/runtime/scope.h"
#include "pybind/support/places.h"

#include "memory/core/hooks.h"
#include "memory/os/fork.h"
#include "memory/os/wait.h"
#include "memory/util/address_map.h"
#include "memory/util/list.h"

#include <onloan/statistics.h>

#define CAPSULE_NAME "onloan.log"

// All but the first stay small however long they are open.
typedef enum log_kind {
  ALL_EVENTS,
  HIDDEN_COPIES,
  LIVE_BLOCKS,
  PEAK_BLOCKS,
  LOG_KIND_COUNT
} log_kind;

typedef struct entry {
  ol_event event;
  int64_t nanoseconds;
  unsigned long thread;
  ol_py_lines lines;
} entry;

typedef struct event_log {
  ol_link link;
  log_kind kind;
  bool is_open, has_gaps;
  int64_t end; // when it was closed
  entry *items;
  size_t count, capacity;
  // For LIVE_BLOCKS:
  ol_address_map positions; // from an identity to its item's index, plus one
  int import_depth;         // a block made in a deeper import is that module's state
  // PEAK_BLOCKS is such a log of owned blocks, which on closing is left with those of the peak:
  size_t bytes, peak;
  int64_t peak_time;
  struct event_log *freed; // those of the peak that have been freed since
} event_log;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static ol_list open_logs;
static _Atomic int open_counts[LOG_KIND_COUNT];

static bool starts_life(const ol_event *event) {
  return event->kind == OL_EVENT_ALLOCATE || event->kind == OL_EVENT_BORROW;
}

static bool ends_life(const ol_event *event) {
  return event->kind == OL_EVENT_FREE || event->kind == OL_EVENT_RELEASE;
}

static bool append(event_log *self, const entry *item) {
  if (self->count == self->capacity) {
    const size_t capacity = 2 * self->capacity + 256;
    entry *items = realloc(self->items, capacity * sizeof *items);
    if (!items) return false;
    self->items = items;
    self->capacity = capacity;
  }
  self->items[self->count++] = *item;
  return true;
}

static bool index_item(event_log *self, size_t index) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the map holds a number
  return ol_address_map_add(&self->positions, self->items[index].event.identity,
                            (void *)(index + 1));
}

// The last item fills the gap.
static bool remove_item(event_log *self, const void *identity) {
  const size_t position = (size_t)ol_address_map_remove(&self->positions, identity);
  if (!position || position == self->count--) return true;
  self->items[position - 1] = self->items[self->count];
  ol_address_map_remove(&self->positions, self->items[position - 1].event.identity);
  return index_item(self, position - 1);
}

// Call before the item is added or removed.
static bool follow_peak(event_log *self, const entry *item) {
  if (starts_life(&item->event)) {
    self->bytes += item->event.size;
    if (self->bytes <= self->peak) return true;
    self->peak = self->bytes;
    self->peak_time = item->nanoseconds;
    self->freed->count = 0;
    return true;
  }
  const size_t position = (size_t)ol_address_map_find(&self->positions, item->event.identity);
  if (!position) return true;
  const entry *start = &self->items[position - 1];
  self->bytes -= start->event.size;
  return start->nanoseconds > self->peak_time || append(self->freed, start);
}

static void keep_only_peak(event_log *self) {
  size_t kept = 0;
  for (size_t i = 0; i < self->count; i++)
    if (self->items[i].nanoseconds <= self->peak_time) self->items[kept++] = self->items[i];
  self->count = kept;
  for (size_t i = 0; i < self->freed->count; i++)
    self->has_gaps = self->has_gaps || !append(self, &self->freed->items[i]);
}

// False if memory is exhausted.
static bool add_to_log(event_log *self, const entry *item, int import_depth) {
  if (self->kind == ALL_EVENTS) return append(self, item);
  if (self->kind == HIDDEN_COPIES) return !item->event.reason || append(self, item);
  const bool ends = ends_life(&item->event);
  if (!ends && (!starts_life(&item->event) || import_depth > self->import_depth)) return true;
  if (self->kind == PEAK_BLOCKS) {
    if (item->event.kind != OL_EVENT_ALLOCATE && item->event.kind != OL_EVENT_FREE) return true;
    if (!follow_peak(self, item)) return false;
  }
  if (ends) return remove_item(self, item->event.identity);
  return append(self, item) && index_item(self, self->count - 1);
}

static void observe(const ol_event *event) {
  const bool follows_blocks = open_counts[LIVE_BLOCKS] || open_counts[PEAK_BLOCKS];
  const bool is_wanted = open_counts[ALL_EVENTS] || (open_counts[HIDDEN_COPIES] && event->reason) ||
                         (follows_blocks && (starts_life(event) || ends_life(event)));
  if (!is_wanted) return;
  entry item = {.event = *event, .thread = PyThread_get_thread_ident()};
  if (starts_life(event) || event->kind == OL_EVENT_COPY) item.lines = ol_py_find_lines();
  const int import_depth = starts_life(event) && follows_blocks ? ol_py_import_depth() : 0;
  pthread_mutex_lock(&lock);
  item.nanoseconds = ol_nanoseconds();
  for (ol_link *link = open_logs.first; link; link = link->next) {
    event_log *log = (event_log *)link;
    log->has_gaps = log->has_gaps || !add_to_log(log, &item, import_depth);
  }
  pthread_mutex_unlock(&lock);
}

// Under the lock.
static void set_open(event_log *self, bool is_open) {
  if (self->is_open == is_open) return;
  self->is_open = is_open;
  self->end = is_open ? 0 : ol_nanoseconds();
  if (is_open)
    ol_list_push(&open_logs, &self->link);
  else
    ol_list_remove(&open_logs, &self->link);
  if (!is_open && self->kind == PEAK_BLOCKS) keep_only_peak(self);
  open_counts[self->kind] += is_open ? 1 : -1;
  ol_observing += is_open ? 1 : -1;
}

static void lock_and_set_open(event_log *self, bool is_open) {
  pthread_mutex_lock(&lock);
  set_open(self, is_open);
  pthread_mutex_unlock(&lock);
}

static void destroy_log(PyObject *capsule) {
  event_log *self = PyCapsule_GetPointer(capsule, CAPSULE_NAME);
  assert(!self->is_open);
  ol_address_map_destroy(&self->positions);
  free(self->freed->items);
  free(self->items);
  free(self);
}

static PyObject *describe_levels(const ol_stats *stats) {
  PyObject *levels = PyDict_New();
  for (int index = 0; levels && index < ol_places_in_use; index++) {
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

static PyObject *close_log(PyObject *capsule, PyObject *Py_UNUSED(args)) {
  lock_and_set_open(PyCapsule_GetPointer(capsule, CAPSULE_NAME), false);
  Py_RETURN_NONE;
}

static PyObject *open_log(PyObject *Py_UNUSED(module), PyObject *args) {
  static const char *const names[] = {"all events", "hidden copies", "live blocks", "peak blocks"};
  static PyMethodDef on_exit = {"close_log", close_log, METH_VARARGS};
  PyObject *exits = NULL;
  const char *name = NULL;
  if (!PyArg_ParseTuple(args, "O!s", &PyList_Type, &exits, &name)) return NULL;
  log_kind kind = ALL_EVENTS;
  while (kind < LOG_KIND_COUNT && strcmp(name, names[kind]) != 0) kind++;
  if (kind == LOG_KIND_COUNT) return PyErr_Format(PyExc_ValueError, "%s is no kind of log", name);
  ol_stats stats[OL_PLACE_COUNT];
  event_log *self = calloc(2, sizeof *self);
  if (!self) return PyErr_NoMemory();
  self->freed = self + 1;
  PyObject *capsule = PyCapsule_New(self, CAPSULE_NAME, destroy_log);
  if (!capsule) free(self);
  if (!capsule || ol_py_on_exit(exits, &on_exit, capsule) < 0) {
    Py_XDECREF(capsule);
    return NULL;
  }
  self->kind = kind;
  self->import_depth = ol_py_import_depth();
  // Nothing that could free a block comes between reading the levels and listening.
  for (int index = 0; index < OL_PLACE_COUNT; index++)
    if (ol_stats_read(ol_place_at(index), &stats[index]) != OL_OK) stats[index] = (ol_stats){0};
  const long long start = ol_nanoseconds();
  lock_and_set_open(self, true);
  return Py_BuildValue("NLN", capsule, start, describe_levels(stats));
}

static PyObject *log_end(PyObject *Py_UNUSED(module), PyObject *capsule) {
  const event_log *self = PyCapsule_GetPointer(capsule, CAPSULE_NAME);
  if (!self) return NULL;
  pthread_mutex_lock(&lock);
  const int64_t end = self->is_open ? ol_nanoseconds() : self->end;
  pthread_mutex_unlock(&lock);
  return PyLong_FromLongLong(end);
}

static PyObject *describe_entry(const entry *item) {
  static const char *const kinds[] = {
      [OL_EVENT_ALLOCATE] = "allocate", [OL_EVENT_FREE] = "free",
      [OL_EVENT_RESERVE] = "reserve",   [OL_EVENT_UNRESERVE] = "unreserve",
      [OL_EVENT_BORROW] = "borrow",     [OL_EVENT_RELEASE] = "release",
      [OL_EVENT_COPY] = "copy"};
  const ol_event *event = &item->event;
  return Py_BuildValue("NLkNKnzNiNONiN", PyUnicode_InternFromString(kinds[event->kind]),
                       (long long)item->nanoseconds, item->thread, ol_py_place_object(event->place),
                       (unsigned long long)(uintptr_t)event->identity, (Py_ssize_t)event->size,
                       event->reason, OL_PY_LINE_FIELDS(item->lines.user),
                       event->zeroed ? Py_True : Py_False, OL_PY_LINE_FIELDS(item->lines.library));
}

// Copies the entries out first, since making objects can cause events.
static PyObject *read_log(PyObject *Py_UNUSED(module), PyObject *capsule) {
  event_log *self = PyCapsule_GetPointer(capsule, CAPSULE_NAME);
  if (!self) return NULL;
  pthread_mutex_lock(&lock);
  const size_t count = self->count;
  entry *items = self->items;
  if (self->kind == LIVE_BLOCKS) {
    items = count ? malloc(count * sizeof *items) : NULL;
    if (items) memcpy(items, self->items, count * sizeof *items);
  } else {
    self->items = NULL;
    self->count = self->capacity = 0;
  }
  const bool is_complete = !self->has_gaps && (items || !count);
  pthread_mutex_unlock(&lock);
  PyObject *list = is_complete ? PyList_New(0)
                               : PyErr_Format(PyExc_MemoryError, "the recording ran out of memory");
  for (size_t i = 0; list && items && i < count; i++) {
    PyObject *description = describe_entry(&items[i]);
    if (!description || PyList_Append(list, description) < 0) Py_CLEAR(list);
    Py_XDECREF(description);
  }
  free(items);
  return list;
}

// Nothing reads an inherited log, so it would only grow.
static void close_all_in_child(void) {
  while (open_logs.first) set_open((event_log *)open_logs.first, false);
}

static int setup(PyObject *Py_UNUSED(module)) {
  ol_hooks.observe = observe;
  return 0;
}

static PyMethodDef functions[] = {
    {"open_log", open_log, METH_VARARGS,
     "open_log($module, exits, kind, /)\n--\n\n"
     "Log until the scope ends. Returns the log, the time, and each place's levels."},
    {"log_end", log_end, METH_O,
     "log_end($module, log, /)\n--\n\nThe time at which it closed, or now if it is open."},
    {"read_log", read_log, METH_O,
     "read_log($module, log, /)\n--\n\n"
     "The events that no earlier call has returned, or the start of each block that is live now."},
    {0}};

const ol_py_part ol_py_recorder_part = {.inner_functions = functions, .setup = setup};

OL_AT_LOAD void register_fork_handler(void) {
  static ol_fork_handler handler = {.mutex = &lock, .child = close_all_in_child};
  ol_fork_register(OL_FORK_OBSERVER, &handler);
}
