// Every `with` block of onloan's is entered and left here, in C, where Ctrl-C can't interrupt.
//
// Take `with guard(place): with no_leaks(): ...`. Each `__enter__` makes an entry and puts it at
// the head of a list, which a context variable holds. The guard's entry has settings, which
// operators read from the list. The other has exit callbacks, as an ExitStack does: close the log,
// put NumPy's handler back, check for leaks. `__exit__` finds its own entry in the running
// context's list, so one scope can serve many threads at once. It takes that entry out and runs its
// callbacks, last first. Those in C always finish. Those in Python only check, so an interrupt
// there leaves nothing open.
//
// Tasks share the list that they were started with, so leaving gives the running context a new
// list. A generator's block may end in another context than it began in, whose list is then out of
// reach. Such an entry is cancelled: it stays in the lists, and has no effect.
#include "pybind/runtime/scope.h"

#include "pybind/support/arguments.h"
#include "pybind/support/cpython_compat.h"
#include "pybind/support/places.h"

#include <onloan/facade.h>

typedef struct settings {
  bool is_guard, no_grad, has_place;
  ol_place place;
  ol_tracer *tracer; // owned; may be NULL
} settings;

// One call of __enter__.
typedef struct entry {
  PyObject_HEAD
  settings given;
  _Atomic bool cancelled;
  PyObject *token; // only to recognise the context that entered; NULL once it is left
  PyObject *exits; // a list of the callbacks that have yet to run, or NULL
} entry;

// Immutable.
typedef struct list_node {
  PyObject_HEAD
  entry *entered;
  struct list_node *outer;
  ol_context context;   // of the whole list, unless an entry has been cancelled since
  size_t cancellations; // their number at that time
} list_node;

typedef struct scope {
  PyObject_HEAD
  settings given;
  PyObject *open;          // a set of the entries that have not been left
  _Atomic size_t unplaced; // exits from contexts that had none of them
  PyObject *suspended;     // if it is resumable, a list of the entries that were open inside it
} scope;

_Atomic size_t ol_py_live_scopes;

static _Atomic size_t cancellations;
static PyTypeObject *entry_type, *node_type;
static PyObject *current_list; // a ContextVar that holds a list_node or None

// A borrowed reference, which the thread's own contextvars.Context keeps alive.
static list_node *find_current(void) {
  PyObject *value = NULL;
  PyContextVar_Get(current_list, NULL, &value);
  Py_XDECREF(value);
  return value && Py_IS_TYPE(value, node_type) ? (list_node *)value : NULL;
}

static bool is_stale(const list_node *node) { return node->cancellations != cancellations; }

static ol_context context_of(const list_node *node) {
  if (!node) return (ol_context){.place = ol_cpu_place()};
  if (!is_stale(node)) return node->context;
  ol_context context = {.place = ol_cpu_place()};
  for (bool has_place = false; node; node = node->outer) {
    const settings *given = &node->entered->given;
    if (node->entered->cancelled) continue;
    if (!has_place && given->has_place) context.place = given->place;
    has_place |= given->has_place;
    if (!context.tracer) context.tracer = given->tracer;
    context.no_grad |= given->no_grad;
  }
  return context;
}

ol_context ol_py_scoped_context(void) { return context_of(find_current()); }

// Replaces `*list` with a longer one.
static int push(list_node **list, entry *entered) {
  list_node *node = PyObject_New(list_node, node_type);
  if (!node) return -1;
  node->cancellations = cancellations;
  node->context = context_of(*list);
  node->entered = (entry *)Py_NewRef(entered);
  node->outer = *list;
  *list = node;
  if (entered->cancelled) return 0;
  if (entered->given.has_place) node->context.place = entered->given.place;
  if (entered->given.is_guard) node->context.tracer = entered->given.tracer;
  node->context.no_grad |= entered->given.no_grad;
  return 0;
}

// Appends the entries in force from `node` up to `end` to a Python list, innermost first.
static int collect(const list_node *node, const list_node *end, PyObject *entries) {
  for (; node != end; node = node->outer)
    if (!node->entered->cancelled && PyList_Append(entries, (PyObject *)node->entered) < 0)
      return -1;
  return 0;
}

// Moves what `collect` found onto `*list`.
static int push_all(list_node **list, PyObject *entries) {
  for (Py_ssize_t i = PyList_GET_SIZE(entries); i-- > 0;)
    if (push(list, (entry *)PyList_GET_ITEM(entries, i)) < 0) return -1;
  return PyList_SetSlice(entries, 0, PY_SSIZE_T_MAX, NULL);
}

static int push_again(list_node **list, const list_node *node, const list_node *end) {
  if (node == end) return 0;
  PyObject *entries = PyList_New(0);
  const bool pushed = entries && collect(node, end, entries) == 0 && push_all(list, entries) == 0;
  Py_XDECREF(entries);
  return pushed ? 0 : -1;
}

// Returns the token.
static PyObject *make_current(list_node *list) {
  return PyContextVar_Set(current_list, list ? (PyObject *)list : Py_None);
}

