// What every file of the extension includes first. Unless a function says otherwise, it needs an
// attached thread, and reports failure as NULL or -1 with a Python exception set.
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#define NPY_NO_DEPRECATED_API NPY_1_25_API_VERSION
#define NPY_TARGET_VERSION NPY_1_25_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL ol_numpy_api
#ifndef OL_DEFINE_NUMPY_API
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

#include "imperative/tensor/tensor.h"

_Static_assert(sizeof(npy_intp) == sizeof(int64_t), "shapes pass to and from NumPy as they are");

// One file's share of the module, which pybind/module.c lists. Any member may be NULL, and tables
// end with a zeroed entry.
typedef struct ol_py_part {
  PyMethodDef *functions;        // `onloan` exports these
  PyMethodDef *inner_functions;  // these are for the package's own modules
  PyMethodDef *operator_methods; // the forms of `functions` that are methods of Variable
  int (*setup)(PyObject *module);
} ol_py_part;

// Adds `name` to those that `onloan` exports, and `object` to the module unless it is NULL.
int ol_py_export_name(PyObject *module, const char *name, PyObject *object);

// For a method table's entry whose function isn't a plain PyCFunction.
#define OL_PY_FUNCTION(function) ((PyCFunction)(void (*)(void))(function))
#define OL_PY_KEYWORDS (METH_FASTCALL | METH_KEYWORDS)

// Raises the exception for `status` with ol_last_error's text, and returns NULL. Call it before
// releasing anything, since an owner's finalizer may replace that text.
void *ol_py_raise(ol_status status) __attribute__((cold));

static inline int ol_py_check(ol_status status) {
  if (OL_LIKELY(status == OL_OK)) return 0;
  ol_py_raise(status);
  return -1;
}

// Whether the value has `__array__`, `__array_interface__` or `__array_struct__`. Never fails.
bool ol_py_has_array_protocol(PyObject *value);

// After `value` has refused one protocol: clears the exception and returns 0 if it has another.
int ol_py_clear_refusal(PyObject *value, bool (*has_other_ways)(PyObject *value));

// Steals the reference, which is NULL after a failure. Returns 1 if its truth is `truth`.
static inline int ol_py_has_truth(PyObject *answer, bool truth) {
  const int result = answer ? PyObject_IsTrue(answer) : -1;
  Py_XDECREF(answer);
  return result < 0 ? -1 : result == truth;
}

// `module.name`, as a new reference.
PyObject *ol_py_import(const char *module, const char *name);

// The position in the type's MRO of the first class that defines `name`, or PY_SSIZE_T_MAX.
Py_ssize_t ol_py_find_definition(PyTypeObject *type, PyObject *name);

// A weak reference's object as a new reference, or NULL with no exception if it's gone.
PyObject *ol_py_dereference(PyObject *weak);
