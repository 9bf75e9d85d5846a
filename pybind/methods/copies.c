// Copies of a Variable, and into one.
#include "pybind/convert/to_variable.h"
#include "pybind/support/arguments.h"
#include "pybind/support/dtypes.h"
#include "pybind/support/places.h"
#include "pybind/variable/methods.h"

static PyObject *convert_on_same_place(PyObject *self, ol_dtype dtype) {
  ol_tensor *tensor = ol_py_tensor(self);
  return ol_py_variable_steal(ol_py_copy_of(tensor, dtype, ol_tensor_place(tensor), NULL, false));
}

PyObject *ol_py_variable_clone(PyObject *self, PyObject *Py_UNUSED(ignored)) {
  return convert_on_same_place(self, OL_DTYPE_ANY);
}

PyObject *ol_py_variable_contiguous(PyObject *self, PyObject *Py_UNUSED(ignored)) {
  return ol_tensor_is_contiguous(ol_py_tensor(self)) ? Py_NewRef(self)
                                                     : ol_py_variable_clone(self, NULL);
}

PyObject *ol_py_variable_astype(PyObject *self, PyObject *const *args, Py_ssize_t nargs,
                                PyObject *kwnames) {
  static ol_py_signature signature = {"astype", {"dtype"}, .required = 1, .positional = 1};
  PyObject *values[1] = {0};
  ol_dtype dtype = OL_DTYPE_ANY;
  if (ol_py_parse(&signature, args, nargs, kwnames, values) < 0 ||
      ol_py_parse_dtype(values[0], &dtype) < 0)
    return NULL;
  return convert_on_same_place(self, dtype);
}

PyObject *ol_py_variable_to(PyObject *self, PyObject *const *args, Py_ssize_t nargs,
                            PyObject *kwnames) {
  static ol_py_signature signature = {
      "to", {"place", "non_blocking"}, .required = 1, .positional = 1};
  PyObject *values[2] = {0};
  ol_tensor *tensor = ol_py_tensor(self);
  ol_place place = ol_tensor_place(tensor);
  bool non_blocking = false;
  if (ol_py_parse(&signature, args, nargs, kwnames, values) < 0 ||
      ol_py_parse_place(values[0], &place) < 0 || ol_py_parse_flag(values[1], &non_blocking) < 0)
    return NULL;
  if (ol_place_equal(place, ol_tensor_place(tensor))) return Py_NewRef(self);
  return ol_py_variable_steal(ol_py_copy_of(tensor, OL_DTYPE_ANY, place, NULL, non_blocking));
}

PyObject *ol_py_variable_copy_from(PyObject *self, PyObject *const *args, Py_ssize_t nargs,
                                   PyObject *kwnames) {
  static ol_py_signature signature = {
      "copy_", {"src", "non_blocking"}, .required = 1, .positional = 1};
  PyObject *values[2] = {0};
  bool non_blocking = false;
  if (ol_py_parse(&signature, args, nargs, kwnames, values) < 0 ||
      ol_py_parse_flag(values[1], &non_blocking) < 0 ||
      ol_py_assign(ol_py_tensor(self), values[0], non_blocking) < 0)
    return NULL;
  return Py_NewRef(self);
}
