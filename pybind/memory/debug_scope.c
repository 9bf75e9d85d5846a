// Puts the debug allocator on top of whatever serves CPUPlace while a scope is open, and keeps its
// reports for the scope to raise.
#include "pybind/runtime/scope.h"
#include "pybind/support/locks.h"

#include "memory/allocators/debug.h"
#include "memory/facade/facade.h"
#include "memory/os/fork.h"
#include "memory/util/arithmetic.h"

enum { QUARANTINE_SIZE = 64 << 20, MAX_REPORTS = 16 };

// A debug allocator lives for ever, since its blocks may outlive the scope.
typedef struct layer {
  ol_allocator *base, *debug;
  bool is_default;
  struct layer *next;
} layer;

static layer *_Atomic layers;

// Reports come from any thread, and from a signal handler, so they need no malloc.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char reports[MAX_REPORTS][OL_DEBUG_MESSAGE_CAPACITY];
static size_t report_count; // may exceed MAX_REPORTS
static _Atomic int open_scopes;
static int inherited_scopes; // from the parent process; a forked worker never closes them

static void keep_report(void *Py_UNUSED(context), const char *message) {
  pthread_mutex_lock(&lock);
  const bool will_be_raised = open_scopes > inherited_scopes;
  if (will_be_raised && report_count < MAX_REPORTS)
    (void)snprintf(reports[report_count], sizeof reports[0], "%s", message);
  report_count += will_be_raised;
  pthread_mutex_unlock(&lock);
  if (!will_be_raised) ol_debug_abort(message);
}

// An installed allocator gets no quarantine: its owner may destroy it once its blocks are freed.
static void set_quarantine(const layer *self, bool is_on) {
  ol_debug_set_quarantine(self->debug, is_on && self->is_default ? QUARANTINE_SIZE : 0);
}

// Under the facade's lock.
static ol_status decorate(ol_allocator *base, bool is_default, ol_allocator **decorated) {
  layer *found = layers;
  while (found && found->base != base) found = found->next;
  if (!found) {
    const ol_guard_options options = {.memory = is_default ? OL_MEMORY_PAGEABLE : OL_MEMORY_HOST,
                                      .report = keep_report};
    found = malloc(sizeof *found);
    if (!found) return ol_fail(OL_ERROR_MEMORY, "out of memory for a debug allocator");
    *found = (layer){.base = base, .is_default = is_default, .next = layers};
    const ol_status status = ol_debug_create_for_place(base, &options, &found->debug);
    if (status != OL_OK) {
      free(found);
      return status;
    }
    layers = found;
  }
  set_quarantine(found, true);
  *decorated = found->debug;
  return OL_OK;
}

// Counts one scope fewer, and moves its reports into `text`, one to a line.
static size_t take_reports(size_t earlier_reports, char *text) {
  size_t length = 0;
  pthread_mutex_lock(&lock);
  if (--open_scopes < inherited_scopes) inherited_scopes = open_scopes;
  const size_t kept = open_scopes ? OL_MIN(earlier_reports, report_count) : 0;
  size_t i = kept;
  for (; i < OL_MIN(report_count, MAX_REPORTS); i++)
    length += (size_t)snprintf(text + length, sizeof reports[0] + 1, "%s\n", reports[i]);
  if (i < report_count)
    length += (size_t)snprintf(text + length, sizeof reports[0], "%zu more\n", report_count - i);
  report_count = kept;
  pthread_mutex_unlock(&lock);
  return length;
}

