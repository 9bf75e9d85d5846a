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

// Clears the pending exception and returns 0 if it is of that type. Any other, such as an
// interrupt, stays.
static inline int ol_py_forgive(PyObject *type) {
  if (!PyErr_ExceptionMatches(type)) return -1;
  PyErr_Clear();
  return 0;
}

// Whether the pending exception is of a type with which libraries decline a protocol.
bool ol_py_is_refusal(void);

static inline int ol_py_forgive_refusal(void) {
  return ol_py_is_refusal() ? ol_py_forgive(PyExc_Exception) : -1;
}

// Return 1, with a new reference in `attribute`; or 0 if there is none such; or -1.
int ol_py_find_attribute(PyObject *object, PyObject *name, PyObject **attribute);
int ol_py_has_attribute(PyObject *object, PyObject *name);

// Has that function of onloan._errors put a place into the pending exception's message. It gets the
// exception, and what Py_BuildValue makes. Returns NULL.
void *ol_py_locate_error(const char *function, const char *format, ...);

// Steals the reference, which is NULL after a failure. Returns 1 if its truth is `truth`.
static inline int ol_py_has_truth(PyObject *answer, bool truth) {
  const int result = answer ? PyObject_IsTrue(answer) : -1;
  Py_XDECREF(answer);
  return result < 0 ? -1 : result == truth;
}

// Drops the result of a call. Returns -1 if that is NULL.
static inline int ol_py_discard(PyObject *result) {
  Py_XDECREF(result);
  return result ? 0 : -1;
}

// Drops a reference with any pending exception set aside, for a capsule whose destructor may run
// Python code.
void ol_py_release_quietly(PyObject *object);

// `module.name`, as a new reference.
PyObject *ol_py_import(const char *module, const char *name);

// Calls `module.name` with the tuple that Py_BuildValue makes.
PyObject *ol_py_call(const char *module, const char *name, const char *format, ...);

// Registers a function without arguments with Python's `atexit`. `hook` must live for ever.
int ol_py_at_exit(PyMethodDef *hook);

// A weak reference's object as a new reference, or NULL with no exception if it's gone.
PyObject *ol_py_dereference(PyObject *weak);
