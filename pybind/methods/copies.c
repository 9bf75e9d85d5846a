// Copies of a Variable, and into one.
#include "pybind/convert/to_variable.h"
#include "pybind/ops/operands.h"
#include "pybind/support/arguments.h"
#include "pybind/support/dtypes.h"
#include "pybind/support/places.h"
#include "pybind/variable/methods.h"

#include <onloan/traced.h>
#include <string.h>

static PyObject *convert_on_same_place(PyObject *self, ol_dtype dtype) {
  ol_tensor *tensor = ol_py_tensor(self);
  return ol_py_variable_steal(ol_py_copy_of(tensor, dtype, ol_tensor_place(tensor), NULL, false));
}

PyObject *ol_py_variable_clone(PyObject *self, PyObject *Py_UNUSED(ignored)) {
  return convert_on_same_place(self, OL_DTYPE_ANY);
}

PyObject *ol_py_variable_contiguous(PyObject *self, PyObject *Py_UNUSED(ignored)) {
  return ol_tensor_is_contiguous(ol_py_tensor(self)) ? Py_NewRef(self)
                                                     : ol_py_variable_clone(self, NULL);
}

// Parses the `order` of NumPy's methods. Returns 1 for Fortran's, and 0 for C's.
static int parse_order(ol_py_signature *signature, PyObject *const *args, Py_ssize_t nargs,
                       PyObject *kwnames) {
  PyObject *order = NULL;
  if (ol_py_parse(signature, args, nargs, kwnames, &order) < 0) return -1;
  if (!ol_py_is_given(order)) return 0;
  for (int i = 0; i < 2 && PyUnicode_Check(order); i++)
    if (PyUnicode_CompareWithASCIIString(order, i ? "F" : "C") == 0) return i;
  PyErr_Format(PyExc_ValueError, "%s: order is 'C' or 'F', not %R", signature->function, order);
  return -1;
}

// Fortran's order is the C order of the transpose.
static PyObject *pack(PyObject *self, bool transposed, ol_py_method *make_contiguous) {
  if (!transposed) return make_contiguous(self, NULL);
  PyObject *result = ol_py_variable_get_transposed(self, NULL);
  if (result) Py_SETREF(result, make_contiguous(result, NULL));
  return result;
}

// Steals `packed`.
static PyObject *as_vector(PyObject *packed) {
  if (!packed) return NULL;
  const ol_tensor *base = ol_py_tensor(packed);
  ol_tensor *view = NULL;
  PyObject *vector =
      ol_py_result(ol_reshape(ol_py_context_of(packed), base, 1, &base->size, &view), &view);
  Py_DECREF(packed);
  return vector;
}

PyObject *ol_py_variable_ravel(PyObject *self, PyObject *const *args, Py_ssize_t nargs,
                               PyObject *kwnames) {
  static ol_py_signature signature = {"ravel", {"order"}, .positional = 1};
  const int order = parse_order(&signature, args, nargs, kwnames);
  return order < 0 ? NULL : as_vector(pack(self, order, ol_py_variable_contiguous));
}

PyObject *ol_py_variable_flatten(PyObject *self, PyObject *const *args, Py_ssize_t nargs,
                                 PyObject *kwnames) {
  static ol_py_signature signature = {"flatten", {"order"}, .positional = 1};
  const int order = parse_order(&signature, args, nargs, kwnames);
  return order < 0 ? NULL : as_vector(pack(self, order, ol_py_variable_clone));
}

PyObject *ol_py_variable_copy(PyObject *self, PyObject *const *args, Py_ssize_t nargs,
                              PyObject *kwnames) {
  static ol_py_signature signature = {"copy", {"order"}, .positional = 1};
  const int order = parse_order(&signature, args, nargs, kwnames);
  PyObject *copy = order < 0 ? NULL : pack(self, order, ol_py_variable_clone);
  if (copy && order) Py_SETREF(copy, ol_py_variable_get_transposed(copy, NULL));
  return copy;
}

PyObject *ol_py_variable_astype(PyObject *self, PyObject *const *args, Py_ssize_t nargs,
                                PyObject *kwnames) {
  static ol_py_signature signature = {"astype", {"dtype"}, .required = 1, .positional = 1};
  PyObject *values[1] = {0};
  ol_dtype dtype = OL_DTYPE_ANY;
  if (ol_py_parse(&signature, args, nargs, kwnames, values) < 0 ||
      ol_py_parse_dtype(values[0], &dtype) < 0)
    return NULL;
  return convert_on_same_place(self, dtype);
}

static PyObject *move_to(PyObject *self, ol_place place, bool non_blocking) {
  ol_tensor *tensor = ol_py_tensor(self);
  if (ol_place_equal(place, ol_tensor_place(tensor))) return Py_NewRef(self);
  return ol_py_variable_steal(ol_py_copy_of(tensor, OL_DTYPE_ANY, place, NULL, non_blocking));
}

PyObject *ol_py_variable_pin_memory(PyObject *self, PyObject *Py_UNUSED(ignored)) {
  return move_to(self, (ol_place){OL_PLACE_CUDA_PINNED}, false);
}

// Trainer, Accelerate and Lightning call `to(device)` on whatever in a batch has such a method.
static int refuse_torch_device(PyObject *value) {
  if (strcmp(Py_TYPE(value)->tp_name, "torch.device") != 0) return 0;
  PyErr_Format(PyExc_TypeError,
               "a Variable is not a torch tensor, so it can't move to %R. Give collate, batches or "
               "gather output=\"torch\", or convert it with torch.from_dlpack",
               value);
  return -1;
}

PyObject *ol_py_variable_to(PyObject *self, PyObject *const *args, Py_ssize_t nargs,
                            PyObject *kwnames) {
  static ol_py_signature signature = {
      "to", {"place", "non_blocking"}, .required = 1, .positional = 1};
  PyObject *values[2] = {0};
  ol_place place = ol_tensor_place(ol_py_tensor(self));
  bool non_blocking = false;
  if (ol_py_parse(&signature, args, nargs, kwnames, values) < 0 ||
      refuse_torch_device(values[0]) < 0 || ol_py_parse_place(values[0], &place) < 0 ||
      ol_py_parse_flag("non_blocking", values[1], &non_blocking) < 0)
    return NULL;
  return move_to(self, place, non_blocking);
}

PyObject *ol_py_variable_copy_from(PyObject *self, PyObject *const *args, Py_ssize_t nargs,
                                   PyObject *kwnames) {
  static ol_py_signature signature = {
      "copy_", {"src", "non_blocking"}, .required = 1, .positional = 1};
  PyObject *values[2] = {0};
  bool non_blocking = false;
  if (ol_py_parse(&signature, args, nargs, kwnames, values) < 0 ||
      ol_py_parse_flag("non_blocking", values[1], &non_blocking) < 0 ||
      ol_py_assign(ol_py_tensor(self), values[0], non_blocking) < 0)
    return NULL;
  return Py_NewRef(self);
}