static void cancel(entry *entered) {
  if (atomic_exchange(&entered->cancelled, true)) return;
  cancellations++;
  ol_py_live_scopes--;
}

int ol_py_on_exit(PyObject *exits, PyMethodDef *callback, PyObject *state) {
  PyObject *bound = PyCFunction_New(callback, state);
  const int result = bound ? PyList_Append(exits, bound) : -1;
  Py_XDECREF(bound);
  return result;
}

// Every callback runs, whatever is pending or is raised. The last exception is left pending.
static void run_exits(entry *entered, bool has_failed, bool is_own_context) {
  PyObject *exits = entered->exits;
  if (!exits) return;
  entered->exits = NULL;
  PyObject *error = PyErr_GetRaisedException();
  for (Py_ssize_t i = PyList_GET_SIZE(exits); i-- > 0;) {
    if (ol_py_discard(PyObject_CallFunctionObjArgs(PyList_GET_ITEM(exits, i),
                                                   has_failed || error ? Py_True : Py_False,
                                                   is_own_context ? Py_True : Py_False, NULL)) == 0)
      continue;
    PyObject *later = PyErr_GetRaisedException();
    if (error) PyException_SetContext(later, error);
    error = later;
  }
  Py_DECREF(exits);
  if (error) PyErr_SetRaisedException(error);
}

static entry *create_entry(const settings *given) {
  ol_allocator *usable = NULL;
  if (given->has_place && ol_py_check(ol_place_allocator(given->place, &usable)) < 0) return NULL;
  entry *self = PyObject_New(entry, entry_type);
  if (!self) return NULL;
  ol_py_live_scopes++;
  self->given = *given;
  self->cancelled = false;
  self->token = self->exits = NULL;
  if (given->is_guard && !ol_tracer_retain(given->tracer) &&
      ol_py_check(ol_tracer_create(&self->given.tracer)) < 0)
    Py_CLEAR(self);
  return self;
}

// Returns what `with ... as` binds.
static PyObject *start_effects(scope *self, entry *entered) {
  if (self->given.is_guard || self->given.no_grad) Py_RETURN_NONE;
  entered->exits = PyList_New(0);
  return entered->exits ? PyObject_CallMethod((PyObject *)self, "_open", "O", entered->exits)
                        : NULL;
}

static int add_to_context(scope *self, entry *entered) {
  list_node *current = (list_node *)Py_XNewRef(find_current());
  list_node *list = current && !is_stale(current) ? (list_node *)Py_NewRef(current) : NULL;
  if ((list || push_again(&list, current, NULL) == 0) && push(&list, entered) == 0 &&
      (!self->suspended || push_all(&list, self->suspended) == 0) &&
      PySet_Add(self->open, (PyObject *)entered) == 0) {
    entered->token = make_current(list);
    if (!entered->token) PySet_Discard(self->open, (PyObject *)entered);
  }
  Py_XDECREF(list);
  Py_XDECREF(current);
  return entered->token ? 0 : -1;
}

static PyObject *enter(PyObject *object, PyObject *Py_UNUSED(ignored)) {
  scope *self = (scope *)object;
  entry *entered = create_entry(&self->given);
  if (!entered) return NULL;
  PyObject *result = start_effects(self, entered);
  if (result && add_to_context(self, entered) < 0) Py_CLEAR(result);
  if (!result) run_exits(entered, true, true);
  Py_DECREF(entered);
  return result;
}

// Takes `found` out of the running context's list, `current`. Fails if another context entered it.
static int remove_node(const scope *self, const list_node *current, const list_node *found) {
  list_node *list = (list_node *)Py_XNewRef(found->outer);
  PyObject *token = NULL;
  if ((self->suspended ? collect(current, found, self->suspended)
                       : push_again(&list, current, found)) == 0 &&
      PyContextVar_Reset(current_list, found->entered->token) == 0)
    token = list == find_current() ? Py_NewRef(Py_None) : make_current(list);
  Py_XDECREF(list);
  Py_XDECREF(token);
  return token ? 0 : -1;
}

static void abandon_open_entries(const scope *self, bool cancels, bool has_failed) {
  for (Py_ssize_t left = PySet_Size(self->open); left > 0; left--) {
    entry *entered = (entry *)PySet_Pop(self->open);
    if (!entered) break;
    if (cancels || entered->exits) cancel(entered);
    Py_CLEAR(entered->token);
    run_exits(entered, has_failed, false);
    Py_DECREF(entered);
  }
}

