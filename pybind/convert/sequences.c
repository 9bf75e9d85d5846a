#include "pybind/convert/sequences.h"

#include "pybind/numpy_allocator/numpy_allocator.h"
#include "pybind/runtime/scope.h"
#include "pybind/support/dtypes.h"
#include "pybind/variable/variable.h"

#include "imperative/ops/operator.h"

#ifndef Py_BEGIN_CRITICAL_SECTION // before 3.13 there is always a GIL
#define Py_BEGIN_CRITICAL_SECTION(object) {
#define Py_END_CRITICAL_SECTION() }
#endif

static bool is_list_or_tuple(PyObject *value) {
  return PyList_CheckExact(value) || PyTuple_CheckExact(value);
}

bool ol_py_is_plain_sequence(PyObject *value) {
  if (is_list_or_tuple(value)) return true;
  // To NumPy, an object with items and no length is no sequence. It may well be endless.
  return PySequence_Check(value) && PyType_GetSlot(Py_TYPE(value), Py_sq_length) &&
         !PyUnicode_Check(value) && !PyObject_CheckBuffer(value) &&
         !ol_py_has_array_protocol(value);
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

typedef struct filling {
  const ol_tensor *tensor;
  char *next;
  range fitting;
} filling;

static inline bool fill_number(filling *self, PyObject *number) {
  if (self->tensor->dtype == OL_FLOAT64) {
    if (!PyFloat_CheckExact(number)) return false;
    *(double *)self->next = PyFloat_AS_DOUBLE(number);
  } else {
    int overflow = 0;
    if (!PyLong_CheckExact(number)) return false;
    const int64_t integer = PyLong_AsLongLongAndOverflow(number, &overflow);
    if (overflow || integer < self->fitting.lowest || integer > self->fitting.highest) return false;
    *(int64_t *)self->next = integer;
  }
  self->next += sizeof(int64_t);
  return true;
}

static bool fill_axis(filling *self, PyObject *sequence, int axis) {
  if (!is_list_or_tuple(sequence)) return false;
  const Py_ssize_t length = self->tensor->shape[axis];
  bool even = true;
  Py_BEGIN_CRITICAL_SECTION(sequence);
  if (axis + 1 == self->tensor->ndim) {
    even = Py_SIZE(sequence) == length;
    PyObject **items = PySequence_Fast_ITEMS(sequence);
    filling local = *self;
    for (Py_ssize_t i = 0; even && i < length; i++) even = fill_number(&local, items[i]);
    *self = local;
  } else {
    // An inner critical section may suspend this one, so the list is looked at anew each time.
    for (Py_ssize_t i = 0; even && i < length; i++) {
      PyObject *item =
          Py_SIZE(sequence) == length ? Py_NewRef(PySequence_Fast_GET_ITEM(sequence, i)) : NULL;
      even = item && fill_axis(self, item, axis + 1);
      Py_XDECREF(item);
    }
  }
  Py_END_CRITICAL_SECTION();
  return even;
}

// Goes by the first item at each depth. OL_DTYPE_ANY if that leads to no float or int.
static ol_dtype guess_layout(PyObject *value, int *ndim, int64_t *shape) {
  Py_INCREF(value);
  while (value && is_list_or_tuple(value) && *ndim < OL_MAX_RANK) {
    shape[(*ndim)++] = Py_SIZE(value);
    Py_SETREF(value, PySequence_GetItem(value, 0));
  }
  if (!value) {
    PyErr_Clear();
    return OL_DTYPE_ANY;
  }
  ol_dtype dtype = PyFloat_CheckExact(value) ? OL_FLOAT64 : OL_DTYPE_ANY;
  if (PyLong_CheckExact(value)) dtype = OL_INT64;
  Py_DECREF(value);
  return dtype;
}

int ol_py_build_from_numbers(PyObject *value, ol_dtype target, ol_tensor **tensor) {
  int ndim = 0;
  int64_t shape[OL_MAX_RANK];
  const ol_dtype dtype = guess_layout(value, &ndim, shape);
  if (dtype == OL_DTYPE_ANY || (dtype == OL_FLOAT64 && is_integer(target))) return 0;
  filling self = {.fitting = range_of(target)};
  ol_tensor *built = NULL;
  if (ol_py_check(ol_tensor_create(ol_cpu_place(), dtype, ndim, shape, &built)) < 0) return -1;
  self.tensor = built;
  self.next = built->data;
  if (ndim ? fill_axis(&self, value, 0) : fill_number(&self, value)) {
    *tensor = built;
    return 1;
  }
  ol_tensor_release(built);
  return 0;
}

static int refuse_gradient(PyObject *variable) {
  if (!ol_needs_gradient(ol_py_tensor(variable)) || ol_py_context().no_grad) return 0;
  PyErr_SetString(PyExc_TypeError, "a Variable inside a sequence would lose its gradient; use "
                                   "onloan.stack, or its detach()");
  return -1;
}

static int refuse_masks_and_gradients(PyObject *value, int depth) {
  if (PyFloat_CheckExact(value) || PyLong_Check(value) || PyArray_CheckExact(value) ||
      PyArray_IsScalar(value, Generic))
    return 0;
  if (ol_py_is_variable(value)) return refuse_gradient(value);
  if (PyArray_Check(value)) return ol_py_refuse_masked(value);
  const bool is_sequence = ol_py_is_plain_sequence(value);
  if (!is_sequence && !ol_py_has_array_protocol(value)) return 0;
  // At once, since a list that holds itself twice has 2^64 paths of this depth.
  if (is_sequence && depth == OL_MAX_RANK) {
    PyErr_Format(PyExc_ValueError, "the sequence holds itself, or has more than %d dimensions",
                 OL_MAX_RANK);
    return -1;
  }
  PyObject *opened =
      is_sequence ? PySequence_Tuple(value) : PyArray_FromAny(value, NULL, 0, 0, 0, NULL);
  if (!opened) return -1;
  int result = ol_py_refuse_masked(opened);
  for (Py_ssize_t i = 0; is_sequence && result == 0 && i < PyTuple_GET_SIZE(opened); i++)
    result = refuse_masks_and_gradients(PyTuple_GET_ITEM(opened, i), depth + 1);
  Py_DECREF(opened);
  return result;
}

// NumPy keeps ints beyond 64 bits, fractions and decimals as objects. `array` is new from it.
static bool holds_numbers_as_objects(PyArrayObject *array) {
  if (PyArray_TYPE(array) != NPY_OBJECT) return false;
  PyObject *const *items = PyArray_DATA(array);
  for (npy_intp i = 0, size = PyArray_SIZE(array); i < size; i++)
    if (!PyNumber_Check(items[i])) return false;
  return true;
}

// NumPy 1 would wrap them around. `array` is new from NumPy.
static int refuse_unfit_integers(PyArrayObject *array, ol_dtype target) {
  if (ol_py_find_dtype(PyArray_DESCR(array)) != OL_INT64 || !PyArray_ISCARRAY_RO(array)) return 0;
  const range fitting = range_of(target);
  const int64_t *items = PyArray_DATA(array);
  for (npy_intp i = 0, size = PyArray_SIZE(array); i < size; i++) {
    if (items[i] >= fitting.lowest && items[i] <= fitting.highest) continue;
    PyErr_Format(PyExc_OverflowError, "the integer %lld doesn't fit %s", (long long)items[i],
                 ol_dtypes[target].name);
    return -1;
  }
  return 0;
}

PyObject *ol_py_array_of_sequence(PyObject *value, ol_dtype target) {
  if (refuse_masks_and_gradients(value, 0) < 0) return NULL;
  PyObject *array = PyArray_FromAny(value, NULL, 0, 0, 0, NULL);
  if (!array || target == OL_DTYPE_ANY || PyArray_IsScalar(value, Generic)) return array;
  // Told the dtype, NumPy checks that each number fits it, and copes with ints beyond 64 bits.
  const int found = PyArray_TYPE((PyArrayObject *)array);
  const bool is_real = PyTypeNum_ISINTEGER(found) || PyTypeNum_ISFLOAT(found);
  if (!(is_real && is_integer(target)) && !holds_numbers_as_objects((PyArrayObject *)array))
    return array;
  const int fits = refuse_unfit_integers((PyArrayObject *)array, target);
  Py_DECREF(array);
  PyArray_Descr *descr = fits < 0 ? NULL : ol_py_descr_of(target);
  if (!descr) return NULL;
  Py_INCREF(descr);
  return PyArray_FromAny(value, descr, 0, 0, NPY_ARRAY_FORCECAST, NULL);
}
