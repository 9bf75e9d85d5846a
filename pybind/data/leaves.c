#include "pybind/data/leaves.h"

#include "pybind/convert/to_variable.h"
#include "pybind/data/field.h"
#include "pybind/dlpack/producers.h"
#include "pybind/numpy_allocator/numpy_allocator.h"
#include "pybind/runtime/scope.h"
#include "pybind/support/dtypes.h"
#include "pybind/variable/variable.h"

#include "imperative/data/batch.h"
#include "imperative/engine/parallel.h"

#include <onloan/gradient.h>
#include <onloan/traced.h>

// Borrowing a smaller array takes a good part of the time that copying it does.
enum { SMALL_SAMPLE = 16384, SMALL_RANK = 4 };
// A fraction of a millisecond, so well below the interpreter's own switch interval.
enum { MOST_WORK_UNDER_GIL = 32 << 20 };

// A smaller batch takes too little memory to be worth a second pass.
enum { LEAST_POSTPONED_BYTES = 4 << 20 };

typedef struct stacking {
  PyObject *leaves;
  Py_ssize_t count;
  const ol_py_destination *destination;
  ol_py_field field;
  ol_tensor *values, *mask;
} stacking;

static ol_tensor **mask_of(stacking *self) { return self->field.has_mask ? &self->mask : NULL; }

static bool is_small(const ol_strided *sample) {
  int64_t size = 1;
  for (int axis = 0; axis < sample->ndim; axis++) size *= sample->shape[axis];
  return size <= SMALL_SAMPLE;
}

static bool has_layout(PyArrayObject *array, const ol_strided *layout) {
  return ol_same_shape(PyArray_NDIM(array), (const int64_t *)PyArray_DIMS(array), layout->ndim,
                       layout->shape) &&
         ol_same_shape(layout->ndim, (const int64_t *)PyArray_STRIDES(array), layout->ndim,
                       layout->strides);
}

// Fills `layouts` and `offsets`, unless a leaf isn't a small, plain ndarray of the first one's
// dtype.
static bool describe_arrays(const stacking *self, ol_strided *layouts, int64_t *offsets,
                            ol_samples *samples) {
  PyArrayObject *first = (PyArrayObject *)PyTuple_GET_ITEM(self->leaves, 0);
  const ol_dtype dtype = ol_py_find_dtype(PyArray_DESCR(first));
  if (dtype == OL_DTYPE_ANY) return false;
  samples->offsets = offsets;
  for (Py_ssize_t i = 0; i < self->count; i++) {
    PyArrayObject *array = (PyArrayObject *)PyTuple_GET_ITEM(self->leaves, i);
    if (!PyArray_CheckExact(array) || PyArray_DESCR(array) != PyArray_DESCR(first)) return false;
    layouts[i] = ol_py_array_elements(array, dtype);
    if (i == 0 && !is_small(layouts)) return false;
    offsets[i] = (int64_t)((uintptr_t)PyArray_DATA(array) - (uintptr_t)PyArray_DATA(first));
    if (samples->offsets && !has_layout(array, layouts)) samples->offsets = NULL;
  }
  return true;
}

// Fills `layouts`, unless a leaf isn't a torch tensor that can be read in place.
static bool describe_tensors(const stacking *self, ol_strided *layouts, int64_t *strides) {
  for (Py_ssize_t i = 0; i < self->count; i++) {
    PyObject *leaf = PyTuple_GET_ITEM(self->leaves, i);
    if (ol_py_is_plain_tensor(leaf) <= 0) return false;
    if (i == 0 && !(ol_py_peek_tensor(leaf, layouts, strides, SMALL_RANK) && is_small(layouts)))
      return false;
  }
  // Only now, since those checks may run Python code.
  for (Py_ssize_t i = 0; i < self->count; i++)
    if (!ol_py_peek_tensor(PyTuple_GET_ITEM(self->leaves, i), &layouts[i], strides + i * SMALL_RANK,
                           SMALL_RANK))
      return false;
  return true;
}

// No Python code runs and the GIL is kept, so the arrays need no borrows to stay as they are.
static bool stack_unborrowed(stacking *self, const ol_samples *samples) {
  // Large tables for a mean would release the GIL. Without padding they are a sample's size at
  // most.
  const ol_field *field = &self->field.field;
  if (field->pad && (field->mean || field->std)) return false;
  ol_batch batch;
  if (ol_batch_plan(&batch, samples, field, self->destination->place) != OL_OK) return false;
  ol_status status = OL_ERROR_VALUE;
  batch.keeps_gil = true;
  if (batch.work < MOST_WORK_UNDER_GIL && batch.sample_size <= SMALL_SAMPLE)
    status = ol_batch_allocate(&batch, self->field.has_mask, true);
  if (status == OL_OK) status = ol_batch_fill(&batch);
  return ol_batch_finish(&batch, status, &self->values, mask_of(self)) == OL_OK;
}

// The two quick ways return false for what they don't take and for any failure, which the general
// way then meets and reports.

static void clear_ordinary_error(void) {
  if (PyErr_ExceptionMatches(PyExc_Exception) && !PyErr_ExceptionMatches(PyExc_MemoryError))
    PyErr_Clear();
}

