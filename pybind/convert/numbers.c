// Python numbers and NumPy scalars. A Python number must fit the dtype that it becomes, and a NumPy
// scalar converts as its array would.
#include "pybind/convert/conversion.h"
#include "pybind/support/cpython_compat.h"
#include "pybind/support/dtypes.h"

#include "imperative/tensor/promotion.h"

#include <math.h>
#include <numpy/arrayscalars.h>

bool ol_py_is_number(PyObject *value) {
  if (PyFloat_CheckExact(value) || PyLong_Check(value) || PyArray_IsScalar(value, Generic) ||
      PyFloat_Check(value) || PyComplex_Check(value))
    return true;
  // Fractions and decimals. Arrays and quantities have `__float__` too, but they also have items.
  const PyTypeObject *type = Py_TYPE(value);
  return type->tp_as_number && type->tp_as_number->nb_float && !PySequence_Check(value) &&
         PyObject_HasAttrString((PyObject *)type, "as_integer_ratio");
}

static bool is_integer(ol_dtype dtype) { return dtype != OL_DTYPE_ANY && ol_is_integer(dtype); }

typedef struct range {
  int64_t lowest, highest;
} range;

// The int64 values that fit `dtype`.
static range range_of(ol_dtype dtype) {
  if (!is_integer(dtype)) return (range){INT64_MIN, INT64_MAX};
  const bool is_signed = ol_dtypes[dtype].kind == OL_KIND_SIGNED;
  const int bits = 8 * ol_dtypes[dtype].size - is_signed;
  const int64_t highest = bits >= 63 ? INT64_MAX : (INT64_C(1) << bits) - 1;
  return (range){is_signed ? -highest - 1 : 0, highest};
}

OL_INLINE int store(ol_py_number *number, ol_dtype dtype, const void *value) {
  number->dtype = dtype;
  memcpy(number->bytes, value, ol_dtypes[dtype].size);
  return 0;
}

// For a number that no dtype holds as it is.
static int read_approximately(PyObject *value, ol_dtype target, ol_py_number *number) {
  if (target == OL_DTYPE_ANY) {
    PyErr_Format(PyExc_TypeError, "%s%s is not supported without a dtype, such as \"float64\"",
                 Py_TYPE(value)->tp_name, PyLong_Check(value) ? " beyond 64 bits" : "");
    return -1;
  }
  const double real = target == OL_BOOL ? PyObject_IsTrue(value) : PyFloat_AsDouble(value);
  return real == -1 && PyErr_Occurred() ? -1 : store(number, OL_FLOAT64, &real);
}

static int read_int(PyObject *value, ol_dtype target, ol_py_number *number) {
  int overflow = 0;
  const int64_t small = PyLong_AsLongLongAndOverflow(value, &overflow);
  const range fitting = range_of(target);
  if (!overflow && small >= fitting.lowest && small <= fitting.highest)
    return store(number, OL_INT64, &small);
  if (overflow > 0 && (target == OL_UINT64 || !is_integer(target))) {
    const uint64_t large = PyLong_AsUnsignedLongLong(value);
    if (!PyErr_Occurred()) return store(number, OL_UINT64, &large);
    PyErr_Clear();
  }
  if (!is_integer(target)) return read_approximately(value, target, number);
  PyErr_Format(PyExc_OverflowError, "the integer %S doesn't fit %s", value, ol_dtypes[target].name);
  return -1;
}

