#include "pybind/support/arguments.h"

static int find_parameter(ol_py_signature *signature, PyObject *keyword) {
  const int first = signature->positional_only;
  for (int i = first; i < OL_PY_MAX_PARAMETERS && signature->names[i]; i++)
    if (ol_load_relaxed(&signature->interned[i]) == keyword) return i;
  for (int i = first; i < OL_PY_MAX_PARAMETERS && signature->names[i]; i++) {
    if (PyUnicode_CompareWithASCIIString(keyword, signature->names[i]) != 0) continue;
    if (signature->interned[i]) return i;
    signature->interned[i] = PyUnicode_InternFromString(signature->names[i]);
    return signature->interned[i] ? i : -1;
  }
  PyErr_Format(PyExc_TypeError, "%s() got an unexpected keyword argument %R", signature->function,
               keyword);
  return -1;
}

int ol_py_parse_slowly(ol_py_signature *signature, PyObject *const *args, Py_ssize_t nargs,
                       PyObject *kwnames, PyObject **values) {
  if (nargs > signature->positional) {
    PyErr_Format(PyExc_TypeError, "%s() takes at most %d positional arguments (%zd given)",
                 signature->function, signature->positional, nargs);
    return -1;
  }
  for (Py_ssize_t i = 0; i < nargs; i++) values[i] = args[i];
  for (Py_ssize_t i = 0; kwnames && i < PyTuple_GET_SIZE(kwnames); i++) {
    const int position = find_parameter(signature, PyTuple_GET_ITEM(kwnames, i));
    if (position < 0) return -1;
    if (position < nargs) {
      PyErr_Format(PyExc_TypeError, "%s() got multiple values for argument '%s'",
                   signature->function, signature->names[position]);
      return -1;
    }
    values[position] = args[nargs + i];
  }
  for (int i = 0; i < signature->required; i++) {
    if (values[i]) continue;
    PyErr_Format(PyExc_TypeError, "%s() is missing the argument '%s'", signature->function,
                 signature->names[i]);
    return -1;
  }
  return 0;
}

// Saturates, so that the call that uses the value can say what is wrong with it.
static inline int to_integer(PyObject *value, int64_t *integer) {
  int overflow = 0;
  *integer = PyLong_AsLongLongAndOverflow(value, &overflow);
  if (OL_UNLIKELY(overflow)) *integer = overflow > 0 ? INT64_MAX : INT64_MIN;
  return *integer == -1 && PyErr_Occurred() ? -1 : 0;
}

int ol_py_parse_integer(PyObject *value, int64_t *integer) {
  return ol_py_is_given(value) ? to_integer(value, integer) : 0;
}

static int parse_items(PyObject *const *items, Py_ssize_t count, const char *what,
                       ol_py_integers *integers) {
  if (count > OL_MAX_RANK) {
    PyErr_Format(PyExc_ValueError, "%s has %zd entries, and the highest rank is %d", what, count,
                 OL_MAX_RANK);
    return -1;
  }
  integers->count = (int)count;
  for (Py_ssize_t i = 0; i < count; i++)
    if (to_integer(items[i], &integers->values[i]) < 0) return -1;
  return 0;
}

int ol_py_parse_integers(PyObject *value, const char *what, ol_py_integers *integers) {
  if (!ol_py_is_given(value)) return 0;
  if (PyTuple_CheckExact(value))
    return parse_items(&PyTuple_GET_ITEM(value, 0), PyTuple_GET_SIZE(value), what, integers);
  if (PyLong_CheckExact(value)) return parse_items(&value, 1, what, integers);
  const Py_ssize_t length = PySequence_Check(value) ? PySequence_Size(value) : -1;
  if (length < 0) { // arrays of rank 0 are sequences with no length
    if (PyErr_Occurred() && ol_py_forgive(PyExc_TypeError) < 0) return -1;
    if (PyIndex_Check(value)) return parse_items(&value, 1, what, integers);
    PyErr_Format(PyExc_TypeError, "%s must be an integer or a sequence of integers, not %s", what,
                 Py_TYPE(value)->tp_name);
    return -1;
  }
  if (length > OL_MAX_RANK) return parse_items(NULL, length, what, integers);
  PyObject *tuple = PySequence_Tuple(value);
  const int result = tuple ? ol_py_parse_integers(tuple, what, integers) : -1;
  Py_XDECREF(tuple);
  return result;
}

int ol_py_parse_spread_integers(PyObject *const *args, Py_ssize_t nargs, const char *what,
                                ol_py_integers *integers) {
  return nargs == 1 ? ol_py_parse_integers(args[0], what, integers)
                    : parse_items(args, nargs, what, integers);
}
