#include "pybind/support/core.h"

#include "pybind/support/cpython_compat.h"

static PyObject *axis_error, *copy_needed_error;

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
  case OL_ERROR_OVERFLOW:
    return PyExc_OverflowError;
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

bool ol_py_is_refusal(void) {
  return PyErr_ExceptionMatches(PyExc_BufferError) || PyErr_ExceptionMatches(PyExc_TypeError) ||
         PyErr_ExceptionMatches(PyExc_ValueError) || PyErr_ExceptionMatches(PyExc_RuntimeError) ||
         PyErr_ExceptionMatches(PyExc_AttributeError);
}

int ol_py_find_attribute(PyObject *object, PyObject *name, PyObject **attribute) {
  *attribute = PyObject_GetAttr(object, name);
  if (*attribute) return 1;
  // A dict that answers attributes with its items raises KeyError.
  return PyErr_ExceptionMatches(PyExc_KeyError) ? ol_py_forgive(PyExc_KeyError)
                                                : ol_py_forgive(PyExc_AttributeError);
}

int ol_py_has_attribute(PyObject *object, PyObject *name) {
  PyObject *attribute = NULL;
  const int found = ol_py_find_attribute(object, name, &attribute);
  Py_XDECREF(attribute);
  return found;
}

void *ol_py_locate_error(const char *function, const char *format, ...) {
  if (!PyErr_ExceptionMatches(PyExc_Exception)) return NULL;
  PyObject *error = PyErr_GetRaisedException();
  va_list values;
  va_start(values, format);
  PyObject *where = Py_VaBuildValue(format, values);
  va_end(values);
  if (where && ol_py_discard(ol_py_call("onloan._errors", function, "(ON)", error, where)) == 0)
    PyErr_SetRaisedException(Py_NewRef(error));
  Py_DECREF(error);
  return NULL;
}

void ol_py_release_quietly(PyObject *object) {
  PyObject *type = NULL, *value = NULL, *traceback = NULL;
  PyErr_Fetch(&type, &value, &traceback);
  Py_DECREF(object);
  PyErr_Restore(type, value, traceback);
}

PyObject *ol_py_call(const char *module, const char *name, const char *format, ...) {
  va_list values;
  va_start(values, format);
  PyObject *arguments = Py_VaBuildValue(format, values);
  va_end(values);
  PyObject *function = arguments ? ol_py_import(module, name) : NULL;
  PyObject *result = function ? PyObject_Call(function, arguments, NULL) : NULL;
  Py_XDECREF(function);
  Py_XDECREF(arguments);
  return result;
}

PyObject *ol_py_import(const char *module, const char *name) {
  // Importing takes a microsecond even for a module that is there.
  PyObject *key = PyUnicode_FromString(module), *imported = key ? PyImport_GetModule(key) : NULL;
  if (!imported && !PyErr_Occurred()) imported = PyImport_Import(key);
  PyObject *attribute = imported ? PyObject_GetAttrString(imported, name) : NULL;
  Py_XDECREF(imported);
  Py_XDECREF(key);
  return attribute;
}

int ol_py_at_exit(PyMethodDef *hook) {
  return ol_py_discard(ol_py_call("atexit", "register", "(N)", PyCFunction_New(hook, NULL)));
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

static int setup(PyObject *module) {
  axis_error = ol_py_import("numpy.exceptions", "AxisError");
  PyObject *bases = axis_error ? PyTuple_Pack(2, PyExc_BufferError, PyExc_ValueError) : NULL;
  if (!bases) return -1;
  copy_needed_error = PyErr_NewExceptionWithDoc(
      "onloan.CopyNeededError", "Sharing was demanded, and only a copy would do.", bases, NULL);
  Py_DECREF(bases);
  return copy_needed_error ? ol_py_export_name(module, "CopyNeededError", copy_needed_error) : -1;
}

const ol_py_part ol_py_errors_part = {.setup = setup};
