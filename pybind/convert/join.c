// stack and concat.
#include "pybind/convert/conversion.h"
#include "pybind/numpy_allocator/numpy_allocator.h"
#include "pybind/runtime/scope.h"
#include "pybind/support/arguments.h"
#include "pybind/support/dtypes.h"
#include "pybind/support/places.h"
#include "pybind/variable/variable.h"

#include "imperative/copy/copy.h"
#include "imperative/engine/parallel.h"
#include "imperative/ops/operator.h"
#include "memory/core/statistics.h"

#include <onloan/traced.h>

// Borrowing a smaller array takes about as long as copying it.
enum { SMALL_SAMPLE_BYTES = 4096, VALUES_ON_THE_STACK = 16 };

typedef struct request {
  const char *name; // NULL for the items of a sequence
  bool stacks;
  PyObject *values; // a tuple, so that no other code can change it
  int64_t axis;
  ol_place place;
  bool place_is_default;
  ol_tensor *out; // or NULL
  ol_py_conversion *conversion;
} request;

static const char sequence_reason[] = "the items of a sequence lie apart";

// The rows of `batch` that `value` fills if it is a plain ndarray of that dtype; otherwise -1.
static int64_t rows_of_sample(PyObject *value, const PyArray_Descr *descr, bool stacks, int ndim,
                              const int64_t *batch_shape) {
  PyArrayObject *array = (PyArrayObject *)value;
  if (!PyArray_CheckExact(value) || PyArray_DESCR(array) != descr ||
      PyArray_NDIM(array) + stacks != ndim)
    return -1;
  const int64_t *shape = (const int64_t *)PyArray_DIMS(array);
  if (!ol_same_shape(ndim - 1, stacks ? shape : shape + 1, ndim - 1, batch_shape + 1)) return -1;
  return stacks ? 1 : shape[0];
}

