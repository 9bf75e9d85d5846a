// Makes one of onloan's NEP 49 handlers NumPy's current one, which is a context variable, for the
// length of a scope.
#include "pybind/memory/numpy_handler.h"
#include "pybind/runtime/scope.h"
#include "pybind/support/places.h"

#include <onloan/facade.h>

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
static int choose_place(PyObject *given, bool is_for_tests, PyObject *outer, ol_place *place) {
  const ol_py_handler *handler = ol_py_handler_in(outer);
  *place = !is_for_tests ? ol_py_context().place : handler ? handler->place : ol_cpu_place();
  if (!ol_place_is_host(*place)) *place = ol_cpu_place();
  if (ol_py_parse_place(given, place) < 0) return -1;
  if (!ol_place_is_host(*place)) {
    PyErr_Format(PyExc_ValueError, "NumPy can't read memory on %s; try CUDAPinnedPlace()",
                 ol_place_name(*place));
    return -1;
  }
  // The handler could only report an unusable place as a lack of memory.
  ol_allocator *allocator = NULL;
  return ol_py_check(ol_place_allocator(*place, &allocator));
}

// A generator's block may end inside a later scope, or in another task. Its handler is then
// cancelled instead of replaced.
static PyObject *close_handler(PyObject *capsule, PyObject *args) {
  ol_py_handler *handler = ol_py_handler_in(capsule);
  handler->is_closed = true;
  PyObject *current = PyTuple_GET_ITEM(args, 1) == Py_True ? PyDataMem_GetHandler() : NULL;
  const bool is_innermost = current && skip_cancelled(current) == capsule;
  if (is_innermost && set_handler(skip_cancelled(handler->outer)) == 0)
    Py_CLEAR(handler->outer);
  else
    ol_py_cancel_handler(handler);
  Py_XDECREF(current);
  return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyObject *open_handler(PyObject *Py_UNUSED(module), PyObject *args) {
  static PyMethodDef on_exit = {"close_handler", close_handler, METH_VARARGS};
  PyObject *exits = NULL, *given = NULL;
  int is_for_tests = 0;
  if (!PyArg_ParseTuple(args, "O!Op", &PyList_Type, &exits, &given, &is_for_tests)) return NULL;
  PyObject *current = PyDataMem_GetHandler(), *outer = current ? skip_cancelled(current) : NULL;
  ol_place place;
  PyObject *capsule = outer && choose_place(given, is_for_tests, outer, &place) == 0
                          ? ol_py_create_handler(place, is_for_tests, outer)
                          : NULL;
  Py_XDECREF(current);
  if (capsule && (ol_py_on_exit(exits, &on_exit, capsule) < 0 || set_handler(capsule) < 0))
    Py_CLEAR(capsule);
  return capsule;
}

static PyObject *is_handler_open(PyObject *Py_UNUSED(module), PyObject *capsule) {
  return PyBool_FromLong(!ol_py_handler_in(capsule)->is_closed);
}

static PyObject *inherit_handler(PyObject *Py_UNUSED(module), PyObject *capsule) {
  return set_handler(capsule) < 0 ? NULL : Py_NewRef(Py_None);
}

static PyMethodDef functions[] = {
    {"open_handler", open_handler, METH_VARARGS,
     "open_handler($module, exits, place, is_for_tests, /)\n--\n\n"
     "Until the scope ends, NumPy's arrays come from a host place. Returns the handler."},
    {"is_handler_open", is_handler_open, METH_O,
     "is_handler_open($module, handler, /)\n--\n\nWhether its scope has yet to end."},
    {"inherit_handler", inherit_handler, METH_O,
     "inherit_handler($module, handler, /)\n--\n\nGive it to the running thread."},
    {0}};

const ol_py_part ol_py_numpy_handler_part = {.inner_functions = functions};
