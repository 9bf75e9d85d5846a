// A Variable's gradient, and backward.
#include "pybind/ops/operands.h"
#include "pybind/support/arguments.h"
#include "pybind/variable/exports.h"
#include "pybind/variable/methods.h"

PyObject *ol_py_variable_get_stop_gradient(PyObject *self, void *Py_UNUSED(closure)) {
  return PyBool_FromLong(!ol_needs_gradient(ol_py_tensor(self)));
}

int ol_py_variable_set_stop_gradient(PyObject *self, PyObject *value, void *Py_UNUSED(closure)) {
  if (!value || !(PyBool_Check(value) || PyArray_IsScalar(value, Bool))) {
    PyErr_Format(PyExc_TypeError, "stop_gradient must be True or False, not %s",
                 value ? Py_TYPE(value)->tp_name : "deleted");
    return -1;
  }
  if (ol_py_is_element(self) && !PyObject_IsTrue(value) && !ol_needs_gradient(ol_py_tensor(self))) {
    PyErr_SetString(PyExc_ValueError, "an element can't be updated, so make a leaf of its clone()");
    return -1;
  }
  return ol_py_check(ol_tensor_set_needs_gradient(ol_py_tensor(self), !PyObject_IsTrue(value)));
}

PyObject *ol_py_variable_get_grad(PyObject *self, void *Py_UNUSED(closure)) {
  ol_tensor *gradient = ol_tensor_gradient(ol_py_tensor(self));
  return gradient ? ol_py_variable_steal(gradient) : Py_NewRef(Py_None);
}

int ol_py_variable_set_grad(PyObject *self, PyObject *value, void *Py_UNUSED(closure)) {
  ol_tensor *gradient = ol_py_is_given(value) ? ol_py_operand(value) : NULL;
  if (!gradient && ol_py_is_given(value)) return -1;
  const int result = ol_py_check(ol_tensor_set_gradient(ol_py_tensor(self), gradient));
  ol_tensor_release(gradient);
  return result;
}

PyObject *ol_py_variable_copy_gradient(PyObject *self, PyObject *Py_UNUSED(ignored)) {
  ol_tensor *gradient = ol_tensor_gradient(ol_py_tensor(self));
  if (!gradient) Py_RETURN_NONE;
  PyObject *array = ol_py_to_array(gradient, false);
  ol_tensor_decref(gradient);
  if (array) Py_SETREF(array, PyArray_NewCopy((PyArrayObject *)array, NPY_CORDER));
  return array;
}

PyObject *ol_py_variable_clear_gradient(PyObject *self, PyObject *Py_UNUSED(ignored)) {
  return ol_py_variable_set_grad(self, NULL, NULL) < 0 ? NULL : Py_NewRef(Py_None);
}

PyObject *ol_py_variable_backward(PyObject *self, PyObject *const *args, Py_ssize_t nargs,
                                  PyObject *kwnames) {
  static ol_py_signature signature = {"backward", {"gradient", "retain_graph"}, .positional = 2};
  PyObject *values[2] = {0};
  bool retain_graph = false;
  if (ol_py_parse(&signature, args, nargs, kwnames, values) < 0 ||
      ol_py_parse_flag("retain_graph", values[1], &retain_graph) < 0)
    return NULL;
  if (values[0] && PyBool_Check(values[0]))
    return PyErr_Format(PyExc_TypeError, "backward() takes a gradient first; name retain_graph=%R",
                        values[0]);
  ol_tensor *seed = ol_py_is_given(values[0]) ? ol_py_operand(values[0]) : NULL;
  if (!seed && ol_py_is_given(values[0])) return NULL;
  const int failed = ol_py_check(ol_backward(ol_py_tensor(self), seed, retain_graph));
  ol_tensor_release(seed);
  return failed ? NULL : Py_NewRef(Py_None);
}
