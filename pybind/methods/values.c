// A Variable's elements as Python values and as text.
#include "pybind/support/names.h"
#include "pybind/variable/exports.h"
#include "pybind/variable/methods.h"

#include <onloan/copy.h>

// A read-only array of the values, fetched from the device if need be.
static PyObject *read_values(const ol_tensor *tensor) {
  if (ol_place_is_host(ol_tensor_place(tensor))) return ol_py_to_array(tensor, false);
  ol_tensor *fetched = NULL;
  if (ol_py_check(ol_tensor_convert(tensor, OL_DTYPE_ANY, ol_cpu_place(), &fetched)) < 0)
    return NULL;
  PyObject *array = ol_py_to_array(fetched, false);
  ol_tensor_release(fetched);
  return array;
}

static PyObject *call_on_values(const ol_tensor *tensor, PyObject *method) {
  PyObject *array = read_values(tensor);
  PyObject *result = array ? PyObject_CallMethodNoArgs(array, method) : NULL;
  Py_XDECREF(array);
  return result;
}

PyObject *ol_py_variable_tolist(PyObject *self, PyObject *Py_UNUSED(ignored)) {
  return call_on_values(ol_py_tensor(self), ol_py_names.tolist);
}

PyObject *ol_py_variable_tobytes(PyObject *self, PyObject *Py_UNUSED(ignored)) {
  return call_on_values(ol_py_tensor(self), ol_py_names.tobytes);
}

static PyObject *only_value(PyObject *self, PyObject *error, const char *use) {
  const ol_tensor *tensor = ol_py_tensor(self);
  if (tensor->size != 1)
    return PyErr_Format(error, "%s needs exactly one element, and the shape is %s", use,
                        ol_shape_text(tensor->ndim, tensor->shape).text);
  if (ol_place_is_host(tensor->allocation->place)) {
    if (ol_py_check(ol_tensor_pass(tensor, OL_READ)) < 0) return NULL;
    const void *data = tensor->data;
    if (tensor->dtype == OL_FLOAT32) return PyFloat_FromDouble(*(const float *)data);
    if (tensor->dtype == OL_FLOAT64) return PyFloat_FromDouble(*(const double *)data);
    if (tensor->dtype == OL_INT64) return PyLong_FromLongLong(*(const int64_t *)data);
    if (tensor->dtype == OL_BOOL) return PyBool_FromLong(*tensor->data);
  }
  return call_on_values(tensor, ol_py_names.item);
}

PyObject *ol_py_variable_item(PyObject *self, PyObject *Py_UNUSED(ignored)) {
  return only_value(self, PyExc_ValueError, "item()");
}

static PyObject *convert(PyObject *self, const char *use, unaryfunc conversion) {
  PyObject *value = only_value(self, PyExc_TypeError, use);
  if (value) Py_SETREF(value, conversion(value));
  return value;
}

static PyObject *complex_of(PyObject *value) {
  return PyObject_CallOneArg((PyObject *)&PyComplex_Type, value);
}

PyObject *ol_py_variable_to_float(PyObject *self) {
  return convert(self, "float()", PyNumber_Float);
}

PyObject *ol_py_variable_to_int(PyObject *self) { return convert(self, "int()", PyNumber_Long); }

PyObject *ol_py_variable_to_complex(PyObject *self, PyObject *Py_UNUSED(ignored)) {
  return convert(self, "complex()", complex_of);
}

PyObject *ol_py_variable_to_index(PyObject *self) {
  const ol_tensor *tensor = ol_py_tensor(self);
  if (tensor->ndim == 0 && ol_is_integer(tensor->dtype)) return ol_py_variable_to_int(self);
  return PyErr_Format(PyExc_TypeError, "only an integer Variable of rank 0 is an index");
}

int ol_py_variable_to_bool(PyObject *self) {
  PyObject *value = only_value(self, PyExc_ValueError, "a truth value");
  const int truth = value ? PyObject_IsTrue(value) : -1;
  Py_XDECREF(value);
  return truth;
}

PyObject *ol_py_variable_format(PyObject *self, PyObject *specification) {
  if (PyUnicode_Check(specification) && PyUnicode_GET_LENGTH(specification) == 0 &&
      ol_py_tensor(self)->ndim)
    return PyObject_Str(self);
  PyObject *value = only_value(self, PyExc_TypeError, "a format specification");
  if (value) Py_SETREF(value, PyObject_Format(value, specification));
  return value;
}

PyObject *ol_py_variable_repr(PyObject *self) {
  return ol_py_call("onloan._text", "describe", "(O)", self);
}

static PyObject *values_of(PyObject *Py_UNUSED(module), PyObject *variable) {
  if (ol_py_is_variable(variable)) return read_values(ol_py_tensor(variable));
  return PyErr_Format(PyExc_TypeError, "expected a Variable, not %s", Py_TYPE(variable)->tp_name);
}

static PyMethodDef functions[] = {{"read_values", values_of, METH_O,
                                   "read_values($module, variable, /)\n--\n\n"
                                   "A read-only ndarray of the values, wherever they live."},
                                  {0}};

const ol_py_part ol_py_values_part = {.inner_functions = functions};
