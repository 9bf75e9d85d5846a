#include "pybind/peers/masks_and_units.h"

#include "pybind/peers/types.h"

// NumPy's and astropy's masked arrays are unrelated types with the same two members.
int ol_py_find_mask(PyObject *value, PyArrayObject **mask) {
  if (!PyArray_Check(value) || !ol_py_has(value, OL_PY_HAS_MASK)) return 0;
  PyObject *given = PyObject_GetAttr(value, ol_py_names.mask);
  PyArrayObject *array =
      given ? (PyArrayObject *)PyArray_FROM_OF(given, NPY_ARRAY_ENSUREARRAY) : NULL;
  Py_XDECREF(given);
  if (!array) return -1;
  // A structured array's mask is structured too, and its dtype is refused anyway.
  const npy_intp count = PyArray_TYPE(array) == NPY_BOOL ? PyArray_CountNonzero(array) : 0;
  if (count > 0)
    *mask = array;
  else
    Py_DECREF(array);
  return count < 0 ? -1 : count > 0;
}

int ol_py_raise_masked(PyArrayObject *mask) {
  PyErr_Format(PyExc_TypeError,
               "a masked array would lose its mask, which hides %zd of its elements; give it to "
               "to_variable with a fill=, or pass its .filled(value)",
               (Py_ssize_t)PyArray_CountNonzero(mask));
  return -1;
}

// A unit is an object of its library. A string or a number under that name, as datetimes and
// netCDF variables have, plays no part in arithmetic.
static int refuse_if_physical(PyObject *value, PyObject *unit) {
  if (unit == Py_None || PyUnicode_Check(unit) || PyLong_Check(unit) || PyFloat_Check(unit))
    return 0;
  PyObject *text = PyObject_Str(unit);
  if (!text) return -1;
  const bool is_pure =
      PyUnicode_GET_LENGTH(text) == 0 || !PyUnicode_CompareWithASCIIString(text, "dimensionless");
  if (!is_pure)
    PyErr_Format(PyExc_TypeError,
                 "a %s would lose its unit, %U; convert it to the unit that you mean, and pass its "
                 ".value or .magnitude",
                 Py_TYPE(value)->tp_name, text);
  Py_DECREF(text);
  return is_pure ? 0 : -1;
}

int ol_py_refuse_unit(PyObject *value) {
  // Some subclasses of ndarray keep the unit in the instance.
  if (!ol_py_has(value, OL_PY_HAS_UNIT | (PyArray_Check(value) ? OL_PY_MAY_HAVE_MORE : 0)))
    return 0;
  PyObject *const names[] = {ol_py_names.unit, ol_py_names.units};
  for (size_t i = 0; i < OL_COUNT_OF(names); i++) {
    // Not `__getattr__`, which may answer with a column or a field of that name.
    PyObject *unit = PyObject_GenericGetAttr(value, names[i]);
    if (!unit && ol_py_forgive(PyExc_AttributeError) < 0) return -1;
    const int result = unit ? refuse_if_physical(value, unit) : 0;
    Py_XDECREF(unit);
    if (result < 0) return -1;
  }
  return 0;
}

int ol_py_refuse_mask_or_unit(PyObject *value) {
  if (PyArray_CheckExact(value)) return 0;
  PyArrayObject *mask = NULL;
  int result = ol_py_find_mask(value, &mask);
  if (result > 0) result = ol_py_raise_masked(mask);
  Py_XDECREF(mask);
  return result < 0 ? -1 : ol_py_refuse_unit(value);
}