// `state` is a list that takes the reports, and what had happened when the scope opened.
static PyObject *close_debug_scope(PyObject *state, PyObject *Py_UNUSED(args)) {
  static char text[sizeof reports + sizeof reports[0]];
  PyObject *found = NULL;
  unsigned long long since = 0;
  Py_ssize_t earlier_reports = 0;
  int outer_side = 0;
  if (!PyArg_ParseTuple(state, "OKni", &found, &since, &earlier_reports, &outer_side)) return NULL;
  ol_status status = OL_OK;
  ol_py_lock(OL_PY_DEBUG_SCOPES);
  if (open_scopes == 1 || outer_side >= 0)
    ol_debug_guard_side = open_scopes == 1 ? OL_GUARD_LARGE_BLOCKS : (ol_guard_side)outer_side;
  if (open_scopes == 1) status = ol_place_decorate(ol_cpu_place(), NULL);
  for (const layer *each = layers; each; each = each->next) {
    set_quarantine(each, open_scopes > 1);
    ol_debug_check(each->debug, since);
  }
  const size_t length = take_reports((size_t)earlier_reports, text);
  PyObject *lines = PyUnicode_DecodeUTF8(text, (Py_ssize_t)length, "replace");
  ol_py_unlock(OL_PY_DEBUG_SCOPES);
  const bool is_kept = ol_py_check(status) == 0 && lines && PyList_Append(found, lines) == 0;
  Py_XDECREF(lines);
  return is_kept ? Py_NewRef(Py_None) : NULL;
}

static PyObject *open_debug_scope(PyObject *Py_UNUSED(module), PyObject *args) {
  static PyMethodDef on_exit = {"close_debug_scope", close_debug_scope, METH_VARARGS};
  PyObject *exits = NULL, *found = NULL;
  int side = 0;
  if (!PyArg_ParseTuple(args, "O!O!i", &PyList_Type, &exits, &PyList_Type, &found, &side))
    return NULL;
  pthread_mutex_lock(&lock);
  const size_t earlier_reports = report_count;
  pthread_mutex_unlock(&lock);
  PyObject *state =
      Py_BuildValue("OKni", found, (unsigned long long)ol_debug_sequence(),
                    (Py_ssize_t)earlier_reports, side ? (int)ol_debug_guard_side : -1);
  const int added = state ? ol_py_on_exit(exits, &on_exit, state) : -1;
  Py_XDECREF(state);
  if (added < 0) return NULL;
  // The callback counts one scope fewer, even if this fails.
  ol_py_lock(OL_PY_DEBUG_SCOPES);
  const ol_status status = open_scopes++ ? OL_OK : ol_place_decorate(ol_cpu_place(), decorate);
  if (side) ol_debug_guard_side = (ol_guard_side)side;
  if (status == OL_OK) ol_debug_catch_segfaults();
  ol_py_unlock(OL_PY_DEBUG_SCOPES);
  return ol_py_check(status) < 0 ? NULL : Py_NewRef(Py_None);
}

static PyObject *swap_debug_output(PyObject *Py_UNUSED(module), PyObject *file) {
  const int descriptor = PyObject_AsFileDescriptor(file);
  return descriptor < 0 ? NULL : PyLong_FromLong(atomic_exchange(&ol_debug_output, descriptor));
}

static void reset_in_child(void) {
  inherited_scopes = open_scopes;
  report_count = 0;
}

static PyMethodDef functions[] = {
    {"open_debug_scope", open_debug_scope, METH_VARARGS,
     "open_debug_scope($module, exits, reports, guard, /)\n--\n\n"
     "Serve CPUPlace through the debug allocator. When the scope ends, check the blocks and\n"
     "append the text of the reports, one to a line. `guard` is an ol_guard_side, or 0 to keep "
     "it."},
    {"swap_debug_output", swap_debug_output, METH_O,
     "swap_debug_output($module, descriptor, /)\n--\n\n"
     "Write fatal reports to this file descriptor, and return the previous one."},
    {0}};

const ol_py_part ol_py_debug_scope_part = {.inner_functions = functions};

OL_AT_LOAD void register_fork_handler(void) {
  static ol_fork_handler handler = {.mutex = &lock, .child = reset_in_child};
  ol_fork_register(OL_FORK_OBSERVER, &handler);
}
