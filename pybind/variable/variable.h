// Variable objects. pybind/methods/type.c lists their methods.
#pragma once

#include "pybind/support/core.h"

typedef struct ol_py_variable {
  PyObject_HEAD
  ol_tensor *tensor; // aligned, in native byte order, and never replaced
  PyObject *name;    // NULL until it is given or asked for
  int64_t serial;    // from a guard's tracer, for the automatic name; otherwise -1
  PyObject *weak_references;
  bool is_element;
  PyObject *gc_proxy; // usually NULL, and then the next two are undefined
  struct ol_py_variable *next_sharer, **sharer_link;
} ol_py_variable;

// It can't be subclassed.
extern PyTypeObject *ol_py_variable_type;

static inline bool ol_py_is_variable(const PyObject *object) {
  return object->ob_type == ol_py_variable_type;
}

// Whether it is the read-only copy of one element that indexing gives. Like NumPy's scalars, it
// hashes by value, and an in-place operator makes a new Variable.
static inline bool ol_py_is_element(const PyObject *variable) {
  return ((const ol_py_variable *)variable)->is_element;
}

// A borrowed reference.
static inline ol_tensor *ol_py_tensor(const PyObject *variable) {
  return ((const ol_py_variable *)variable)->tensor;
}

// Steals the reference to `tensor`, even on failure. Returns NULL for NULL, so that it can take
// the result of a call that has raised.
PyObject *ol_py_variable_steal(ol_tensor *tensor);

// Wraps a C call's result or raises its error: `ol_py_result(ol_tensor_detach(x, &view), &view)`.
static inline PyObject *ol_py_result(ol_status status, ol_tensor *const *tensor) {
  return OL_LIKELY(status == OL_OK) ? ol_py_variable_steal(*tensor) : ol_py_raise(status);
}

void ol_py_variable_dealloc(PyObject *self);
int ol_py_variable_traverse(PyObject *self, visitproc visit, void *arg);

// A new reference to the name.
PyObject *ol_py_get_name(PyObject *variable);
int ol_py_check_name(PyObject *name);
int ol_py_set_name(PyObject *variable, PyObject *name);
