#include "pybind/runtime/scope.h"

#include "pybind/support/places.h"

#include <onloan/facade.h>

// Immutable, since tasks that were started inside it share it.
typedef struct scope {
  PyObject_HEAD
  ol_context context;  // owns the tracer
  const void *manager; // the context manager that entered it; only compared
  struct scope *outer;
} scope;

_Atomic size_t ol_py_live_scopes;

static PyTypeObject *scope_type;
static PyObject *current_scope; // a ContextVar that holds a scope or None

// A borrowed reference, which the thread's own contextvars.Context keeps alive.
static scope *find_current(void) {
  PyObject *value = NULL;
  PyContextVar_Get(current_scope, NULL, &value);
  Py_XDECREF(value);
  return value && Py_IS_TYPE(value, scope_type) ? (scope *)value : NULL;
}

ol_context ol_py_scoped_context(void) {
  const scope *current = find_current();
  return current ? current->context : (ol_context){.place = ol_cpu_place()};
}

// Tasks that start one another make a chain of any length, which must not end by recursion. So the
// first scope of a chain to die drops the others, and each of those leaves it the next.
static void destroy(PyObject *object) {
  static OL_THREAD_LOCAL scope **next_to_drop;
  scope *self = (scope *)object, *outer = self->outer;
  ol_tracer_release(self->context.tracer);
  ol_py_live_scopes--;
  PyObject_Free(self);
  Py_DECREF(scope_type);
  if (next_to_drop) {
    *next_to_drop = outer;
    return;
  }
  next_to_drop = &outer;
  while (outer) Py_CLEAR(outer);
  next_to_drop = NULL;
}

static int make_current(scope *value) {
  PyObject *token = PyContextVar_Set(current_scope, value ? (PyObject *)value : Py_None);
  Py_XDECREF(token);
  return token ? 0 : -1;
}

static PyObject *enter_scope(PyObject *Py_UNUSED(module), PyObject *args) {
  PyObject *manager = NULL, *place = NULL, *resumed = NULL;
  int is_guard = 0;
  if (!PyArg_ParseTuple(args, "OpOO", &manager, &is_guard, &place, &resumed)) return NULL;
  ol_context context = ol_py_context();
  ol_allocator *usable = NULL;
  if (ol_py_parse_place(place, &context.place) < 0) return NULL;
  if (place != Py_None && ol_py_check(ol_place_allocator(context.place, &usable)) < 0) return NULL;
  context.no_grad = context.no_grad || !is_guard;
  if (!is_guard)
    ol_tracer_retain(context.tracer);
  else if (Py_IS_TYPE(resumed, scope_type))
    context.tracer = ol_tracer_retain(((scope *)resumed)->context.tracer);
  else if (ol_py_check(ol_tracer_create(&context.tracer)) < 0)
    return NULL;

  scope *entered = PyObject_New(scope, scope_type);
  if (!entered) {
    ol_tracer_release(context.tracer);
    return NULL;
  }
  ol_py_live_scopes++;
  entered->context = context;
  entered->manager = manager;
  entered->outer = (scope *)Py_XNewRef(find_current());
  if (make_current(entered) < 0) Py_CLEAR(entered);
  return (PyObject *)entered;
}

// Also leaves the scopes that suspended generators have left open inside it.
static PyObject *exit_scope(PyObject *Py_UNUSED(module), PyObject *manager) {
  const scope *entered = find_current();
  while (entered && entered->manager != manager) entered = entered->outer;
  if (entered && make_current(entered->outer) < 0) return NULL;
  Py_RETURN_NONE;
}

static int setup(PyObject *Py_UNUSED(module)) {
  PyType_Slot slots[] = {{Py_tp_dealloc, destroy}, {0}};
  PyType_Spec spec = {"onloan._core.Scope", sizeof(scope), 0,
                      Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
  scope_type = (PyTypeObject *)PyType_FromSpec(&spec);
  current_scope = scope_type ? PyContextVar_New("onloan.scope", NULL) : NULL;
  return current_scope ? 0 : -1;
}

static PyMethodDef functions[] = {
    {"enter_scope", enter_scope, METH_VARARGS,
     "enter_scope($module, manager, is_guard, place, resumed, /)\n--\n\n"
     "Enter a guard's or a no_grad's scope. A guard keeps the tracer of the scope `resumed`."},
    {"exit_scope", exit_scope, METH_O,
     "exit_scope($module, manager, /)\n--\n\nLeave the scope that `manager` entered last."},
    {0}};

const ol_py_part ol_py_scope_part = {.inner_functions = functions, .setup = setup};
