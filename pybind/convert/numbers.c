#include "pybind/convert/numbers.h"

#include "pybind/support/arguments.h"
#include "pybind/support/dtypes.h"

#include "imperative/tensor/tensor.h"

#include <math.h>
#include <numpy/arrayscalars.h>

bool ol_py_is_number(PyObject *value) {
  if (PyFloat_CheckExact(value) || PyLong_Check(value)) return true;
  if (ol_py_is_list_or_tuple(value) || PyArray_CheckExact(value)) return false;
  // Arrays and quantities may have the methods of a ratio too, but they also have items.
  return ol_py_is_missing(value) || PyArray_IsScalar(value, Generic) || PyFloat_Check(value) ||
         PyComplex_Check(value) || (ol_py_has(value, OL_PY_IS_RATIO) && !PySequence_Check(value));
}

static bool wants_integers(const ol_target *target) {
  return target->dtype != OL_DTYPE_ANY && ol_is_integer(target->dtype);
}

OL_INLINE int store(ol_number *number, ol_dtype dtype, const void *value) {
  number->dtype = dtype;
  memcpy(number->item.bytes, value, ol_dtypes[dtype].size);
  return 0;
}

static int read_as_float(PyObject *value, const ol_target *target, ol_number *number) {
  const double real = target->dtype == OL_BOOL && PyLong_Check(value) ? 1 : PyFloat_AsDouble(value);
  return real == -1 && PyErr_Occurred() ? -1 : store(number, OL_FLOAT64, &real);
}

static int read_int(PyObject *value, const ol_target *target, ol_number *number) {
  ol_py_read_int(value, number);
  if (OL_LIKELY(number->dtype != OL_DTYPE_ANY)) return 0;
  if (ol_has_dtype(target) && !wants_integers(target)) return read_as_float(value, target, number);
  PyErr_Format(PyExc_OverflowError, "an integer beyond 64 bits doesn't fit %s",
               ol_has_dtype(target) ? ol_dtypes[target->dtype].name
                                    : "any integer dtype; pass a float dtype to have it rounded");
  return -1;
}

// A Python float is cut, and must then fit. Any other fraction must be whole already.
static int read_as_int(PyObject *value, const ol_target *target, ol_number *number) {
  PyObject *integer = PyNumber_Long(value);
  int is_whole = !integer ? -1 : PyFloat_Check(value);
  if (is_whole == 0) is_whole = PyObject_RichCompareBool(value, integer, Py_EQ);
  if (is_whole == 0)
    PyErr_Format(PyExc_ValueError, "%R isn't a whole number; pass a float dtype", value);
  const int result = is_whole > 0 ? read_int(integer, target, number) : -1;
  Py_XDECREF(integer);
  return result;
}

// Where a float, and a scalar of one of NumPy's own dtypes, keeps its value.
static inline const char *value_of(const PyObject *number) {
  _Static_assert(offsetof(PyFloatObject, ob_fval) == offsetof(PyByteScalarObject, obval) &&
                     offsetof(PyFloatObject, ob_fval) == offsetof(PyCDoubleScalarObject, obval),
                 "one offset serves all");
  return (const char *)number + offsetof(PyFloatObject, ob_fval);
}

// OL_DTYPE_ANY for anything but such a scalar.
static ol_dtype dtype_of_scalar(PyObject *value) {
  for (ol_dtype dtype = OL_BOOL; dtype < OL_DTYPE_COUNT; dtype++)
    if (ol_numpy_has(dtype) && Py_TYPE(value) == ol_load_relaxed(&ol_py_descrs[dtype])->typeobj)
      return dtype;
  return OL_DTYPE_ANY;
}

static int read_scalar(PyObject *value, ol_number *number) {
  const ol_dtype usual = dtype_of_scalar(value);
  if (usual != OL_DTYPE_ANY) return store(number, usual, value_of(value));
  PyArrayObject *array = (PyArrayObject *)PyArray_FromScalar(value, NULL);
  if (!array) return -1;
  const ol_dtype dtype = ol_py_dtype_of(PyArray_DESCR(array));
  const int result = dtype == OL_DTYPE_ANY ? -1 : store(number, dtype, PyArray_DATA(array));
  Py_DECREF(array);
  return result;
}

