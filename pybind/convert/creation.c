// empty, zeros, ones, full, and their _like forms.
#include "pybind/convert/to_variable.h"
#include "pybind/runtime/scope.h"
#include "pybind/support/arguments.h"
#include "pybind/support/dtypes.h"
#include "pybind/support/places.h"
#include "pybind/variable/variable.h"

#include "imperative/ops/operator.h"

#include <onloan/copy.h>

typedef enum content { UNDEFINED, ZEROS, ONES, GIVEN } content;

typedef struct tensor_spec {
  ol_dtype dtype;
  ol_place place;
  ol_py_integers shape;
} tensor_spec;

// A Variable also gives its place.
static int read_example(PyObject *example, tensor_spec *self) {
  ol_tensor *tensor = ol_py_as_source(example, OL_DTYPE_ANY);
  if (!tensor) return -1;
  self->dtype = tensor->dtype;
  if (ol_py_is_variable(example)) self->place = ol_tensor_place(tensor);
  self->shape.count = tensor->ndim;
  for (int axis = 0; axis < tensor->ndim; axis++) self->shape.values[axis] = tensor->shape[axis];
  ol_tensor_release(tensor);
  return 0;
}

static int read_shape(PyObject *shape, tensor_spec *self) {
  if (shape != Py_None) return ol_py_parse_integers(shape, "shape", &self->shape);
  PyErr_SetString(PyExc_TypeError, "shape must be an integer or a sequence of integers, not None");
  return -1;
}

static ol_status fill(const ol_tensor *tensor, const ol_tensor *value) {
  const ol_context context = ol_py_context();
  OL_TRY(ol_check_write(&context, "full", tensor, value));
  if (value->ndim || value->needs_copy || !ol_place_is_host(ol_tensor_place(value)))
    return ol_tensor_copy(tensor, value);
  OL_TRY(ol_tensor_pass(value, OL_READ));
  return ol_tensor_fill(tensor, value->dtype, value->data);
}

static PyObject *make_variable(const tensor_spec *self, content filling, const ol_tensor *value) {
  ol_tensor *tensor = NULL;
  ol_status status = (filling == ZEROS ? ol_tensor_create_zeros : ol_tensor_create)(
      self->place, self->dtype, self->shape.count, self->shape.values, &tensor);
  if (status == OL_OK && filling == ONES) status = ol_tensor_fill(tensor, OL_UINT8, &(uint8_t){1});
  if (status == OL_OK && filling == GIVEN) status = fill(tensor, value);
  if (OL_LIKELY(status == OL_OK)) return ol_py_variable_steal(tensor);
  ol_py_raise(status);
  ol_tensor_release(tensor);
  return NULL;
}

static PyObject *create(ol_py_signature *signature, bool like, content filling,
                        PyObject *const *args, Py_ssize_t nargs, PyObject *kwnames) {
  PyObject *values[4] = {0};
  if (ol_py_parse(signature, args, nargs, kwnames, values) < 0) return NULL;
  PyObject *const *options = &values[filling == GIVEN ? 2 : 1];
  tensor_spec self;
  self.dtype = filling == GIVEN ? OL_DTYPE_ANY : OL_FLOAT32;
  self.place = ol_py_context().place;
  if ((like ? read_example(values[0], &self) : read_shape(values[0], &self)) < 0 ||
      (options[0] && ol_py_parse_dtype(options[0], &self.dtype) < 0) ||
      (options[1] && ol_py_parse_place(options[1], &self.place) < 0))
    return NULL;
  if (filling != GIVEN) return make_variable(&self, filling, NULL);
  ol_tensor *value = ol_py_as_source(values[1], self.dtype);
  if (!value) return NULL;
  if (self.dtype == OL_DTYPE_ANY) self.dtype = value->dtype;
  PyObject *result = make_variable(&self, filling, value);
  ol_tensor_release(value);
  return result;
}

// X(name, takes an example, content, leading parameters as text, description, those parameters)
#define CREATORS(X)                                                                                \
  X(empty, false, UNDEFINED, "shape", "A new Variable with undefined values; float32 by default.", \
    "shape")                                                                                       \
  X(zeros, false, ZEROS, "shape", "A new Variable of zeros; float32 by default.", "shape")         \
  X(ones, false, ONES, "shape", "A new Variable of ones; float32 by default.", "shape")            \
  X(full, false, GIVEN, "shape, value", "A new Variable of `value`, by default of its dtype.",     \
    "shape", "value")                                                                              \
  X(empty_like, true, UNDEFINED, "x", "`empty` with the shape, dtype and place of `x`.", "x")      \
  X(zeros_like, true, ZEROS, "x", "`zeros` with the shape, dtype and place of `x`.", "x")          \
  X(ones_like, true, ONES, "x", "`ones` with the shape, dtype and place of `x`.", "x")             \
  X(full_like, true, GIVEN, "x, value", "`full` with the shape, dtype and place of `x`.", "x",     \
    "value")

#define DEFINE(name, like, filling, text, description, ...)                                        \
  static PyObject *name(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t nargs,      \
                        PyObject *kwnames) {                                                       \
    static ol_py_signature signature = {#name,                                                     \
                                        {__VA_ARGS__, "dtype", "place"},                           \
                                        .required = 1 + ((filling) == GIVEN),                      \
                                        .positional = 2 + ((filling) == GIVEN)};                   \
    return create(&signature, like, filling, args, nargs, kwnames);                                \
  }
CREATORS(DEFINE)

#define ENTRY(name, like, filling, text, description, ...)                                         \
  {#name, OL_PY_FUNCTION(name), OL_PY_KEYWORDS,                                                    \
   #name "($module, /, " text ", dtype=None, *, place=None)\n--\n\n" description},

static PyMethodDef functions[] = {CREATORS(ENTRY){0}};

const ol_py_part ol_py_creation_part = {.functions = functions};
