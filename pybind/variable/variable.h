// Variable objects. pybind/methods/type.c lists their methods.
#ifndef OL_PYBIND_VARIABLE_VARIABLE_H
#define OL_PYBIND_VARIABLE_VARIABLE_H

#include "pybind/support/core.h"

typedef struct ol_py_variable {
  PyObject_HEAD
  ol_tensor *tensor; // aligned, in native byte order, and never replaced
  PyObject *name;    // NULL until it is given or asked for
  int64_t serial;    // from a guard's tracer, for the automatic name; otherwise -1
  PyObject *weak_references;
  PyObject *gc_proxy; // usually NULL, and then the next two are undefined
  struct ol_py_variable *next_sharer, **sharer_link;
} ol_py_variable;

// It can't be subclassed.
extern PyTypeObject *ol_py_variable_type;

static inline bool ol_py_is_variable(const PyObject *object) {
  return object->ob_type == ol_py_variable_type;
}

// Belongs to the Variable.
static inline ol_tensor *ol_py_tensor(const PyObject *variable) {
  return ((const ol_py_variable *)variable)->tensor;
}

// Takes over the reference to `tensor`, even on failure. Passes NULL on, so that it can take the
// result of a call that has raised.
PyObject *ol_py_variable_steal(ol_tensor *tensor);

// ol_py_variable_steal of what a C call gave: `return ol_py_result(ol_tensor_detach(base, &view),
// &view);`
static inline PyObject *ol_py_result(ol_status status, ol_tensor *const *tensor) {
  return OL_LIKELY(status == OL_OK) ? ol_py_variable_steal(*tensor) : ol_py_raise(status);
}

// A new reference to the name.
PyObject *ol_py_get_name(PyObject *variable);
int ol_py_check_name(PyObject *name);
int ol_py_set_name(PyObject *variable, PyObject *name);

#endif