static int read_present(PyObject *value, const ol_target *target, ol_number *number) {
  if (PyBool_Check(value)) return store(number, OL_BOOL, &(bool){value == Py_True});
  if (PyLong_Check(value)) return read_int(value, target, number);
  if (!PyFloat_CheckExact(value) && PyArray_IsScalar(value, Generic) &&
      !(PyArray_IsScalar(value, LongDouble) && ol_has_dtype(target)))
    return read_scalar(value, number);
  if (PyComplex_Check(value))
    return store(number, OL_COMPLEX128,
                 (double[]){PyComplex_RealAsDouble(value), PyComplex_ImagAsDouble(value)});
  if (!PyFloat_Check(value) && !ol_has_dtype(target)) {
    PyErr_Format(PyExc_TypeError, "%s is not supported without a dtype, such as \"float64\"",
                 Py_TYPE(value)->tp_name);
    return -1;
  }
  if (read_as_float(value, target, number) < 0) return -1;
  double real = 0;
  memcpy(&real, number->item.bytes, sizeof real);
  return wants_integers(target) && !isnan(real) ? read_as_int(value, target, number) : 0;
}

int ol_py_read_number(PyObject *value, const ol_target *target, ol_number *number,
                      ol_contents *contents) {
  if (!PyFloat_CheckExact(value) && !PyLong_Check(value) && ol_py_is_missing(value)) {
    contents->has_missing = true;
    return store(number, OL_FLOAT64, &(double){NAN});
  }
  if (read_present(value, target, number) < 0) return -1;
  contents->dtypes |= ol_dtype_bit(number->dtype);
  contents->has_large_integer |= number->dtype == OL_UINT64 && PyLong_Check(value);
  return 0;
}

int ol_py_read_fill(PyObject *fill, ol_target *target) {
  if (!ol_py_is_given(fill)) return 0;
  if (!ol_py_is_number(fill) || ol_py_is_missing(fill)) {
    PyErr_Format(PyExc_TypeError, "fill must be a number, not %s", Py_TYPE(fill)->tp_name);
    return -1;
  }
  // For an integer dtype it is read as it is, so that a fraction is refused and not cut.
  const ol_target as_it_is = ol_target_of(wants_integers(target) ? OL_DTYPE_ANY : target->dtype);
  return read_present(fill, &as_it_is, &target->fill);
}

// The state of the quick way, which runs no Python code.
typedef struct reader {
  const ol_tensor *tensor;
  const PyTypeObject *type; // of every item; NULL for a mixture, which is read as float64 or int64
  char *next;
  ol_contents contents; // of a mixture
} reader;

OL_INLINE bool copy_values(reader *self, PyObject *const *items, int64_t count, size_t size) {
  const PyTypeObject *type = self->type;
  char *to = self->next;
  for (int64_t i = 0; i < count; i++, to += size) {
    if (Py_TYPE(items[i]) != type) return false;
    memcpy(to, value_of(items[i]), size);
  }
  return true;
}

static bool copy_ints(int64_t *to, PyObject *const *items, int64_t count) {
  int overflow = 0;
  for (int64_t i = 0; i < count && !overflow; i++) {
    if (!PyLong_CheckExact(items[i])) return false;
    to[i] = PyLong_AsLongLongAndOverflow(items[i], &overflow);
  }
  return !overflow;
}

static bool copy_bools(bool *to, PyObject *const *items, int64_t count) {
  for (int64_t i = 0; i < count; i++) {
    if (!PyBool_Check(items[i])) return false;
    to[i] = items[i] == Py_True;
  }
  return true;
}

// Python's numbers, as `int()` gives them. One that int64 can't hold is left to the general way.
static bool copy_cut(int64_t *to, PyObject *const *items, int64_t count) {
  for (int64_t i = 0; i < count; i++) {
    if (PyFloat_CheckExact(items[i]) && fabs(PyFloat_AS_DOUBLE(items[i])) < 0x1p63)
      to[i] = (int64_t)PyFloat_AS_DOUBLE(items[i]);
    else if (!copy_ints(&to[i], &items[i], 1))
      return false;
  }
  return true;
}