static bool stack_small_arrays(stacking *self) {
  PyObject *first = PyTuple_GET_ITEM(self->leaves, 0);
  if (!ol_place_is_host(self->destination->place) || PyLong_Check(first) || PyFloat_Check(first))
    return false;
  ol_strided *layouts =
      PyMem_Malloc((size_t)self->count * (sizeof *layouts + SMALL_RANK * sizeof(int64_t)));
  if (!layouts) return false;
  int64_t *room = (int64_t *)(layouts + self->count);
  ol_samples samples = {self->count, layouts};
  const bool is_described = PyArray_CheckExact(first)
                                ? describe_arrays(self, layouts, room, &samples)
                                : describe_tensors(self, layouts, room);
  const bool is_done = is_described && stack_unborrowed(self, &samples);
  PyMem_Free(layouts);
  if (PyErr_Occurred()) clear_ordinary_error();
  return is_done || PyErr_Occurred();
}

static bool is_number(PyObject *value) {
  return PyLong_Check(value) || PyFloat_Check(value) || PyArray_IsScalar(value, Generic);
}

static bool stack_numbers(stacking *self) {
  if (!self->field.is_plain || !is_number(PyTuple_GET_ITEM(self->leaves, 0))) return false;
  const ol_py_options options = {.dtype = self->field.field.dtype,
                                 .place = self->destination->place,
                                 .copy = OL_COPY_ALWAYS,
                                 .fill = self->field.fill};
  self->values = ol_py_as_tensor(self->leaves, &options);
  if (!self->values) clear_ordinary_error();
  return self->values || PyErr_Occurred();
}

// onloan.stack can keep a gradient and read a device, and can do nothing else that a Field asks.
static ol_status stack_tensors(stacking *self, const ol_tensor *const *samples) {
  const ol_context context = ol_py_context();
  const ol_field *field = &self->field.field;
  ol_place place = self->destination->place;
  bool on_host = true;
  for (Py_ssize_t i = 0; i < self->count; i++) {
    const bool is_traced = !context.no_grad && ol_tensor_needs_gradient(samples[i]);
    if (is_traced && !(self->field.is_plain && self->destination->output == Py_None))
      return ol_fail(OL_ERROR_TYPE, "sample %zd would lose its gradient; pass its detach()", i);
    on_host &= !is_traced && ol_place_is_host(samples[i]->allocation->place);
  }
  if (on_host || !self->field.is_plain)
    return ol_batch_stack(self->count, samples, field, place, &self->values, mask_of(self));
  if (self->destination->place_is_default && !ol_place_is_host(ol_tensor_place(*samples)))
    place = ol_tensor_place(*samples);
  return ol_stack(&context, self->count, samples, 0, field->dtype, place, &self->values);
}

static void stack_any_values(stacking *self, Py_ssize_t *culprit) {
  ol_tensor **samples = PyMem_New(ol_tensor *, (size_t)self->count);
  if (!samples) {
    PyErr_NoMemory();
    return;
  }
  Py_ssize_t taken = 0;
  for (; taken < self->count; taken++) {
    samples[taken] = ol_py_as_filled_source(PyTuple_GET_ITEM(self->leaves, taken),
                                            ol_py_field_dtype(&self->field), self->field.fill);
    if (!samples[taken]) break;
  }
  if (taken == self->count)
    ol_py_check(stack_tensors(self, (const ol_tensor *const *)samples));
  else
    *culprit = taken;
  while (taken) ol_tensor_decref(samples[--taken]);
  PyMem_Free((void *)samples);
}

// Whether the batch would be much smaller in the samples' own dtype, and can be widened later.
static bool should_postpone(const stacking *self) {
  const ol_field *field = &self->field.field;
  const ol_dtype dtype = ol_py_field_dtype(&self->field);
  if (self->destination->postpone == Py_None || dtype == OL_DTYPE_ANY || field->pad ||
      field->fill || self->field.has_mask)
    return false;
  ol_tensor *first = ol_py_as_source(PyTuple_GET_ITEM(self->leaves, 0), OL_DTYPE_ANY);
  const bool should =
      first && ol_dtypes[dtype].kind == OL_KIND_FLOAT &&
      2 * ol_itemsize(first) <= ol_dtypes[dtype].size &&
      ol_work_of(first->size * ol_dtypes[dtype].size, self->count) >= LEAST_POSTPONED_BYTES;
  if (!first) clear_ordinary_error();
  ol_tensor_release(first);
  return should;
}

PyObject *ol_py_stack_leaves(PyObject *leaves, PyObject *field,
                             const ol_py_destination *destination, Py_ssize_t *culprit) {
  stacking self; // the axes are too long to clear
  self.leaves = leaves;
  self.count = PyTuple_GET_SIZE(leaves);
  self.destination = destination;
  self.values = self.mask = NULL;
  const bool postpones = ol_py_parse_field(field, &self.field) == 0 && should_postpone(&self);
  if (postpones) {
    ol_py_release_field(&self.field);
    ol_py_parse_field(Py_None, &self.field);
    self.field.field.keeps_order = true;
    self.field.is_plain = false;
  }
  if (!PyErr_Occurred() && !stack_small_arrays(&self) && !stack_numbers(&self))
    stack_any_values(&self, culprit);
  ol_py_release_field(&self.field);
  if (!self.values) return NULL;
  return postpones ? PyObject_CallFunction(destination->postpone, "NO",
                                           ol_py_variable_steal(self.values), field)
                   : ol_py_leaf_steal(self.values, self.mask, destination->output);
}
