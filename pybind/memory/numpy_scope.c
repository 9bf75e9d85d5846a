// The context manager that makes one of onloan's NEP 49 handlers NumPy's current one, which is a
// context variable. It is in C so that Ctrl-C can't interrupt its entry or its exit.
#include "pybind/memory/numpy_handler.h"
#include "pybind/runtime/scope.h"
#include "pybind/support/places.h"

#include <onloan/facade.h>

typedef struct handler_scope {
  PyObject_HEAD
  PyObject *place; // or None
  bool is_for_tests;
  PyObject *capsule;       // of its latest handler; may be NULL
  PyObject *_Atomic token; // recognises the context that entered; NULL unless it is open
} handler_scope;

static PyObject *marker; // the ContextVar that the tokens are from

// The capsule that would serve a request to this one. Borrowed.
static PyObject *skip_cancelled(PyObject *capsule) {
  for (;;) {
    const ol_py_handler *handler = ol_py_handler_in(capsule);
    if (!handler || !handler->fallback) return capsule;
    capsule = handler->outer;
  }
}

static int set_handler(PyObject *capsule) {
  PyObject *previous = PyDataMem_SetHandler(capsule);
  Py_XDECREF(previous);
  return previous ? 0 : -1;
}

// A test leaves NumPy's arrays on the place that the program has chosen for them.
static int choose_place(const handler_scope *self, PyObject *outer, ol_place *place) {
  const ol_py_handler *handler = ol_py_handler_in(outer);
  *place = !self->is_for_tests ? ol_py_context().place : handler ? handler->place : ol_cpu_place();
  if (!ol_place_is_host(*place)) *place = ol_cpu_place();
  if (ol_py_parse_place(self->place, place) < 0) return -1;
  if (!ol_place_is_host(*place)) {
    PyErr_Format(PyExc_ValueError, "NumPy can't read memory on %s; try CUDAPinnedPlace()",
                 ol_place_name(*place));
    return -1;
  }
  // The handler could only report an unusable place as a lack of memory.
  ol_allocator *allocator = NULL;
  return ol_py_check(ol_place_allocator(*place, &allocator));
}

static PyObject *enter(PyObject *object, PyObject *Py_UNUSED(ignored)) {
  handler_scope *self = (handler_scope *)object;
  if (self->token)
    return PyErr_Format(PyExc_RuntimeError,
                        "this scope is already open; call numpy_allocator() again");
  PyObject *current = PyDataMem_GetHandler(), *outer = current ? skip_cancelled(current) : NULL;
  ol_place place;
  PyObject *capsule = outer && choose_place(self, outer, &place) == 0
                          ? ol_py_create_handler(place, self->is_for_tests, outer)
                          : NULL;
  Py_XDECREF(current);
  if (!capsule) return NULL;
  Py_XSETREF(self->capsule, capsule);
  PyObject *token = PyContextVar_Set(marker, Py_None);
  if (token && set_handler(capsule) < 0) Py_CLEAR(token);
  self->token = token;
  return token ? Py_NewRef(Py_None) : NULL;
}

// A generator's block may end inside a later scope, or in another task. Its handler is then
// cancelled instead of replaced.
static PyObject *leave(PyObject *object, PyObject *const *Py_UNUSED(args),
                       Py_ssize_t Py_UNUSED(nargs)) {
  handler_scope *self = (handler_scope *)object;
  PyObject *token = atomic_exchange(&self->token, NULL);
  if (!token) Py_RETURN_NONE;
  ol_py_handler *handler = ol_py_handler_in(self->capsule);
  PyObject *current = PyContextVar_Reset(marker, token) == 0 ? PyDataMem_GetHandler() : NULL;
  const bool is_innermost = current && (skip_cancelled(current) == self->capsule);
  if (is_innermost && set_handler(skip_cancelled(handler->outer)) == 0)
    Py_CLEAR(handler->outer);
  else
    ol_py_cancel_handler(handler);
  PyErr_Clear();
  Py_XDECREF(current);
  Py_DECREF(token);
  Py_RETURN_NONE;
}

static PyObject *inherit(PyObject *object, PyObject *Py_UNUSED(ignored)) {
  const handler_scope *self = (handler_scope *)object;
  return self->token && set_handler(self->capsule) < 0 ? NULL : Py_NewRef(Py_None);
}

static PyObject *create(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(kwargs)) {
  PyObject *place = NULL;
  int is_for_tests = 0;
  if (!PyArg_ParseTuple(args, "Op", &place, &is_for_tests)) return NULL;
  handler_scope *self = (handler_scope *)type->tp_alloc(type, 0);
  if (!self) return NULL;
  self->place = Py_NewRef(place);
  self->is_for_tests = is_for_tests;
  return (PyObject *)self;
}

static void destroy(PyObject *object) {
  handler_scope *self = (handler_scope *)object;
  PyTypeObject *type = Py_TYPE(object);
  // CPython 3.14 can raise KeyboardInterrupt between __enter__ and the block, and skips __exit__.
  if (self->token) ol_py_cancel_handler(ol_py_handler_in(self->capsule));
  Py_XDECREF(self->token);
  Py_XDECREF(self->capsule);
  Py_DECREF(self->place);
  type->tp_free(object);
  Py_DECREF(type);
}

static int setup(PyObject *module) {
  static PyMethodDef methods[] = {
      {"__enter__", enter, METH_NOARGS, "__enter__($self, /)\n--\n\nEnter the scope."},
      {"__exit__", OL_PY_FUNCTION(leave), METH_FASTCALL,
       "__exit__($self, /, *exception)\n--\n\nLeave the scope, and no other."},
      {"inherit", inherit, METH_NOARGS,
       "inherit($self, /)\n--\n\nGive the running thread the handler, if the scope is open."},
      {0}};
  PyType_Slot slots[] = {{Py_tp_doc, "HandlerScope(place, is_for_tests, /)\n--\n\n"
                                     "Within it, NumPy's arrays come from a host place."},
                         {Py_tp_new, create},
                         {Py_tp_dealloc, destroy},
                         {Py_tp_methods, methods},
                         {0}};
  PyType_Spec spec = {"onloan._core.HandlerScope", sizeof(handler_scope), 0,
                      Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};
  marker = PyContextVar_New("onloan.handler_scope", NULL);
  PyObject *type = marker ? PyType_FromSpec(&spec) : NULL;
  const int result = type ? PyModule_AddType(module, (PyTypeObject *)type) : -1;
  Py_XDECREF(type);
  return result;
}

const ol_py_part ol_py_numpy_handler_part = {.setup = setup};
