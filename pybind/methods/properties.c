// What a Variable says about itself without reading its elements.
#include "pybind/support/dtypes.h"
#include "pybind/support/places.h"
#include "pybind/variable/variable.h"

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

static PyObject *get_shape(PyObject *self, void *Py_UNUSED(closure)) {
  return tuple_of(ol_py_tensor(self)->ndim, ol_py_tensor(self)->shape);
}

static PyObject *get_strides(PyObject *self, void *Py_UNUSED(closure)) {
  return tuple_of(ol_py_tensor(self)->ndim, ol_strides(ol_py_tensor(self)));
}

static PyObject *get_ndim(PyObject *self, void *Py_UNUSED(closure)) {
  return PyLong_FromLong(ol_py_tensor(self)->ndim);
}

static PyObject *get_size(PyObject *self, void *Py_UNUSED(closure)) {
  return PyLong_FromLongLong(ol_py_tensor(self)->size);
}

static PyObject *get_nbytes(PyObject *self, void *Py_UNUSED(closure)) {
  return PyLong_FromLongLong(ol_nbytes(ol_py_tensor(self)));
}

static PyObject *get_dtype(PyObject *self, void *Py_UNUSED(closure)) {
  PyArray_Descr *descr = ol_py_descr_of(ol_py_tensor(self)->dtype);
  return Py_XNewRef(descr);
}

static PyObject *get_place(PyObject *self, void *Py_UNUSED(closure)) {
  return ol_py_place_object(ol_tensor_place(ol_py_tensor(self)));
}

static PyObject *get_name(PyObject *self, void *Py_UNUSED(closure)) { return ol_py_get_name(self); }

static int set_name(PyObject *self, PyObject *name, void *Py_UNUSED(closure)) {
  return ol_py_set_name(self, name);
}

static PyObject *get_is_borrowed(PyObject *self, void *Py_UNUSED(closure)) {
  return PyBool_FromLong(ol_allocation_is_borrowed(ol_py_tensor(self)->allocation));
}

static PyObject *get_readonly(PyObject *self, void *Py_UNUSED(closure)) {
  return PyBool_FromLong(ol_py_tensor(self)->readonly);
}

static PyObject *is_contiguous(PyObject *self, PyObject *Py_UNUSED(ignored)) {
  return PyBool_FromLong(ol_tensor_is_contiguous(ol_py_tensor(self)));
}

static Py_ssize_t length(PyObject *self) {
  if (ol_py_tensor(self)->ndim) return ol_py_tensor(self)->shape[0];
  PyErr_SetString(PyExc_TypeError, "a Variable of rank 0 has no length");
  return -1;
}

OL_AT_LOAD void register_properties(void) {
  static PyGetSetDef properties[] = {
      {"shape", get_shape, NULL, "The length of each axis."},
      {"strides", get_strides, NULL, "The step along each axis, in bytes."},
      {"ndim", get_ndim, NULL, "The number of axes."},
      {"size", get_size, NULL, "The number of elements."},
      {"nbytes", get_nbytes, NULL, "The bytes that the elements would take with no gaps."},
      {"dtype", get_dtype, NULL, "The type of the elements, as a NumPy dtype."},
      {"place", get_place, NULL, "Where the memory lives."},
      {"name", get_name, set_name, "The name that was given, or an automatic one."},
      {"is_borrowed", get_is_borrowed, NULL, "Whether the memory is somebody else's."},
      {"readonly", get_readonly, NULL, "Whether writes are refused."},
      {0}};
  static PyMethodDef methods[] = {
      {"is_contiguous", is_contiguous, METH_NOARGS,
       "is_contiguous($self, /)\n--\n\nWhether the elements are in C order with no gaps."},
      {0}};
  static PyType_Slot slots[] = {{Py_mp_length, length}, {Py_sq_length, length}, {0}};
  static ol_py_part part = {.methods = methods, .properties = properties, .slots = slots};
  ol_py_register(&part);
}
