// Which way a value comes in. The first of these that it offers is taken:
//
//   1. a Variable, or an ndarray
//   2. a number, None, a list or a tuple
//   3. a column or a table: of pandas, of Hugging Face, or through Arrow's interface
//   4. DLPack
//   5. CUDA's array interface
//   6. the buffer protocol
//   7. NumPy's array protocols
//   8. any other sequence
//
// A value may decline DLPack or a buffer, and then goes on to the next.
#include "pybind/convert/conversion.h"
#include "pybind/convert/numbers.h"
#include "pybind/cuda/array_interface.h"
#include "pybind/dlpack/dlpack.h"
#include "pybind/numpy_allocator/numpy_allocator.h"
#include "pybind/peers/masks_and_units.h"
#include "pybind/runtime/scope.h"
#include "pybind/variable/variable.h"

#include "imperative/ops/operator.h"

void *ol_py_refuse_copy(const ol_py_conversion *self) {
  return ol_py_raise(
      ol_fail(OL_ERROR_COPY_NEEDED, "can't share the memory: %s. %s", ol_last_error(),
              self->remedy ? self->remedy
                           : "Allow a copy with zero_copy=None, or pass an aligned, native ndarray "
                             "of that dtype"));
}

static const char taken_name[] = "onloan.taken";

typedef struct taken {
  ol_tensor *tensor;
  ol_contents contents;
} taken;

static void destroy_taken(PyObject *capsule) {
  taken *self = PyCapsule_GetPointer(capsule, taken_name);
  ol_tensor_release(self->tensor);
  PyMem_Free(self);
}

PyObject *ol_py_wrap_taken(ol_tensor *tensor, ol_contents contents) {
  taken *self = PyMem_Malloc(sizeof *self);
  if (self) *self = (taken){tensor, contents};
  PyObject *capsule = self ? PyCapsule_New(self, taken_name, destroy_taken) : PyErr_NoMemory();
  if (capsule) return capsule;
  PyMem_Free(self);
  ol_tensor_release(tensor);
  return NULL;
}

static ol_tensor *take_again(PyObject *capsule, ol_py_conversion *self) {
  const taken *earlier = PyCapsule_GetPointer(capsule, taken_name);
  ol_contents_add(&self->contents, earlier->contents);
  self->origin = OL_PY_BUILT;
  return ol_tensor_retain(earlier->tensor);
}

// A copy passes the whole gradient on, and a fill's share must be 0.
static OL_COLD int refuse_filled_gradient(const ol_tensor *tensor, const ol_target *target) {
  if (ol_py_context().no_grad || (target->dtype != OL_DTYPE_ANY && !ol_is_inexact(target->dtype)))
    return 0;
  ol_rules any_fill = {.dtype = tensor->dtype, .checks = true, .has_fill = true};
  if (ol_py_check(ol_tensor_inspect(tensor, &any_fill)) < 0) return -1;
  if (!any_fill.missing) return 0;
  PyErr_SetString(PyExc_TypeError, "fill has no gradient, and the Variable needs one; replace its "
                                   "NaNs with onloan.where, or pass its detach()");
  return -1;
}

static ol_tensor *take_variable(ol_tensor *tensor, const ol_py_conversion *self) {
  const bool is_refused = OL_UNLIKELY(self->target.fill.dtype != OL_DTYPE_ANY) &&
                          ol_needs_gradient(tensor) &&
                          refuse_filled_gradient(tensor, &self->target) < 0;
  return is_refused ? NULL : ol_tensor_retain(tensor);
}

static int offers_array(PyObject *value) {
  int found = ol_py_offers(value, OL_PY_HAS_ARRAY_PROTOCOL, ol_py_names.__array_interface__);
  if (!found) found = ol_py_offers(value, 0, ol_py_names.__array_struct__);
  return found ? found : ol_py_offers(value, 0, ol_py_names.__array__);
}

static ol_tensor *take_without_protocol(PyObject *value, ol_py_conversion *self) {
  const char *type = Py_TYPE(value)->tp_name;
  if (ol_py_has(value, OL_PY_IS_SPARSE))
    PyErr_Format(PyExc_TypeError, "a %s is sparse, and a Variable is dense; pass its .toarray()",
                 type);
  // To NumPy, an object with items and no length is no sequence. It may well be endless.
  else if (PySequence_Check(value) && PyType_GetSlot(Py_TYPE(value), Py_sq_length) &&
           !PyUnicode_Check(value))
    return ol_py_take_sequence(value, self);
  else
    PyErr_Format(PyExc_TypeError,
                 "a value of type %s is not supported, having no numeric dtype; onloan takes "
                 "arrays, tables, numbers and sequences of those",
                 type);
  return NULL;
}

// Steps 3 to 5. Returns 1 with a tensor, 0 if `value` offers none of them or declines, or -1.
static int take_exchanged(PyObject *value, ol_py_conversion *self, ol_tensor **tensor) {
  int found = ol_py_take_table(value, self, tensor);
  if (!found) found = ol_py_refuse_unit(value);
  if (!found) found = ol_py_take_dlpack(value, self->copy == OL_COPY_NEVER, tensor);
  if (!found) return ol_py_take_cuda_array(value, tensor);
  if (found > 0 && ol_allocation_has((*tensor)->allocation, OL_ALLOCATION_PRODUCER_COPY))
    self->origin = OL_PY_PRODUCER_COPY;
  return found;
}

static ol_tensor *take_foreign(PyObject *value, ol_py_conversion *self) {
  ol_tensor *tensor = NULL;
  if (!ol_py_is_plain_buffer(value)) {
    if (ol_py_is_list_or_tuple(value) || ol_py_is_number(value))
      return ol_py_take_sequence(value, self);
    if (PyCapsule_IsValid(value, taken_name)) return take_again(value, self);
    if (take_exchanged(value, self, &tensor) != 0) return tensor;
  }
  if (PyObject_CheckBuffer(value) &&
      (ol_py_borrow_buffer(value, &tensor) != 0 || !ol_py_has(value, OL_PY_HAS_ARRAY_PROTOCOL) ||
       ol_py_forgive_refusal() < 0))
    return tensor;
  const int is_array = offers_array(value);
  if (is_array < 0) return NULL;
  if (!is_array) return take_without_protocol(value, self);
  return ol_py_take_produced(PyArray_FromAny(value, NULL, 0, 0, 0, NULL), value, self);
}

ol_tensor *ol_py_take(PyObject *value, ol_py_conversion *self) {
  self->origin = OL_PY_SHARED;
  ol_tensor *tensor = ol_py_is_variable(value) ? take_variable(ol_py_tensor(value), self)
                      : PyArray_Check(value)
                          ? ol_py_take_array((PyArrayObject *)value, ol_cpu_place(), false, self)
                          : take_foreign(value, self);
  if (tensor) ol_py_note_taken(self, tensor);
  return tensor;
}
