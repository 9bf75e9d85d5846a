// Which route a value takes.
#include "pybind/arrow/arrow.h"
#include "pybind/convert/conversion.h"
#include "pybind/cuda/array_interface.h"
#include "pybind/dlpack/dlpack.h"
#include "pybind/numpy_allocator/numpy_allocator.h"
#include "pybind/support/protocols.h"
#include "pybind/variable/variable.h"

#include "memory/core/statistics.h"

void *ol_py_refuse_copy(const ol_py_conversion *self) {
  return ol_py_raise(
      ol_fail(OL_ERROR_COPY_NEEDED, "can't share the memory: %s. %s", ol_last_error(),
              self->remedy ? self->remedy
                           : "Allow a copy with zero_copy=None, or pass an aligned, native ndarray "
                             "of that dtype"));
}

// np.ma.masked is a float64, but stands for an element of any dtype.
static ol_tensor *take_fill(ol_py_conversion *self) {
  ol_tensor *tensor = NULL;
  if (ol_py_check(ol_tensor_create(self->place, self->fill.dtype, 0, NULL, &tensor)) < 0)
    return NULL;
  memcpy(tensor->data, self->fill.bytes, (size_t)ol_nbytes(tensor));
  self->origin = OL_PY_BUILT;
  self->widened |= self->fill.dtype == OL_FLOAT64;
  return tensor;
}

static ol_tensor *take_masked(PyArrayObject *array, PyArrayObject *mask, ol_py_conversion *self) {
  ol_tensor *source = ol_py_borrow(array, ol_cpu_place(), false), *filled = NULL;
  if (!source) return NULL;
  if (self->fill.dtype == OL_DTYPE_ANY)
    ol_py_raise_masked(mask);
  else if (self->target == OL_DTYPE_ANY && strcmp(Py_TYPE(array)->tp_name, "MaskedConstant") == 0)
    filled = take_fill(self);
  else
    filled = ol_py_copy_filling(source, mask, self);
  ol_tensor_release(source);
  return filled;
}

ol_tensor *ol_py_take_array(PyArrayObject *array, ol_place place, bool freeze,
                            ol_py_conversion *self) {
  PyArrayObject *mask = NULL;
  self->origin = OL_PY_SHARED;
  if (!PyArray_CheckExact(array) &&
      (ol_py_refuse_unit((PyObject *)array) < 0 || ol_py_find_mask((PyObject *)array, &mask) < 0))
    return NULL;
  if (OL_LIKELY(!mask)) return ol_py_borrow(array, place, freeze);
  ol_tensor *filled = take_masked(array, mask, self);
  Py_DECREF(mask);
  return filled;
}

// What owns the memory of an array, if only the caller's one reference leads there; else NULL.
static PyObject *find_private_owner(PyObject *object) {
  while (object && Py_REFCNT(object) == 1) {
    if (!PyArray_Check(object) || PyArray_CHKFLAGS((PyArrayObject *)object, NPY_ARRAY_OWNDATA))
      return object;
    object = PyArray_BASE((PyArrayObject *)object);
  }
  return NULL;
}

bool ol_py_is_private_array(PyObject *object) {
  PyObject *owner = find_private_owner(object);
  return owner && (PyArray_Check(owner) || PyBytes_CheckExact(owner));
}

// A value that has memory to share gives the same address each time that it is asked.
static int copies_each_time(PyObject *value, const ol_tensor *first) {
  PyArrayObject *second = (PyArrayObject *)PyArray_FromAny(value, NULL, 0, 0, 0, NULL);
  if (!second) return -1;
  const bool differs = first->size && PyArray_DATA(second) != first->data;
  Py_DECREF(second);
  return differs;
}

ol_tensor *ol_py_take_produced(PyObject *array, PyObject *value, ol_py_conversion *self) {
  if (!array) return NULL;
  int is_a_copy = ol_py_is_private_array(array);
  // Another kind of owner, made for this call, may be a copy or a handle on the value's memory.
  const bool is_doubtful =
      value && !is_a_copy && (find_private_owner(array) || self->copy == OL_COPY_NEVER);
  ol_tensor *tensor = ol_py_take_array((PyArrayObject *)array, ol_cpu_place(), false, self);
  Py_DECREF(array);
  if (!tensor || self->origin != OL_PY_SHARED) return tensor;
  if (is_doubtful) is_a_copy = copies_each_time(value, tensor);
  if (is_a_copy < 0) {
    ol_tensor_release(tensor);
    return NULL;
  }
  if (is_a_copy) {
    self->origin = OL_PY_PRODUCER_COPY;
    tensor->allocation->flags |= OL_ALLOCATION_PRODUCER_COPY;
    ol_count_copy(ol_cpu_place(), (size_t)ol_nbytes(tensor), "the producer made a copy");
  }
  return tensor;
}

