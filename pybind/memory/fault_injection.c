// A fault injector on the places, for the length of a testing scope.
#include "pybind/runtime/scope.h"
#include "pybind/support/places.h"

#include "memory/allocators/fault_injection.h"

#define CAPSULE_NAME "onloan.injector"

static void destroy(PyObject *capsule) { free(PyCapsule_GetPointer(capsule, CAPSULE_NAME)); }

// `state` is the capsule, and the object that takes the findings.
static PyObject *close_injection(PyObject *state, PyObject *Py_UNUSED(args)) {
  ol_injector *self = PyCapsule_GetPointer(PyTuple_GET_ITEM(state, 0), CAPSULE_NAME);
  ol_injector_attach(self, false);
  return PyObject_CallFunction(PyTuple_GET_ITEM(state, 1), "Knziz", (unsigned long long)self->seen,
                               (Py_ssize_t)self->size, self->caller.file, self->caller.line,
                               self->caller.function);
}

static PyObject *open_injection(PyObject *Py_UNUSED(module), PyObject *args) {
  static PyMethodDef on_exit = {"close_injection", close_injection, METH_VARARGS};
  Py_ssize_t nth = 0;
  PyObject *exits = NULL, *given_place = NULL, *report = NULL;
  ol_place place = ol_cpu_place();
  if (!PyArg_ParseTuple(args, "O!nOO", &PyList_Type, &exits, &nth, &given_place, &report) ||
      ol_py_parse_place(given_place, &place) < 0)
    return NULL;
  ol_injector *self = malloc(sizeof *self);
  if (!self) return PyErr_NoMemory();
  *self = (ol_injector){.is_everywhere = given_place == Py_None,
                        .place = place,
                        .nth = (uint64_t)nth,
                        .count = nth > 0};
  PyObject *capsule = PyCapsule_New(self, CAPSULE_NAME, destroy);
  if (!capsule) free(self);
  PyObject *state = Py_BuildValue("NO", capsule, report);
  const bool is_added = state && ol_py_on_exit(exits, &on_exit, state) == 0;
  if (is_added) ol_injector_attach(self, true);
  Py_XDECREF(state);
  return is_added ? Py_NewRef(Py_None) : NULL;
}

static PyMethodDef functions[] = {
    {"open_injection", open_injection, METH_VARARGS,
     "open_injection($module, exits, nth, place, report, /)\n--\n\n"
     "Count the requests on `place`, or on every place, and fail the nth. 0 fails none.\n\n"
     "When the scope ends, `report` gets the count, and the failed request's size, file, line\n"
     "and function."},
    {0}};

const ol_py_part ol_py_fault_injection_part = {.inner_functions = functions};