// No Python code runs and the GIL is kept, so the samples need no borrows to stay as they are.
static bool copy_samples(const ol_tensor *batch, const PyArray_Descr *descr, bool stacks,
                         PyObject *samples) {
  ol_converter converter;
  const ol_dtype own = ol_py_find_dtype(descr);
  ol_converter_init(&converter, batch->dtype, own, false);
  const ol_element_test nans =
      ol_nan_is_missing(batch->dtype, own) ? ol_nan_test(own, false) : (ol_element_test){0};
  const int64_t row_size = batch->size / batch->shape[0];
  int64_t filled = 0;
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(samples); i++) {
    PyObject *sample = PyTuple_GET_ITEM(samples, i);
    const int64_t rows = rows_of_sample(sample, descr, stacks, batch->ndim, batch->shape);
    if (rows < 0 || rows > batch->shape[0] - filled) return false;
    PyArrayObject *array = (PyArrayObject *)sample;
    const ol_strided from = ol_py_array_elements(array, own);
    char *to = batch->data + filled * row_size * converter.to_size;
    if (PyArray_IS_C_CONTIGUOUS(array) || from.ndim == 1) {
      const int64_t stride = from.ndim == 1 ? from.strides[0] : converter.from_size;
      if (nans.mark && ol_count_in_run(&nans, from.data, stride, rows * row_size)) return false;
      ol_convert_run(&converter, to, converter.to_size, from.data, stride, rows * row_size);
    } else {
      if (nans.mark && ol_count_nans(&from)) return false;
      ol_copy_elements(
          &(ol_strided){to, batch->dtype, false, from.ndim, from.shape, ol_strides(batch) + stacks},
          &from);
    }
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
static ol_tensor *join_small_samples(const request *self) {
  const bool stacks = self->stacks;
  const Py_ssize_t count = PyTuple_GET_SIZE(self->values);
  if (self->axis != 0 || self->out || count == 0 || !ol_place_is_host(self->place) ||
      !PyArray_CheckExact(PyTuple_GET_ITEM(self->values, 0)))
    return NULL;
  PyArrayObject *first = (PyArrayObject *)PyTuple_GET_ITEM(self->values, 0);
  const ol_dtype own = ol_py_find_dtype(PyArray_DESCR(first));
  const ol_dtype dtype = self->conversion->target == OL_DTYPE_ANY ? own : self->conversion->target;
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
    ol_count_copy(self->place, (size_t)ol_nbytes(batch),
                  self->name ? NULL : ol_py_copy_reason(self->conversion, sequence_reason));
  else
    ol_tensor_release(batch);
  return copied ? batch : NULL;
}

// Where missing values have made the result float64, the other integers must survive that too.
static ol_status refuse_rounding(int64_t count, const ol_tensor *const *tensors) {
  int64_t inexact = 0;
  for (int64_t i = 0; i < count; i++) {
    if (!ol_place_is_host(tensors[i]->allocation->place)) continue;
    OL_TRY(ol_tensor_pass(tensors[i], OL_READ));
    const ol_strided elements = ol_elements(tensors[i]);
    inexact += ol_count_inexact(&elements);
  }
  return inexact ? ol_refuse_inexact(inexact) : OL_OK;
}

static ol_status stack_sequence(const request *self, int64_t count, const ol_tensor *const *tensors,
                                ol_tensor **result) {
  const ol_tensor *first = tensors[0];
  for (int64_t i = 0; i < count; i++) {
    const ol_tensor *item = tensors[i];
    if (ol_needs_gradient(item) && !ol_py_context().no_grad)
      return ol_fail(OL_ERROR_TYPE, "a Variable inside a sequence would lose its gradient; use "
                                    "onloan.stack, or its detach()");
    if (!ol_same_shape(item->ndim, item->shape, first->ndim, first->shape))
      return ol_fail(OL_ERROR_VALUE, "the sequence is ragged: it has items of shapes %s and %s",
                     ol_shape_text(first->ndim, first->shape).text,
                     ol_shape_text(item->ndim, item->shape).text);
  }
  return ol_tensor_stack_unasked(count, tensors, self->conversion->target, self->place,
                                 ol_py_copy_reason(self->conversion, sequence_reason), result);
}

static ol_status join_tensors(const request *self, int64_t count, const ol_tensor *const *tensors,
                              ol_tensor **result) {
  if (self->conversion->widened) OL_TRY(refuse_rounding(count, tensors));
  if (!self->name) return stack_sequence(self, count, tensors, result);
  const ol_context context = ol_py_context();
  if (self->out) {
    for (int64_t i = 0; i < count; i++)
      OL_TRY(ol_check_write(&context, self->name, self->out, tensors[i]));
    OL_TRY((self->stacks ? ol_tensor_stack_into : ol_tensor_concat_into)(count, tensors, self->axis,
                                                                         self->out));
    *result = ol_tensor_retain(self->out);
    return OL_OK;
  }
  ol_place place = self->place;
  if (self->place_is_default && count && !ol_place_is_host(tensors[0]->allocation->place))
    place = tensors[0]->allocation->place;
  return (self->stacks ? ol_stack : ol_concat)(&context, count, tensors, self->axis,
                                               self->conversion->target, place, result);
}

static ol_tensor *join_values(const request *self) {
  ol_tensor *result = join_small_samples(self);
  if (result) return result;
  const Py_ssize_t count = PyTuple_GET_SIZE(self->values);
  ol_tensor *on_stack[VALUES_ON_THE_STACK];
  ol_tensor **tensors =
      count <= VALUES_ON_THE_STACK ? on_stack : PyMem_New(ol_tensor *, (size_t)count);
  if (!tensors) return (ol_tensor *)PyErr_NoMemory();
  Py_ssize_t taken = 0;
  for (; taken < count; taken++) {
    tensors[taken] = ol_py_take_source(PyTuple_GET_ITEM(self->values, taken), self->conversion);
    if (!tensors[taken]) break;
  }
  if (taken == count)
    ol_py_check(join_tensors(self, count, (const ol_tensor *const *)tensors, &result));
  while (taken) ol_tensor_decref(tensors[--taken]);
  if (tensors != on_stack) PyMem_Free((void *)tensors);
  return result;
}

ol_tensor *ol_py_stack_items(PyObject *items, ol_py_conversion *self) {
  ol_py_conversion inner = *self;
  inner.place = ol_cpu_place();
  const request whole = {
      .stacks = true, .values = items, .place = self->place, .conversion = &inner};
  ol_tensor *result = join_values(&whole);
  self->widened = inner.widened;
  return result;
}

enum { VALUES, AXIS, DTYPE, PLACE, OUT, FILL, PARAMETER_COUNT };

static int parse_out(PyObject *out, request *self) {
  if (!ol_py_is_variable(out) && !PyArray_Check(out)) {
    PyErr_Format(PyExc_TypeError, "%s: out must be an array or a Variable, not %s", self->name,
                 Py_TYPE(out)->tp_name);
    return -1;
  }
  const ol_py_options shared = {.dtype = OL_DTYPE_ANY,
                                .place = self->place,
                                .stays = true,
                                .copy = OL_COPY_NEVER,
                                .remedy = "`out` must be aligned, and in native byte order"};
  self->out = ol_py_as_tensor(out, &shared);
  if (!self->out) return -1;
  const ol_dtype dtype = self->conversion->target;
  self->conversion->target = self->out->dtype;
  if ((dtype == OL_DTYPE_ANY || dtype == self->out->dtype) &&
      (self->place_is_default || ol_place_equal(self->place, self->out->allocation->place)))
    return 0;
  PyErr_Format(PyExc_ValueError, "%s: out holds %s on %s, which dtype= or place= contradicts",
               self->name, ol_dtypes[self->out->dtype].name,
               ol_place_name(self->out->allocation->place));
  return -1;
}

static int parse_request(PyObject *const *given, request *self) {
  if (given[AXIS] == Py_None) {
    PyErr_Format(PyExc_TypeError, "%s: axis must be an integer, not None", self->name);
    return -1;
  }
  self->place_is_default = !ol_py_is_given(given[PLACE]);
  if (ol_py_parse_integer(given[AXIS], &self->axis) < 0 ||
      ol_py_parse_dtype(given[DTYPE], &self->conversion->target) < 0 ||
      ol_py_parse_place(given[PLACE], &self->place) < 0 ||
      (ol_py_is_given(given[OUT]) && parse_out(given[OUT], self) < 0) ||
      ol_py_set_fill(self->conversion, given[FILL]) < 0)
    return -1;
  self->values = ol_py_hold_items(given[VALUES], self->conversion);
  return self->values ? 0 : -1;
}

static PyObject *join(ol_py_signature *signature, bool stacks, PyObject *const *args,
                      Py_ssize_t nargs, PyObject *kwnames) {
  PyObject *given[PARAMETER_COUNT] = {0};
  if (ol_py_parse(signature, args, nargs, kwnames, given) < 0) return NULL;
  ol_py_conversion conversion = ol_py_conversion_to(OL_DTYPE_ANY);
  request self = {signature->function, stacks, .place = ol_py_context().place,
                  .conversion = &conversion};
  ol_tensor *result = parse_request(given, &self) == 0 ? join_values(&self) : NULL;
  Py_XDECREF(self.values);
  if (!self.out) return ol_py_variable_steal(result);
  ol_tensor_release(self.out);
  ol_tensor_release(result);
  return result ? Py_NewRef(given[OUT]) : NULL;
}

#define SIGNATURE(name)                                                                            \
  {name, {"values", "axis", "dtype", "place", "out", "fill"}, .required = 1, .positional = 2}

static PyObject *stack(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t nargs,
                       PyObject *kwnames) {
  static ol_py_signature signature = SIGNATURE("stack");
  return join(&signature, true, args, nargs, kwnames);
}

static PyObject *concat(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t nargs,
                        PyObject *kwnames) {
  static ol_py_signature signature = SIGNATURE("concat");
  return join(&signature, false, args, nargs, kwnames);
}

static PyMethodDef functions[] = {
    {"stack", OL_PY_FUNCTION(stack), OL_PY_KEYWORDS,
     "stack($module, /, values, axis=0, *, dtype=None, place=None, out=None, fill=None)\n--\n\n"
     "A new Variable that holds values of one shape along a new axis.\n\n"
     "Each value is anything that to_variable takes, in any layout, and is converted straight\n"
     "into the result. Without `dtype`, the values' dtypes are promoted as in NumPy.\n\n"
     "out: a Variable or an array to write and return instead, which gives the dtype and place.\n"
     "fill: stands in for missing values, as in to_variable."},
    {"concat", OL_PY_FUNCTION(concat), OL_PY_KEYWORDS,
     "concat($module, /, values, axis=0, *, dtype=None, place=None, out=None, fill=None)\n--\n\n"
     "Like stack, but along an axis that the values have, in which their lengths may differ."},
    {0}};

const ol_py_part ol_py_join_part = {.functions = functions};