// To NumPy, an object with items and no length is no sequence. It may well be endless.
static bool is_sequence(PyObject *value) {
  return PySequence_Check(value) && PyType_GetSlot(Py_TYPE(value), Py_sq_length) &&
         !PyUnicode_Check(value);
}

static ol_tensor *take_without_array_protocol(PyObject *value, ol_py_conversion *self) {
  const char *type = Py_TYPE(value)->tp_name;
  ol_tensor *tensor = NULL;
  if (ol_py_is_number(value)) return ol_py_from_sequence(value, self);
  if (strcmp(type, "NAType") == 0 && ol_py_take_pandas(value, self, &tensor) != 0) return tensor;
  if (ol_py_take_dataset(value, self, &tensor) != 0) return tensor;
  if (PyObject_HasAttrString((PyObject *)Py_TYPE(value), "toarray"))
    PyErr_Format(PyExc_TypeError, "a %s is sparse, and a Variable is dense; pass its .toarray()",
                 type);
  else if (is_sequence(value))
    return ol_py_from_sequence(value, self);
  else
    PyErr_Format(PyExc_TypeError,
                 "a value of type %s is not supported, having no numeric dtype; onloan takes "
                 "arrays, tables, numbers and sequences of those",
                 type);
  return NULL;
}

// Returns 1 with a tensor, 0 if `value` has none of these protocols or refuses them, or -1.
static int take_exchanged(PyObject *value, ol_py_conversion *self, ol_tensor **tensor) {
  int taken = ol_py_is_pandas(value) ? ol_py_take_pandas(value, self, tensor) : 0;
  if (taken) return taken;
  if (ol_py_refuse_unit(value) < 0) return -1;
  if (ol_py_is_arrow_column(value) || ol_py_offers_only_arrow(value))
    return ol_py_take_arrow(value, self, tensor);
  // DLPack is the quicker way to share an Arrow array, and is refused where it wouldn't do.
  taken = ol_py_take_dlpack(value, self->copy == OL_COPY_NEVER, tensor);
  // But PyArrow's strides are wrong for tensors that permute three axes or more.
  if (OL_UNLIKELY(taken > 0 && (*tensor)->ndim > 3) && ol_py_is_arrow_producer(value)) {
    ol_tensor_release(*tensor);
    *tensor = NULL;
    taken = 0;
  }
  if (taken > 0 && ol_allocation_has((*tensor)->allocation, OL_ALLOCATION_PRODUCER_COPY))
    self->origin = OL_PY_PRODUCER_COPY;
  if (!taken) taken = ol_py_take_cuda_array(value, tensor);
  return taken ? taken : ol_py_take_arrow(value, self, tensor);
}

static ol_tensor *take_foreign(PyObject *value, ol_py_conversion *self) {
  ol_tensor *tensor = NULL;
  if (ol_py_is_list_or_tuple(value) || PyFloat_CheckExact(value) || PyLong_Check(value))
    return ol_py_from_sequence(value, self);
  if (!ol_py_is_plain_buffer(value)) {
    if (PyArray_IsScalar(value, Generic)) return ol_py_from_sequence(value, self);
    if (take_exchanged(value, self, &tensor) != 0) return tensor;
  }
  if (PyObject_CheckBuffer(value) && (ol_py_borrow_buffer(value, &tensor) != 0 ||
                                      ol_py_clear_refusal(value, ol_py_has_array_protocol) < 0))
    return tensor;
  if (!ol_py_has_array_protocol(value)) return take_without_array_protocol(value, self);
  return ol_py_take_produced(PyArray_FromAny(value, NULL, 0, 0, 0, NULL), value, self);
}

ol_tensor *ol_py_take(PyObject *value, ol_py_conversion *self) {
  self->origin = OL_PY_SHARED;
  if (ol_py_is_variable(value)) return ol_tensor_retain(ol_py_tensor(value));
  if (PyArray_Check(value))
    return ol_py_take_array((PyArrayObject *)value, ol_cpu_place(), false, self);
  return take_foreign(value, self);
}

ol_tensor *ol_py_take_source(PyObject *value, ol_py_conversion *self) {
  ol_tensor *tensor = ol_py_take(value, self);
  if (OL_LIKELY(!tensor || !ol_nan_is_missing(self->target, tensor->dtype))) return tensor;
  return ol_py_resolve_nans(tensor, self);
}

ol_tensor *ol_py_as_filled_source(PyObject *value, ol_dtype target, PyObject *fill) {
  ol_py_conversion self = ol_py_conversion_to(target);
  return fill && ol_py_set_fill(&self, fill) < 0 ? NULL : ol_py_take_source(value, &self);
}
