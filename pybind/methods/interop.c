// The names by which other libraries look for an array, besides NumPy's protocols and DLPack.
#include "pybind/support/arguments.h"
#include "pybind/variable/exports.h"
#include "pybind/variable/methods.h"

// Matplotlib and others call it unasked, so it is an implicit conversion.
PyObject *ol_py_variable_to_numpy(PyObject *self, PyObject *Py_UNUSED(ignored)) {
  return ol_py_variable_to_array(self, NULL, 0, NULL);
}

// NumPy's functions take Variables, and keep their gradients or raise.
PyObject *ol_py_variable_array_namespace(PyObject *Py_UNUSED(self), PyObject *const *args,
                                         Py_ssize_t nargs, PyObject *kwnames) {
  static ol_py_signature signature = {"__array_namespace__", {"api_version"}};
  PyObject *version = NULL;
  if (ol_py_parse(&signature, args, nargs, kwnames, &version) < 0) return NULL;
  if (!ol_py_is_given(version)) return PyImport_ImportModule("numpy");
  PyObject *array = PyArray_ZEROS(0, NULL, NPY_BOOL, 0); // NumPy knows which versions it has
  PyObject *method = array ? PyObject_GetAttrString(array, "__array_namespace__") : NULL;
  PyObject *result = method ? PyObject_Vectorcall(method, args, 0, kwnames) : NULL;
  Py_XDECREF(method);
  Py_XDECREF(array);
  return result;
}

// Its users take the address and the size and ignore the strides, as safetensors does.
PyObject *ol_py_variable_get_ctypes(PyObject *self, void *Py_UNUSED(closure)) {
  const ol_tensor *tensor = ol_py_tensor(self);
  if (!ol_place_is_host(tensor->allocation->place) || !ol_tensor_is_contiguous(tensor))
    return PyErr_Format(PyExc_AttributeError,
                        "ctypes needs host memory in C order; use to(CPUPlace()) or contiguous()");
  PyObject *result = ol_py_variable_data_ptr(self, NULL); // the address outlives the export
  if (result) Py_SETREF(result, ol_py_to_array(tensor, true));
  if (result) Py_SETREF(result, PyObject_GetAttrString(result, "ctypes"));
  return result;
}
