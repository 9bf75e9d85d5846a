// A Variable's views other than by indexing.
#include "pybind/ops/operands.h"
#include "pybind/support/arguments.h"

#include <onloan/traced.h>

static PyObject *reshape(PyObject *self, PyObject *const *args, Py_ssize_t nargs) {
  ol_py_integers shape;
  shape.count = -1;
  if (nargs && ol_py_parse_spread_integers(args, nargs, "shape", &shape) < 0) return NULL;
  if (shape.count < 0) return PyErr_Format(PyExc_TypeError, "reshape() needs a shape");
  ol_tensor *view = NULL;
  return ol_py_result(
      ol_reshape(ol_py_context_of(self), ol_py_tensor(self), shape.count, shape.values, &view),
      &view);
}

static PyObject *transpose(PyObject *self, PyObject *const *args, Py_ssize_t nargs) {
  ol_py_integers axes;
  axes.count = -1;
  if (nargs && ol_py_parse_spread_integers(args, nargs, "axes", &axes) < 0) return NULL;
  ol_tensor *view = NULL;
  const int64_t *order = axes.count < 0 ? NULL : axes.values;
  return ol_py_result(
      ol_transpose(ol_py_context_of(self), ol_py_tensor(self), axes.count, order, &view), &view);
}

static PyObject *get_transposed(PyObject *self, void *Py_UNUSED(closure)) {
  return transpose(self, NULL, 0);
}

static PyObject *squeeze(PyObject *self, PyObject *const *args, Py_ssize_t nargs,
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

static PyObject *unsqueeze(PyObject *self, PyObject *const *args, Py_ssize_t nargs,
                           PyObject *kwnames) {
  static ol_py_signature signature = {"unsqueeze", {"axis"}, .required = 1, .positional = 1};
  PyObject *values[1] = {0};
  if (ol_py_parse(&signature, args, nargs, kwnames, values) < 0) return NULL;
  const Py_ssize_t axis = PyNumber_AsSsize_t(values[0], NULL);
  if (axis == -1 && PyErr_Occurred()) return NULL;
  ol_tensor *view = NULL;
  return ol_py_result(ol_unsqueeze(ol_py_context_of(self), ol_py_tensor(self), axis, &view), &view);
}

static PyObject *detach(PyObject *self, PyObject *Py_UNUSED(ignored)) {
  ol_tensor *view = NULL;
  return ol_py_result(ol_tensor_detach(ol_py_tensor(self), &view), &view);
}

OL_AT_LOAD void register_views(void) {
  static PyMethodDef methods[] = {
      {"reshape", OL_PY_FUNCTION(reshape), METH_FASTCALL,
       "reshape($self, /, *shape)\n--\n\n"
       "The elements in another shape, where one length may be -1.\n\n"
       "A view if strides can describe it, and otherwise a copy."},
      {"transpose", OL_PY_FUNCTION(transpose), METH_FASTCALL,
       "transpose($self, /, *axes)\n--\n\nA view with the axes in this order, or reversed."},
      {"squeeze", OL_PY_FUNCTION(squeeze), OL_PY_KEYWORDS,
       "squeeze($self, /, axis=None)\n--\n\nA view without these axes of length 1, or without "
       "any."},
      {"unsqueeze", OL_PY_FUNCTION(unsqueeze), OL_PY_KEYWORDS,
       "unsqueeze($self, /, axis)\n--\n\nA view with a new axis of length 1."},
      {"detach", detach, METH_NOARGS,
       "detach($self, /)\n--\n\nA view that no gradient flows through."},
      {0}};
  static PyGetSetDef properties[] = {{"T", get_transposed, NULL, "A view with the axes reversed."},
                                     {0}};
  static ol_py_part part = {.methods = methods, .properties = properties};
  ol_py_register(&part);
}
