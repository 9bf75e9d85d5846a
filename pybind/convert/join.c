// stack and concat.
#include "pybind/convert/to_variable.h"
#include "pybind/numpy_allocator/numpy_allocator.h"
#include "pybind/runtime/scope.h"
#include "pybind/support/arguments.h"
#include "pybind/support/dtypes.h"
#include "pybind/support/places.h"
#include "pybind/variable/variable.h"

#include "imperative/copy/copy.h"
#include "imperative/engine/converter.h"
#include "imperative/engine/parallel.h"
#include "memory/core/statistics.h"

#include <onloan/traced.h>

// Borrowing a smaller array takes about as long as copying it.
enum { SMALL_SAMPLE_BYTES = 4096, VALUES_ON_THE_STACK = 16 };

typedef struct request {
  PyObject *values; // a tuple, so that no other code can change it
  int64_t axis;
  ol_dtype dtype;
  ol_place place;
  bool place_is_default;
} request;

static int parse_request(ol_py_signature *signature, PyObject *const *args, Py_ssize_t nargs,
                         PyObject *kwnames, request *self) {
  PyObject *given[4] = {0};
  *self = (request){.dtype = OL_DTYPE_ANY, .place = ol_py_context().place};
  if (ol_py_parse(signature, args, nargs, kwnames, given) < 0) return -1;
  if (given[1] == Py_None) {
    PyErr_Format(PyExc_TypeError, "%s: axis must be an integer, not None", signature->function);
    return -1;
  }
  if (ol_py_parse_integer(given[1], &self->axis) < 0 ||
      ol_py_parse_dtype(given[2], &self->dtype) < 0 ||
      ol_py_parse_place(given[3], &self->place) < 0 || ol_py_refuse_masked(given[0]) < 0)
    return -1;
  self->place_is_default = !ol_py_is_given(given[3]);
  self->values = PySequence_Tuple(given[0]);
  return self->values ? 0 : -1;
}

// The rows of `batch` that `value` fills if it is a plain ndarray in C order; otherwise -1.
static int64_t rows_of_sample(PyObject *value, const PyArray_Descr *descr, bool stacks, int ndim,
                              const int64_t *batch_shape) {
  PyArrayObject *array = (PyArrayObject *)value;
  if (!PyArray_CheckExact(value) || PyArray_DESCR(array) != descr ||
      !PyArray_IS_C_CONTIGUOUS(array) || PyArray_NDIM(array) + stacks != ndim)
    return -1;
  const int64_t *shape = (const int64_t *)PyArray_DIMS(array);
  if (!ol_same_shape(ndim - 1, stacks ? shape : shape + 1, ndim - 1, batch_shape + 1)) return -1;
  return stacks ? 1 : shape[0];
}

// No Python code runs and the GIL is kept, so the samples need no borrows to stay as they are.
static bool copy_samples(const ol_tensor *batch, const PyArray_Descr *descr, bool stacks,
                         PyObject *samples) {
  ol_converter converter;
  ol_converter_init(&converter, batch->dtype, ol_py_find_dtype(descr), false);
  const int64_t row_size = batch->size / batch->shape[0];
  int64_t filled = 0;
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(samples); i++) {
    PyObject *sample = PyTuple_GET_ITEM(samples, i);
    const int64_t rows = rows_of_sample(sample, descr, stacks, batch->ndim, batch->shape);
    if (rows < 0 || rows > batch->shape[0] - filled) return false;
    ol_convert_run(&converter, batch->data + filled * row_size * converter.to_size,
                   converter.to_size, PyArray_DATA((PyArrayObject *)sample), converter.from_size,
                   rows * row_size);
    filled += rows;
  }
  return filled == batch->shape[0];
}

// Returns the rank of the batch that the values make along axis 0, or 0 if they aren't all samples.
static int measure_batch(PyObject *values, PyArrayObject *first, bool stacks, int64_t *shape) {
  const int ndim = PyArray_NDIM(first) + stacks;
  for (int axis = 1; axis < ndim; axis++) shape[axis] = PyArray_DIM(first, axis - stacks);
  shape[0] = 0;
  for (Py_ssize_t i = 0; ndim && i < PyTuple_GET_SIZE(values); i++) {
    const int64_t rows =
        rows_of_sample(PyTuple_GET_ITEM(values, i), PyArray_DESCR(first), stacks, ndim, shape);
    if (rows < 0 || __builtin_add_overflow(shape[0], rows, &shape[0])) return 0;
  }
  return shape[0] ? ndim : 0;
}

