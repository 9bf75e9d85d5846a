// What operators that are both functions and methods share: their arguments, and NumPy's `out`.
#pragma once

#include "pybind/support/arguments.h"

typedef ol_status ol_py_writer(const void *call, const ol_tensor *destination);

// Has `write` fill `out`, a Variable or an array of any layout, and returns a reference to that.
PyObject *ol_py_write_out(const char *name, PyObject *out, ol_py_writer *write, const void *call);

// Steals `result`, and returns `out` with its values.
PyObject *ol_py_copy_out(const char *name, PyObject *result, PyObject *out);

// The same if `out` is given, and otherwise `result` itself. That may be NULL.
static inline PyObject *ol_py_deliver(const char *name, PyObject *result, PyObject *out) {
  return result && ol_py_is_given(out) ? ol_py_copy_out(name, result, out) : result;
}

// ol_py_parse for a function that is a method too. Its signatures are the function's, then the
// method's, which lacks the first name. `self` is the module or the Variable.
int ol_py_parse_either(ol_py_signature signatures[2], PyObject *self, PyObject *const *args,
                       Py_ssize_t nargs, PyObject *kwnames, PyObject **values);
