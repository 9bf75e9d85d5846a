#include "pybind/support/dtypes.h"

#include <string.h>

ol_dtype ol_py_builtin_dtypes[NPY_NTYPES_LEGACY];
PyArray_Descr *_Atomic ol_py_descrs[OL_DTYPE_COUNT];

static PyObject *dtypes_by_spelling; // names and scalar types, so that the usual ones parse fast

// By kind and size, since `long` and `long long` are two type numbers for one dtype.
static ol_dtype match_builtin(const PyArray_Descr *descr) {
  static const char kinds[] = "biufc"; // by ol_dtype_kind
  const char *kind = strchr(kinds, descr->kind);
  return kind ? ol_find_dtype((ol_dtype_kind)(kind - kinds), PyDataType_ELSIZE(descr))
              : OL_DTYPE_ANY;
}

static int add_spellings(ol_dtype dtype) {
  const PyArray_Descr *descr = ol_py_descrs[dtype];
  PyObject *number = PyLong_FromLong(dtype);
  const bool added =
      number && PyDict_SetItemString(dtypes_by_spelling, ol_dtypes[dtype].name, number) == 0 &&
      (!descr || PyDict_SetItem(dtypes_by_spelling, (PyObject *)descr->typeobj, number) == 0);
  Py_XDECREF(number);
  return added ? 0 : -1;
}

static int setup(PyObject *Py_UNUSED(module)) {
  for (int number = 0; number < NPY_NTYPES_LEGACY; number++) {
    PyArray_Descr *descr = PyArray_DescrFromType(number);
    if (!descr) return -1;
    const ol_dtype dtype = ol_py_builtin_dtypes[number] = match_builtin(descr);
    if (dtype != OL_DTYPE_ANY && !ol_py_descrs[dtype])
      ol_py_descrs[dtype] = descr;
    else
      Py_DECREF(descr);
  }
  dtypes_by_spelling = PyDict_New();
  if (!dtypes_by_spelling) return -1;
  for (ol_dtype dtype = 0; dtype < OL_DTYPE_COUNT; dtype++)
    if (add_spellings(dtype) < 0) return -1;
  return 0;
}

ol_dtype ol_py_find_dtype(const PyArray_Descr *descr) {
  static const char package[] = "ml_dtypes.";
  if ((unsigned)descr->type_num < NPY_NTYPES_LEGACY) return ol_py_builtin_dtypes[descr->type_num];
  // Their type numbers are assigned at run time, so go by name.
  if (!descr->typeobj || strncmp(descr->typeobj->tp_name, package, sizeof package - 1) != 0)
    return OL_DTYPE_ANY;
  const char *name = descr->typeobj->tp_name + sizeof package - 1;
  for (ol_dtype dtype = 0; dtype < OL_DTYPE_COUNT; dtype++)
    if (!ol_numpy_has(dtype) && strcmp(name, ol_dtypes[dtype].name) == 0) return dtype;
  return OL_DTYPE_ANY;
}

ol_dtype ol_py_require_dtype(PyArray_Descr *descr) {
  const ol_dtype dtype = ol_py_find_dtype(descr);
  if (dtype == OL_DTYPE_ANY)
    PyErr_Format(PyExc_TypeError,
                 "dtype %S (%s) is not supported; onloan takes bool, integers, float16/32/64, "
                 "complex64/128, bfloat16 and float8%s",
                 descr, descr->typeobj ? descr->typeobj->tp_name : "no scalar type",
                 strchr("OgG", descr->type) ? ". Pass a dtype to convert it" : "");
  return dtype;
}

PyArray_Descr *ol_py_import_descr(ol_dtype dtype) {
  PyObject *type = ol_py_import("ml_dtypes", ol_dtypes[dtype].name);
  if (!type && PyErr_ExceptionMatches(PyExc_ModuleNotFoundError))
    PyErr_Format(PyExc_ModuleNotFoundError, "NumPy needs the ml_dtypes package to hold %s",
                 ol_dtypes[dtype].name);
  PyArray_Descr *descr = NULL;
  if (type && PyArray_DescrConverter(type, &descr)) ol_py_descrs[dtype] = descr;
  Py_XDECREF(type);
  return descr;
}

bool ol_py_is_dtype_name(PyObject *value) {
  return PyUnicode_CheckExact(value) && PyDict_Contains(dtypes_by_spelling, value) > 0;
}

int ol_py_parse_dtype(PyObject *value, ol_dtype *dtype) {
  if (!value || value == Py_None) return 0;
  if (PyUnicode_CheckExact(value) || PyType_CheckExact(value)) {
    PyObject *number = PyDict_GetItemWithError(dtypes_by_spelling, value);
    if (number) {
      *dtype = (ol_dtype)PyLong_AsLong(number);
      return 0;
    }
  }
  PyArray_Descr *descr = NULL;
  if (!PyArray_DescrConverter(value, &descr)) return -1;
  *dtype = ol_py_dtype_of(descr);
  Py_DECREF(descr);
  return *dtype == OL_DTYPE_ANY ? -1 : 0;
}

const ol_py_part ol_py_dtypes_part = {.setup = setup};
