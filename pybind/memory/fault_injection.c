// Fails a chosen request, for onloan.testing. It acts at the top of a place's chain, so neither a
// cache nor the limit's second attempt can hide the failure, whatever allocator is installed.
#include "pybind/memory/source_lines.h"
#include "pybind/support/places.h"

#include "memory/core/hooks.h"
#include "memory/os/fork.h"
#include "memory/util/list.h"

#include <inttypes.h>

#define CAPSULE_NAME "onloan.injection"

typedef struct injection {
  ol_link link;
  bool is_open, is_everywhere;
  ol_place place;
  uint64_t nth, seen;
  size_t size; // of the request that failed
  ol_py_line line;
} injection;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static ol_list injections;
static _Atomic int open_count;

static ol_status admit(ol_place place, size_t size) {
  if (!open_count) return OL_OK;
  const ol_py_line line = ol_py_find_user_line();
  uint64_t failed = 0;
  pthread_mutex_lock(&lock);
  for (ol_link *link = injections.first; link; link = link->next) {
    injection *self = (injection *)link;
    const bool applies = self->is_everywhere || ol_place_equal(self->place, place);
    if (!applies || ++self->seen != self->nth) continue;
    failed = self->nth;
    self->size = size;
    self->line = line;
  }
  pthread_mutex_unlock(&lock);
  if (!failed) return OL_OK;
  return ol_fail(OL_ERROR_MEMORY,
                 "can't allocate %zu bytes on %s: fault injection failed request %" PRIu64, size,
                 ol_place_name(place), failed);
}

// Under the lock.
static void set_open(injection *self, bool is_open) {
  if (self->is_open == is_open) return;
  self->is_open = is_open;
  if (is_open)
    ol_list_push(&injections, &self->link);
  else
    ol_list_remove(&injections, &self->link);
  open_count += is_open ? 1 : -1;
  ol_observing += is_open ? 1 : -1;
}

static void lock_and_set_open(injection *self, bool is_open) {
  pthread_mutex_lock(&lock);
  set_open(self, is_open);
  pthread_mutex_unlock(&lock);
}

static void destroy(PyObject *capsule) {
  injection *self = PyCapsule_GetPointer(capsule, CAPSULE_NAME);
  lock_and_set_open(self, false);
  free(self);
}

static PyObject *open_injection(PyObject *Py_UNUSED(module), PyObject *args) {
  Py_ssize_t nth = 0;
  PyObject *place_argument = NULL;
  ol_place place = ol_cpu_place();
  if (!PyArg_ParseTuple(args, "nO", &nth, &place_argument) ||
      ol_py_parse_place(place_argument, &place) < 0)
    return NULL;
  injection *self = malloc(sizeof *self);
  if (!self) return PyErr_NoMemory();
  *self =
      (injection){.is_everywhere = place_argument == Py_None, .place = place, .nth = (uint64_t)nth};
  PyObject *capsule = PyCapsule_New(self, CAPSULE_NAME, destroy);
  if (capsule)
    lock_and_set_open(self, true);
  else
    free(self);
  return capsule;
}

static PyObject *close_injection(PyObject *Py_UNUSED(module), PyObject *capsule) {
  injection *self = PyCapsule_GetPointer(capsule, CAPSULE_NAME);
  if (!self) return NULL;
  lock_and_set_open(self, false);
  return Py_BuildValue("KnOiO", (unsigned long long)self->seen, (Py_ssize_t)self->size,
                       OL_PY_LINE_FIELDS(self->line));
}

// Otherwise one request would fail in each process.
static void close_all_in_child(void) {
  while (injections.first) set_open((injection *)injections.first, false);
}

static int setup(PyObject *Py_UNUSED(module)) {
  ol_hooks.admit = admit;
  return 0;
}

static PyMethodDef functions[] = {
    {"open_injection", open_injection, METH_VARARGS,
     "open_injection($module, nth, place, /)\n--\n\n"
     "Count the requests on `place`, or on every place, and fail the nth. 0 fails none."},
    {"close_injection", close_injection, METH_O,
     "close_injection($module, injection, /)\n--\n\n"
     "Stop. Returns the count, and the failed request's size, file, line and function."},
    {0}};

const ol_py_part ol_py_fault_injection_part = {.inner_functions = functions, .setup = setup};

OL_AT_LOAD void register_fork_handler(void) {
  static ol_fork_handler handler = {.mutex = &lock, .child = close_all_in_child};
  ol_fork_register(OL_FORK_OBSERVER, &handler);
}
