// What a Variable says about itself without reading its elements.
#include "pybind/support/dtypes.h"
#include "pybind/support/places.h"
#include "pybind/variable/methods.h"

static PyObject *tuple_of(int count, const int64_t *values) {
  PyObject *tuple = PyTuple_New(count);
  for (int i = 0; tuple && i < count; i++) {
    PyObject *number = PyLong_FromLongLong(values[i]);
    if (number)
      PyTuple_SET_ITEM(tuple, i, number);
    else
      Py_CLEAR(tuple);
  }
  return tuple;
}

PyObject *ol_py_variable_get_shape(PyObject *self, void *Py_UNUSED(closure)) {
  return tuple_of(ol_py_tensor(self)->ndim, ol_py_tensor(self)->shape);
}

PyObject *ol_py_variable_get_strides(PyObject *self, void *Py_UNUSED(closure)) {
  return tuple_of(ol_py_tensor(self)->ndim, ol_strides(ol_py_tensor(self)));
}

PyObject *ol_py_variable_get_ndim(PyObject *self, void *Py_UNUSED(closure)) {
  return PyLong_FromLong(ol_py_tensor(self)->ndim);
}

PyObject *ol_py_variable_get_size(PyObject *self, void *Py_UNUSED(closure)) {
  return PyLong_FromLongLong(ol_py_tensor(self)->size);
}

PyObject *ol_py_variable_get_nbytes(PyObject *self, void *Py_UNUSED(closure)) {
  return PyLong_FromLongLong(ol_nbytes(ol_py_tensor(self)));
}

PyObject *ol_py_variable_get_dtype(PyObject *self, void *Py_UNUSED(closure)) {
  PyArray_Descr *descr = ol_py_descr_of(ol_py_tensor(self)->dtype);
  return Py_XNewRef(descr);
}

PyObject *ol_py_variable_get_place(PyObject *self, void *Py_UNUSED(closure)) {
  return ol_py_place_object(ol_tensor_place(ol_py_tensor(self)));
}

PyObject *ol_py_variable_get_name(PyObject *self, void *Py_UNUSED(closure)) {
  return ol_py_get_name(self);
}

int ol_py_variable_set_name(PyObject *self, PyObject *name, void *Py_UNUSED(closure)) {
  return ol_py_set_name(self, name);
}

PyObject *ol_py_variable_get_is_borrowed(PyObject *self, void *Py_UNUSED(closure)) {
  return PyBool_FromLong(ol_allocation_is_borrowed(ol_py_tensor(self)->allocation));
}

PyObject *ol_py_variable_get_readonly(PyObject *self, void *Py_UNUSED(closure)) {
  return PyBool_FromLong(ol_py_tensor(self)->readonly);
}

PyObject *ol_py_variable_is_contiguous(PyObject *self, PyObject *Py_UNUSED(ignored)) {
  return PyBool_FromLong(ol_tensor_is_contiguous(ol_py_tensor(self)));
}

Py_ssize_t ol_py_variable_length(PyObject *self) {
  if (ol_py_tensor(self)->ndim) return ol_py_tensor(self)->shape[0];
  PyErr_SetString(PyExc_TypeError, "a Variable of rank 0 has no length");
  return -1;
}