static PyObject *leave(PyObject *object, PyObject *const *args, Py_ssize_t nargs) {
  scope *self = (scope *)object;
  const bool has_failed = nargs && args[0] != Py_None;
  list_node *current = (list_node *)Py_XNewRef(find_current());
  const list_node *found = current;
  while (found && PySet_Discard(self->open, (PyObject *)found->entered) <= 0) found = found->outer;
  if (found) {
    const bool is_removed = remove_node(self, current, found) == 0;
    if (!is_removed) {
      ol_py_forgive(PyExc_Exception);
      cancel(found->entered);
    }
    Py_CLEAR(found->entered->token);
    run_exits(found->entered, has_failed, is_removed);
  } else {
    self->unplaced++;
  }
  // Which entries those exits were for is certain only once no other is open.
  if (self->unplaced && self->unplaced >= (size_t)PySet_Size(self->open)) {
    self->unplaced = 0;
    abandon_open_entries(self, true, has_failed);
  }
  Py_XDECREF(current);
  return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyObject *create_scope(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
  static char *names[] = {"is_guard", "no_grad", "place", "resumable", NULL};
  PyObject *place = NULL;
  int is_guard = 0, no_grad = 0, resumable = 0;
  if (!PyArg_ParseTupleAndKeywords(args, kwargs, "|ppOp", names, &is_guard, &no_grad, &place,
                                   &resumable))
    return NULL;
  scope *self = (scope *)type->tp_alloc(type, 0);
  if (!self) return NULL;
  self->given = (settings){is_guard, no_grad, ol_py_is_given(place)};
  self->open = PySet_New(NULL);
  if (self->open && resumable) self->suspended = PyList_New(0);
  if (!self->open || (resumable && !self->suspended) ||
      ol_py_parse_place(place, &self->given.place) < 0 ||
      (resumable && is_guard && ol_py_check(ol_tracer_create(&self->given.tracer)) < 0))
    Py_CLEAR(self);
  return (PyObject *)self;
}

static void free_object(PyObject *object) {
  PyTypeObject *type = Py_TYPE(object);
  type->tp_free(object);
  Py_DECREF(type);
}

static void destroy_scope(PyObject *object) {
  scope *self = (scope *)object;
  // CPython 3.14 can raise KeyboardInterrupt between __enter__ and the block. It then calls no
  // __exit__, and releases the scope as the exception passes.
  if (self->open && PySet_GET_SIZE(self->open)) {
    PyObject *error = PyErr_GetRaisedException();
    abandon_open_entries(self, error != NULL, true);
    if (PyErr_Occurred()) PyErr_WriteUnraisable(NULL);
    if (error) PyErr_SetRaisedException(error);
  }
  Py_XDECREF(self->open);
  Py_XDECREF(self->suspended);
  ol_tracer_release(self->given.tracer);
  free_object(object);
}

static void destroy_entry(PyObject *object) {
  entry *self = (entry *)object;
  if (!self->cancelled) ol_py_live_scopes--;
  ol_tracer_release(self->given.tracer);
  free_object(object);
}

// Tasks that start one another make a list of any length, which must not be freed by recursion. So
// the first node to die releases the others, and each of those hands it the next.
static void destroy_node(PyObject *object) {
  static OL_THREAD_LOCAL list_node **next_to_release;
  list_node *outer = ((list_node *)object)->outer;
  Py_DECREF(((list_node *)object)->entered);
  free_object(object);
  if (next_to_release) {
    *next_to_release = outer;
    return;
  }
  next_to_release = &outer;
  while (outer) Py_CLEAR(outer);
  next_to_release = NULL;
}

static PyTypeObject *create_private_type(const char *name, int size, destructor destroy) {
  PyType_Slot slots[] = {{Py_tp_dealloc, destroy}, {0}};
  PyType_Spec spec = {name, size, 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
  return (PyTypeObject *)PyType_FromSpec(&spec);
}

static int setup(PyObject *module) {
  static PyMethodDef methods[] = {
      {"__enter__", enter, METH_NOARGS, "__enter__($self, /)\n--\n\nEnter the scope."},
      {"__exit__", OL_PY_FUNCTION(leave), METH_FASTCALL,
       "__exit__($self, /, *exception)\n--\n\nLeave the scope, and no other."},
      {0}};
  PyType_Slot slots[] = {
      {Py_tp_doc, "BaseScope(is_guard=False, no_grad=False, place=None, resumable=False)\n--\n\n"
                  "A context manager whose exit Ctrl-C can't interrupt.\n\n"
                  "One that is neither a guard nor a no_grad calls `self._open(exits)` on entry.\n"
                  "That appends callbacks, which get `has_failed` and `is_own_context` on exit.\n\n"
                  "A resumable one is for the turns of one generator: it keeps its automatic\n"
                  "names, and the scopes that are open inside it, from one turn to the next."},
      {Py_tp_new, create_scope},
      {Py_tp_dealloc, destroy_scope},
      {Py_tp_methods, methods},
      {0}};
  PyType_Spec spec = {"onloan._core.BaseScope", sizeof(scope), 0,
                      Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};
  entry_type = create_private_type("onloan._core.ScopeEntry", sizeof(entry), destroy_entry);
  if (entry_type)
    node_type = create_private_type("onloan._core.ScopeList", sizeof(list_node), destroy_node);
  if (node_type) current_list = PyContextVar_New("onloan.scope", NULL);
  PyObject *type = current_list ? PyType_FromSpec(&spec) : NULL;
  const int result = type ? PyModule_AddType(module, (PyTypeObject *)type) : -1;
  Py_XDECREF(type);
  return result;
}

const ol_py_part ol_py_scope_part = {.setup = setup};