static int read_truncated(PyObject *value, ol_dtype target, ol_py_number *number) {
  PyObject *integer = PyNumber_Long(value);
  const int result = integer ? read_int(integer, target, number) : -1;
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

static int read_scalar(PyObject *value, ol_py_number *number) {
  const ol_dtype usual = dtype_of_scalar(value);
  if (usual != OL_DTYPE_ANY) return store(number, usual, value_of(value));
  PyArrayObject *array = (PyArrayObject *)PyArray_FromScalar(value, NULL);
  if (!array) return -1;
  const ol_dtype dtype = ol_py_dtype_of(PyArray_DESCR(array));
  const int result = dtype == OL_DTYPE_ANY ? -1 : store(number, dtype, PyArray_DATA(array));
  Py_DECREF(array);
  return result;
}

int ol_py_read_number(PyObject *value, ol_dtype target, ol_py_number *number) {
  if (PyBool_Check(value)) return store(number, OL_BOOL, &(bool){value == Py_True});
  if (PyLong_Check(value)) return read_int(value, target, number);
  if (!PyFloat_CheckExact(value) && PyArray_IsScalar(value, Generic))
    return read_scalar(value, number);
  if (PyFloat_Check(value) && (!is_integer(target) || isnan(PyFloat_AS_DOUBLE(value))))
    return store(number, OL_FLOAT64, &(double){PyFloat_AS_DOUBLE(value)});
  if (PyComplex_Check(value))
    return store(number, OL_COMPLEX128,
                 (double[]){PyComplex_RealAsDouble(value), PyComplex_ImagAsDouble(value)});
  return (is_integer(target) ? read_truncated : read_approximately)(value, target, number);
}

static ol_dtype find_common_dtype(PyObject *const *numbers, int64_t count) {
  ol_dtype_set present = 0;
  for (int64_t i = 0; i < count; i++) {
    ol_py_number number;
    if (ol_py_read_number(numbers[i], OL_DTYPE_ANY, &number) < 0) return OL_DTYPE_ANY;
    present |= ol_dtype_bit(number.dtype);
  }
  return present ? ol_promote_all(present) : OL_FLOAT64;
}

static bool is_nan(const ol_py_number *number) {
  double real = 0;
  ol_convert_value(OL_FLOAT64, &real, number->dtype, number->bytes);
  return isnan(real);
}

static int write_numbers(const ol_tensor *tensor, PyObject *const *numbers,
                         const ol_py_conversion *self) {
  const ol_dtype dtype = tensor->dtype;
  ol_converter converters[2]; // for floats and for others, so that a mixture seldom changes one
  ol_dtype sources[2] = {OL_DTYPE_ANY, OL_DTYPE_ANY};
  int64_t missing = 0;
  for (int64_t i = 0; i < tensor->size; i++) {
    ol_py_number number;
    if (ol_py_read_number(numbers[i], self->target, &number) < 0 ||
        ol_py_check(ol_conversion_check(dtype, number.dtype)) < 0)
      return -1;
    if (ol_nan_is_missing(dtype, number.dtype) && is_nan(&number)) {
      if (self->fill.dtype == OL_DTYPE_ANY)
        missing++;
      else
        number = self->fill;
    }
    const bool which = ol_is_inexact(number.dtype);
    ol_converter *converter = &converters[which];
    if (sources[which] != number.dtype)
      ol_converter_init(converter, dtype, sources[which] = number.dtype, false);
    ol_convert_run(converter, tensor->data + i * converter->to_size, converter->to_size,
                   number.bytes, converter->from_size, 1);
  }
  return missing ? ol_py_check(ol_refuse_missing(missing, dtype)) : 0;
}

ol_tensor *ol_py_from_numbers(PyObject *const *numbers, int ndim, const int64_t *shape,
                              const ol_py_conversion *self) {
  int64_t count = 1;
  for (int axis = 0; axis < ndim; axis++) count *= shape[axis];
  const ol_dtype dtype =
      self->target == OL_DTYPE_ANY ? find_common_dtype(numbers, count) : self->target;
  ol_tensor *tensor = NULL;
  if (dtype == OL_DTYPE_ANY ||
      ol_py_check(ol_tensor_create(self->place, dtype, ndim, shape, &tensor)) < 0)
    return NULL;
  if (write_numbers(tensor, numbers, self) == 0) return tensor;
  ol_tensor_release(tensor);
  return NULL;
}

// The state of the fast path, which runs no Python code.
typedef struct reader {
  const ol_tensor *tensor;
  const PyTypeObject *type;
  range fitting;
  char *next;
} reader;

OL_INLINE bool copy_values(reader *self, PyObject *const *items, int64_t count, size_t size) {
  const PyTypeObject *type = self->type;
  char *to = self->next;
  for (int64_t i = 0; i < count; i++, to += size) {
    if (Py_TYPE(items[i]) != type) return false;
    memcpy(to, value_of(items[i]), size);
  }
  self->next = to;
  return true;
}

static bool copy_ints(reader *self, PyObject *const *items, int64_t count) {
  const range fitting = self->fitting;
  int64_t *to = (int64_t *)self->next;
  for (int64_t i = 0; i < count; i++) {
    int overflow = 0;
    if (!PyLong_CheckExact(items[i])) return false;
    to[i] = PyLong_AsLongLongAndOverflow(items[i], &overflow);
    if (overflow || to[i] < fitting.lowest || to[i] > fitting.highest) return false;
  }
  self->next = (char *)(to + count);
  return true;
}

static bool copy_bools(reader *self, PyObject *const *items, int64_t count) {
  char *to = self->next;
  for (int64_t i = 0; i < count; i++) {
    if (!PyBool_Check(items[i])) return false;
    to[i] = (char)(items[i] == Py_True);
  }
  self->next = to + count;
  return true;
}

static inline bool copy_row(reader *self, PyObject *const *items, int64_t count) {
  if (self->type == &PyLong_Type) return copy_ints(self, items, count);
  if (self->type == &PyBool_Type) return copy_bools(self, items, count);
  switch (ol_itemsize(self->tensor)) {
  case 1:
    return copy_values(self, items, count, 1);
  case 2:
    return copy_values(self, items, count, 2);
  case 4:
    return copy_values(self, items, count, 4);
  case 8:
    return copy_values(self, items, count, 8);
  default:
    return copy_values(self, items, count, 16);
  }
}

static bool copy_axis(reader *self, PyObject *sequence, int axis) {
  if (!ol_py_is_list_or_tuple(sequence)) return false;
  const Py_ssize_t length = self->tensor->shape[axis];
  bool even = true;
  Py_BEGIN_CRITICAL_SECTION(sequence);
  if (axis + 1 == self->tensor->ndim) {
    even = Py_SIZE(sequence) == length && copy_row(self, PySequence_Fast_ITEMS(sequence), length);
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

// OL_DTYPE_ANY for a number that the fast path doesn't take.
static ol_dtype dtype_of_type(PyObject *number) {
  if (PyFloat_CheckExact(number)) return OL_FLOAT64;
  if (PyLong_CheckExact(number)) return OL_INT64;
  return PyBool_Check(number) ? OL_BOOL : dtype_of_scalar(number);
}

static bool floats_fit(const ol_tensor *floats, range fitting) {
  const double *values = (const double *)floats->data;
  const double below = (double)fitting.lowest - 1, above = (double)fitting.highest + 1;
  for (int64_t i = 0; i < floats->size; i++)
    if (values[i] <= below || values[i] >= above) return false;
  return true;
}

// As a step in building the result, this isn't counted as a copy.
static int convert_numbers(const ol_tensor *numbers, const ol_py_conversion *self,
                           ol_tensor **tensor) {
  ol_tensor *converted = NULL;
  if (ol_py_check(ol_conversion_check(self->target, numbers->dtype)) < 0 ||
      ol_py_check(ol_tensor_create(self->place, self->target, numbers->ndim, numbers->shape,
                                   &converted)) < 0)
    return -1;
  const ol_strided to = ol_elements(converted), from = ol_elements(numbers);
  const bool has_nans = ol_copy_filling(&to, &from, NULL, NULL) > 0;
  if (has_nans)
    ol_tensor_decref(converted);
  else
    *tensor = converted;
  return !has_nans;
}

int ol_py_from_like_numbers(PyObject *value, PyObject *first, int ndim, const int64_t *shape,
                            const ol_py_conversion *self, ol_tensor **tensor) {
  const ol_dtype dtype = dtype_of_type(first);
  const bool converts = self->target != OL_DTYPE_ANY && self->target != dtype;
  if (dtype == OL_DTYPE_ANY || (converts && ndim == 0)) return 0;
  ol_tensor *built = NULL;
  if (ol_py_check(ol_tensor_create(converts ? ol_cpu_place() : self->place, dtype, ndim, shape,
                                   &built)) < 0)
    return -1;
  reader numbers = {built, Py_TYPE(first), range_of(self->target), built->data};
  int result = ndim ? copy_axis(&numbers, value, 0) : copy_row(&numbers, &value, 1);
  if (result && !converts) {
    *tensor = built;
    return 1;
  }
  if (result && PyFloat_CheckExact(first) && is_integer(self->target))
    result = floats_fit(built, numbers.fitting);
  if (result) result = convert_numbers(built, self, tensor);
  ol_tensor_decref(built);
  return result;
}
