// Arguments of vectorcall functions.
#pragma once

#include "pybind/support/core.h"

enum { OL_PY_MAX_PARAMETERS = 8 };

// Static and not const, since it caches the interned names.
typedef struct ol_py_signature {
  const char *function;
  const char *names[OL_PY_MAX_PARAMETERS];
  int required;        // this many come first
  int positional;      // the rest are keyword-only
  int positional_only; // this many come first
  PyObject *_Atomic interned[OL_PY_MAX_PARAMETERS];
} ol_py_signature;

int ol_py_parse_slowly(ol_py_signature *signature, PyObject *const *args, Py_ssize_t nargs,
                       PyObject *kwnames, PyObject **values);

// Fills `values`, which the caller has set to NULL, with borrowed references in signature order.
static inline int ol_py_parse(ol_py_signature *signature, PyObject *const *args, Py_ssize_t nargs,
                              PyObject *kwnames, PyObject **values) {
  if (kwnames || nargs < signature->required || nargs > signature->positional)
    return ol_py_parse_slowly(signature, args, nargs, kwnames, values);
  for (Py_ssize_t i = 0; i < nargs; i++) {
    values[i] = args[i];
    __asm__(""); // keeps this short loop from becoming a call to memcpy
  }
  return 0;
}

static inline bool ol_py_is_given(const PyObject *value) { return value && value != Py_None; }

// Each parser below leaves its output alone if `value` is NULL or None.

static inline int ol_py_parse_flag(const char *name, PyObject *value, bool *flag) {
  if (!ol_py_is_given(value)) return 0;
  // A string or a type is in the wrong position, and would count as true.
  if (OL_UNLIKELY(!PyBool_Check(value) && !PyNumber_Check(value))) {
    PyErr_Format(PyExc_TypeError, "%s must be True or False, not %R", name, value);
    return -1;
  }
  const int truth = PyObject_IsTrue(value);
  *flag = truth > 0;
  return truth < 0 ? -1 : 0;
}

int ol_py_parse_integer(PyObject *value, int64_t *integer);

// A shape or a list of axes.
typedef struct ol_py_integers {
  int count;
  int64_t values[OL_MAX_RANK];
} ol_py_integers;

// One integer or a sequence of them. `what` names the argument in errors.
int ol_py_parse_integers(PyObject *value, const char *what, ol_py_integers *integers);

// The same, for methods that take either `(2, 3)` or `2, 3`.
int ol_py_parse_spread_integers(PyObject *const *args, Py_ssize_t nargs, const char *what,
                                ol_py_integers *integers);
