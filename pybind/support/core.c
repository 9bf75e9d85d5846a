#include "pybind/support/core.h"

#include "pybind/support/cpython_compat.h"

static PyObject *axis_error, *copy_needed_error, *array_protocols[3];

static PyObject *exception_for(ol_status status) {
  switch (status) {
  case OL_ERROR_VALUE:
  case OL_ERROR_READONLY:
    return PyExc_ValueError;
  case OL_ERROR_TYPE:
    return PyExc_TypeError;
  case OL_ERROR_INDEX:
    return PyExc_IndexError;
  case OL_ERROR_AXIS:
    return axis_error;
  case OL_ERROR_MEMORY:
    return PyExc_MemoryError;
  case OL_ERROR_BUFFER:
    return PyExc_BufferError;
  case OL_ERROR_COPY_NEEDED:
    return copy_needed_error;
  default:
    return PyExc_RuntimeError;
  }
}

void *ol_py_raise(ol_status status) {
  // "%s" tolerates a message that was cut in the middle of a character.
  if (status != OL_ERROR_HOST || !PyErr_Occurred())
    PyErr_Format(exception_for(status), "%s", ol_last_error());
  return NULL;
}

bool ol_py_has_array_protocol(PyObject *value) {
  // The type first, since reading Pillow's property copies the image.
  for (size_t i = 0; i < OL_COUNT_OF(array_protocols); i++)
    if (ol_py_type_defines(Py_TYPE(value), array_protocols[i])) return true;
  for (size_t i = 0; i < OL_COUNT_OF(array_protocols); i++)
    if (PyObject_HasAttr(value, array_protocols[i])) return true;
  return false;
}

int ol_py_clear_refusal(PyObject *value, bool (*has_other_ways)(PyObject *value)) {
  if (!PyErr_ExceptionMatches(PyExc_Exception) || PyErr_ExceptionMatches(PyExc_MemoryError))
    return -1;
  PyObject *type = NULL, *error = NULL, *traceback = NULL;
  PyErr_Fetch(&type, &error, &traceback);
  const bool can_retry = has_other_ways(value);
  PyErr_Restore(type, error, traceback);
  if (can_retry) PyErr_Clear();
  return can_retry ? 0 : -1;
}

PyObject *ol_py_import(const char *module, const char *name) {
  PyObject *imported = PyImport_ImportModule(module);
  PyObject *attribute = imported ? PyObject_GetAttrString(imported, name) : NULL;
  Py_XDECREF(imported);
  return attribute;
}

Py_ssize_t ol_py_find_definition(PyTypeObject *type, PyObject *name) {
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(type->tp_mro); i++) {
    PyTypeObject *ancestor = (PyTypeObject *)PyTuple_GET_ITEM(type->tp_mro, i);
#if PY_VERSION_HEX >= 0x030C0000
    PyObject *members = PyType_GetDict(ancestor);
#else
    PyObject *members = Py_NewRef(ancestor->tp_dict);
#endif
    const bool found = PyDict_Contains(members, name) > 0;
    Py_DECREF(members);
    if (found) return i;
  }
  return PY_SSIZE_T_MAX;
}

PyObject *ol_py_dereference(PyObject *weak) {
#if PY_VERSION_HEX >= 0x030D0000
  PyObject *object = NULL;
  PyWeakref_GetRef(weak, &object);
  return object;
#else
  PyObject *object = PyWeakref_GetObject(weak);
  return object == Py_None ? NULL : Py_NewRef(object);
#endif
}

int ol_py_export_name(PyObject *module, const char *name, PyObject *object) {
  PyObject *names = PyDict_GetItemString(PyModule_GetDict(module), "__all__");
  PyObject *text = PyUnicode_FromString(name);
  const int result = text ? PyList_Append(names, text) : -1;
  Py_XDECREF(text);
  return result < 0 || !object ? result : PyModule_AddObjectRef(module, name, object);
}

static int create_exceptions(PyObject *module) {
  axis_error = ol_py_import("numpy.exceptions", "AxisError");
  PyObject *bases = axis_error ? PyTuple_Pack(2, PyExc_BufferError, PyExc_ValueError) : NULL;
  if (!bases) return -1;
  copy_needed_error = PyErr_NewExceptionWithDoc(
      "onloan.CopyNeededError", "Sharing was demanded, and only a copy would do.", bases, NULL);
  Py_DECREF(bases);
  return copy_needed_error ? ol_py_export_name(module, "CopyNeededError", copy_needed_error) : -1;
}

static int setup(PyObject *module) {
  array_protocols[0] = PyUnicode_InternFromString("__array__");
  array_protocols[1] = PyUnicode_InternFromString("__array_interface__");
  array_protocols[2] = PyUnicode_InternFromString("__array_struct__");
  return PyErr_Occurred() ? -1 : create_exceptions(module);
}

const ol_py_part ol_py_errors_part = {.setup = setup};