// Python's floats, None, and the integers that float64 holds.
static bool copy_mixture(reader *self, PyObject *const *items, int64_t count) {
  for (int64_t i = 0; i < count; i++) {
    double *to = (double *)self->next + i;
    int64_t integer = 0;
    if (PyFloat_CheckExact(items[i])) {
      *to = PyFloat_AS_DOUBLE(items[i]);
      self->contents.dtypes |= ol_dtype_bit(OL_FLOAT64);
    } else if (items[i] == Py_None) {
      *to = NAN;
      self->contents.has_missing = true;
    } else if (copy_ints(&integer, &items[i], 1) && integer >> 53 == integer >> 63) {
      *to = (double)integer;
      self->contents.dtypes |= ol_dtype_bit(OL_INT64);
    } else {
      return false;
    }
  }
  return true;
}

static inline bool copy_row(reader *self, PyObject *const *items, int64_t count) {
  if (!self->type)
    return self->tensor->dtype == OL_INT64 ? copy_cut((int64_t *)self->next, items, count)
                                           : copy_mixture(self, items, count);
  if (self->type == &PyLong_Type) return copy_ints((int64_t *)self->next, items, count);
  if (self->type == &PyBool_Type) return copy_bools((bool *)self->next, items, count);
  switch (ol_itemsize(self->tensor)) {
  case 4:
    return copy_values(self, items, count, 4);
  case 8:
    return copy_values(self, items, count, 8);
  default:
    return copy_values(self, items, count, (size_t)ol_itemsize(self->tensor));
  }
}

static bool copy_axis(reader *self, PyObject *sequence, int axis) {
  if (!ol_py_is_list_or_tuple(sequence)) return false;
  const Py_ssize_t length = self->tensor->shape[axis];
  bool even = true;
  Py_BEGIN_CRITICAL_SECTION(sequence);
  if (axis + 1 == self->tensor->ndim) {
    even = Py_SIZE(sequence) == length && copy_row(self, PySequence_Fast_ITEMS(sequence), length);
    self->next += length * ol_itemsize(self->tensor);
  } else {
    // An inner critical section may suspend this one, so the list is looked at anew each time.
    for (Py_ssize_t i = 0; even && i < length; i++) {
      PyObject *item =
          Py_SIZE(sequence) == length ? Py_NewRef(PySequence_Fast_GET_ITEM(sequence, i)) : NULL;
      even = item && copy_axis(self, item, axis + 1);
      Py_XDECREF(item);
    }
  }
  Py_END_CRITICAL_SECTION();
  return even;
}

// Integers with a fill stay integers, so floats can't stand for them.
static bool can_hold_as_floats(const ol_target *target, ol_contents contents) {
  return ol_has_dtype(target) || (contents.dtypes & ol_dtype_bit(OL_FLOAT64)) ||
         target->fill.dtype == OL_DTYPE_ANY;
}

int ol_py_read_like_numbers(PyObject *value, PyObject *first, int ndim, const int64_t *shape,
                            const ol_target *target, ol_tensor **tensor, ol_contents *contents) {
  const bool is_python = PyFloat_CheckExact(first) || PyLong_CheckExact(first) || first == Py_None;
  const ol_dtype own = PyLong_CheckExact(first) ? OL_INT64
                       : is_python              ? OL_FLOAT64
                       : PyBool_Check(first)    ? OL_BOOL
                       : ol_py_is_number(first) ? dtype_of_scalar(first)
                                                : OL_DTYPE_ANY;
  if (own == OL_DTYPE_ANY) return 0;
  // A mixture of Python's numbers takes as much room as numbers of the first one's type.
  ol_tensor *numbers = NULL;
  if (ol_py_check(ol_tensor_create(ol_cpu_place(), own, ndim, shape, &numbers)) < 0) return -1;
  reader self = {numbers, Py_TYPE(first), numbers->data, {ol_dtype_bit(own)}};
  const bool cuts = is_python && wants_integers(target);
  bool is_read = first != Py_None && !(cuts && own == OL_FLOAT64) && copy_axis(&self, value, 0);
  if (!is_read && is_python) {
    numbers->dtype = cuts ? OL_INT64 : OL_FLOAT64;
    self = (reader){numbers, NULL, numbers->data, {cuts ? ol_dtype_bit(OL_INT64) : 0}};
    is_read = copy_axis(&self, value, 0) && can_hold_as_floats(target, self.contents);
  }
  if (is_read) {
    *tensor = numbers;
    *contents = self.contents;
  } else {
    ol_tensor_decref(numbers);
  }
  return is_read;
}