// The usual batch of small, like arrays. Returns NULL for anything else, and for any failure, which
// the general path then reports.
static ol_tensor *join_small_samples(const request *self, bool stacks) {
  const Py_ssize_t count = PyTuple_GET_SIZE(self->values);
  if (self->axis != 0 || count == 0 || !ol_place_is_host(self->place) ||
      !PyArray_CheckExact(PyTuple_GET_ITEM(self->values, 0)))
    return NULL;
  PyArrayObject *first = (PyArrayObject *)PyTuple_GET_ITEM(self->values, 0);
  const ol_dtype own = ol_py_find_dtype(PyArray_DESCR(first));
  const ol_dtype dtype = self->dtype == OL_DTYPE_ANY ? own : self->dtype;
  if (own == OL_DTYPE_ANY || !PyArray_ISNOTSWAPPED(first) ||
      ol_conversion_check(dtype, own) != OL_OK)
    return NULL;
  int64_t shape[OL_MAX_RANK + 1], work = ol_dtypes[own].size + ol_dtypes[dtype].size;
  const int ndim = measure_batch(self->values, first, stacks, shape);
  for (int axis = 0; axis < ndim; axis++) work = ol_work_of(work, shape[axis]);
  if (ndim == 0 || work > count * 2 * SMALL_SAMPLE_BYTES || work >= OL_WORK_WITHOUT_GIL)
    return NULL;
  // The allocation may run finalizers, so the samples are examined again after it.
  PyArray_Descr *descr = (PyArray_Descr *)Py_NewRef(PyArray_DESCR(first));
  ol_tensor *batch = NULL;
  const bool copied = ol_tensor_create(self->place, dtype, ndim, shape, &batch) == OL_OK &&
                      copy_samples(batch, descr, stacks, self->values);
  Py_DECREF(descr);
  if (copied)
    ol_count_copy(self->place, (size_t)ol_nbytes(batch), NULL);
  else
    ol_tensor_release(batch);
  return copied ? batch : NULL;
}

static ol_tensor *join_tensors(const request *self, bool stacks, const ol_tensor *const *tensors) {
  const Py_ssize_t count = PyTuple_GET_SIZE(self->values);
  ol_place place = self->place;
  if (self->place_is_default && count && !ol_place_is_host(tensors[0]->allocation->place))
    place = tensors[0]->allocation->place;
  ol_tensor *result = NULL;
  const ol_context context = ol_py_context();
  ol_py_check((stacks ? ol_stack : ol_concat)(&context, count, tensors, self->axis, self->dtype,
                                              place, &result));
  return result;
}

static ol_tensor *join_any_values(const request *self, bool stacks) {
  const Py_ssize_t count = PyTuple_GET_SIZE(self->values);
  ol_tensor *on_stack[VALUES_ON_THE_STACK];
  ol_tensor **tensors =
      count <= VALUES_ON_THE_STACK ? on_stack : PyMem_New(ol_tensor *, (size_t)count);
  if (!tensors) return (ol_tensor *)PyErr_NoMemory();
  Py_ssize_t taken = 0;
  for (; taken < count; taken++) {
    tensors[taken] = ol_py_as_source(PyTuple_GET_ITEM(self->values, taken), self->dtype);
    if (!tensors[taken]) break;
  }
  ol_tensor *result =
      taken == count ? join_tensors(self, stacks, (const ol_tensor *const *)tensors) : NULL;
  while (taken) ol_tensor_decref(tensors[--taken]);
  if (tensors != on_stack) PyMem_Free((void *)tensors);
  return result;
}

static PyObject *join(ol_py_signature *signature, bool stacks, PyObject *const *args,
                      Py_ssize_t nargs, PyObject *kwnames) {
  request self;
  if (parse_request(signature, args, nargs, kwnames, &self) < 0) return NULL;
  ol_tensor *result = join_small_samples(&self, stacks);
  if (!result) result = join_any_values(&self, stacks);
  Py_DECREF(self.values);
  return ol_py_variable_steal(result);
}

static PyObject *stack(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t nargs,
                       PyObject *kwnames) {
  static ol_py_signature signature = {
      "stack", {"values", "axis", "dtype", "place"}, .required = 1, .positional = 2};
  return join(&signature, true, args, nargs, kwnames);
}

static PyObject *concat(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t nargs,
                        PyObject *kwnames) {
  static ol_py_signature signature = {
      "concat", {"values", "axis", "dtype", "place"}, .required = 1, .positional = 2};
  return join(&signature, false, args, nargs, kwnames);
}

static PyMethodDef functions[] = {
    {"stack", OL_PY_FUNCTION(stack), OL_PY_KEYWORDS,
     "stack($module, /, values, axis=0, *, dtype=None, place=None)\n--\n\n"
     "A new Variable that holds values of one shape along a new axis.\n\n"
     "Each value is anything that to_variable takes, in any layout, and is converted straight\n"
     "into the result. Without `dtype`, the values' dtypes are promoted as in NumPy."},
    {"concat", OL_PY_FUNCTION(concat), OL_PY_KEYWORDS,
     "concat($module, /, values, axis=0, *, dtype=None, place=None)\n--\n\n"
     "Like stack, but along an axis that the values have, in which their lengths may differ."},
    {0}};

const ol_py_part ol_py_join_part = {.functions = functions};
