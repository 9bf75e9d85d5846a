// A Variable's views other than by indexing.
#include "pybind/methods/elements.h"
#include "pybind/ops/operands.h"
#include "pybind/support/arguments.h"
#include "pybind/variable/methods.h"

#include <onloan/traced.h>

PyObject *ol_py_variable_reshape(PyObject *self, PyObject *const *args, Py_ssize_t nargs) {
  ol_py_integers shape;
  shape.count = -1;
  if (nargs && ol_py_parse_spread_integers(args, nargs, "shape", &shape) < 0) return NULL;
  if (shape.count < 0) return PyErr_Format(PyExc_TypeError, "reshape() needs a shape");
  ol_tensor *view = NULL;
  return ol_py_result(
      ol_reshape(ol_py_context_of(self), ol_py_tensor(self), shape.count, shape.values, &view),
      &view);
}

PyObject *ol_py_variable_transpose(PyObject *self, PyObject *const *args, Py_ssize_t nargs) {
  ol_py_integers axes;
  axes.count = -1;
  if (nargs && ol_py_parse_spread_integers(args, nargs, "axes", &axes) < 0) return NULL;
  ol_tensor *view = NULL;
  const int64_t *order = axes.count < 0 ? NULL : axes.values;
  return ol_py_result(
      ol_transpose(ol_py_context_of(self), ol_py_tensor(self), axes.count, order, &view), &view);
}

PyObject *ol_py_variable_get_transposed(PyObject *self, void *Py_UNUSED(closure)) {
  return ol_py_variable_transpose(self, NULL, 0);
}

PyObject *ol_py_variable_swapaxes(PyObject *self, PyObject *const *args, Py_ssize_t nargs,
                                  PyObject *kwnames) {
  static ol_py_signature signature = {"swapaxes", {"axis1", "axis2"}, 2, 2};
  const ol_tensor *base = ol_py_tensor(self);
  PyObject *values[2] = {0};
  int swapped[2] = {0};
  if (ol_py_parse(&signature, args, nargs, kwnames, values) < 0) return NULL;
  for (int i = 0; i < 2; i++) {
    const Py_ssize_t axis = PyNumber_AsSsize_t(values[i], NULL);
    if ((axis == -1 && PyErr_Occurred()) ||
        ol_py_check(ol_resolve_axis("swapaxes", axis, base->ndim, &swapped[i])) < 0)
      return NULL;
  }
  int64_t order[OL_MAX_RANK];
  for (int axis = 0; axis < base->ndim; axis++) order[axis] = axis;
  order[swapped[0]] = swapped[1];
  order[swapped[1]] = swapped[0];
  ol_tensor *view = NULL;
  return ol_py_result(ol_transpose(ol_py_context_of(self), base, base->ndim, order, &view), &view);
}

PyObject *ol_py_variable_broadcast_to(PyObject *self, PyObject *lengths) {
  ol_py_integers shape;
  shape.count = -1;
  if (ol_py_parse_integers(lengths, "shape", &shape) < 0) return NULL;
  if (shape.count < 0) return PyErr_Format(PyExc_TypeError, "broadcast_to() needs a shape");
  ol_tensor *view = NULL;
  return ol_py_result(
      ol_broadcast(ol_py_context_of(self), ol_py_tensor(self), shape.count, shape.values, &view),
      &view);
}

PyObject *ol_py_variable_squeeze(PyObject *self, PyObject *const *args, Py_ssize_t nargs,
                                 PyObject *kwnames) {
  static ol_py_signature signature = {"squeeze", {"axis"}, .positional = 1};
  PyObject *values[1] = {0};
  ol_py_integers axes;
  axes.count = -1;
  if (ol_py_parse(&signature, args, nargs, kwnames, values) < 0 ||
      ol_py_parse_integers(values[0], "axis", &axes) < 0)
    return NULL;
  ol_tensor *view = NULL;
  const int64_t *dropped = axes.count < 0 ? NULL : axes.values;
  return ol_py_result(
      ol_squeeze(ol_py_context_of(self), ol_py_tensor(self), axes.count, dropped, &view), &view);
}

PyObject *ol_py_variable_unsqueeze(PyObject *self, PyObject *const *args, Py_ssize_t nargs,
                                   PyObject *kwnames) {
  static ol_py_signature signature = {"unsqueeze", {"axis"}, .required = 1, .positional = 1};
  PyObject *values[1] = {0};
  if (ol_py_parse(&signature, args, nargs, kwnames, values) < 0) return NULL;
  const Py_ssize_t axis = PyNumber_AsSsize_t(values[0], NULL);
  if (axis == -1 && PyErr_Occurred()) return NULL;
  ol_tensor *view = NULL;
  return ol_py_result(ol_unsqueeze(ol_py_context_of(self), ol_py_tensor(self), axis, &view), &view);
}

PyObject *ol_py_variable_detach(PyObject *self, PyObject *Py_UNUSED(ignored)) {
  ol_tensor *view = NULL;
  if (ol_py_check(ol_tensor_detach(ol_py_tensor(self), &view)) < 0) return NULL;
  return ol_py_is_element(self) ? ol_py_element_steal(view) : ol_py_variable_steal(view);
}
