// A Variable's gradient, and backward.
#include "pybind/ops/operands.h"
#include "pybind/support/arguments.h"
#include "pybind/variable/exports.h"

static PyObject *get_stop_gradient(PyObject *self, void *Py_UNUSED(closure)) {
  return PyBool_FromLong(!ol_needs_gradient(ol_py_tensor(self)));
}

static int set_stop_gradient(PyObject *self, PyObject *value, void *Py_UNUSED(closure)) {
  if (!value || !(PyBool_Check(value) || PyArray_IsScalar(value, Bool))) {
    PyErr_Format(PyExc_TypeError, "stop_gradient must be True or False, not %s",
                 value ? Py_TYPE(value)->tp_name : "deleted");
    return -1;
  }
  return ol_py_check(ol_tensor_set_needs_gradient(ol_py_tensor(self), !PyObject_IsTrue(value)));
}

static PyObject *get_grad(PyObject *self, void *Py_UNUSED(closure)) {
  ol_tensor *gradient = ol_tensor_gradient(ol_py_tensor(self));
  return gradient ? ol_py_variable_steal(gradient) : Py_NewRef(Py_None);
}

static int set_grad(PyObject *self, PyObject *value, void *Py_UNUSED(closure)) {
  ol_tensor *gradient = ol_py_is_given(value) ? ol_py_operand(value) : NULL;
  if (!gradient && ol_py_is_given(value)) return -1;
  const int result = ol_py_check(ol_tensor_set_gradient(ol_py_tensor(self), gradient));
  ol_tensor_release(gradient);
  return result;
}

static PyObject *copy_gradient(PyObject *self, PyObject *Py_UNUSED(ignored)) {
  ol_tensor *gradient = ol_tensor_gradient(ol_py_tensor(self));
  if (!gradient) Py_RETURN_NONE;
  PyObject *array = ol_py_to_array(gradient, false);
  ol_tensor_decref(gradient);
  if (array) Py_SETREF(array, PyArray_NewCopy((PyArrayObject *)array, NPY_CORDER));
  return array;
}

static PyObject *clear_gradient(PyObject *self, PyObject *Py_UNUSED(ignored)) {
  return set_grad(self, NULL, NULL) < 0 ? NULL : Py_NewRef(Py_None);
}

static PyObject *backward(PyObject *self, PyObject *const *args, Py_ssize_t nargs,
                          PyObject *kwnames) {
  static ol_py_signature signature = {"backward", {"gradient", "retain_graph"}, .positional = 2};
  PyObject *values[2] = {0};
  bool retain_graph = false;
  if (ol_py_parse(&signature, args, nargs, kwnames, values) < 0 ||
      ol_py_parse_flag(values[1], &retain_graph) < 0)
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

OL_AT_LOAD void register_gradients(void) {
  static PyGetSetDef properties[] = {
      {"stop_gradient", get_stop_gradient, set_stop_gradient,
       "Whether no gradient flows to or through the Variable. Set it to False to make a leaf."},
      {"grad", get_grad, set_grad,
       "What backward has collected for a leaf, or None. An assigned value is copied."},
      {0}};
  static PyMethodDef methods[] = {
      {"gradient", copy_gradient, METH_NOARGS,
       "gradient($self, /)\n--\n\nA copy of `grad` as an ndarray, or None."},
      {"clear_gradient", clear_gradient, METH_NOARGS,
       "clear_gradient($self, /)\n--\n\nSet `grad` to None."},
      {"backward", OL_PY_FUNCTION(backward), OL_PY_KEYWORDS,
       "backward($self, /, gradient=None, retain_graph=False)\n--\n\n"
       "Add the Variable's gradient to the `grad` of every leaf that it depends on.\n\n"
       "gradient: the seed, of the Variable's shape; by default ones.\n"
       "retain_graph: keep the graph for another backward instead of freeing it."},
      {0}};
  static ol_py_part part = {.methods = methods, .properties = properties};
  ol_py_register(&part);
}
