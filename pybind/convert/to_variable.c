#include "pybind/convert/to_variable.h"

#include "pybind/convert/sequences.h"
#include "pybind/dlpack/dlpack.h"
#include "pybind/numpy_allocator/numpy_allocator.h"
#include "pybind/runtime/scope.h"
#include "pybind/support/arguments.h"
#include "pybind/support/dtypes.h"
#include "pybind/support/places.h"
#include "pybind/variable/exports.h"
#include "pybind/variable/variable.h"

#include "imperative/copy/requirements.h"

typedef enum origin {
  SHARED,    // the caller's own memory
  TEMPORARY, // an array that NumPy made of Python numbers
  BUILT,     // a tensor that onloan made of them
  CONVERTED, // an array that the value made of itself for this call
} origin;

static ol_tensor *borrow_stealing(PyObject *array, ol_place place) {
  ol_tensor *tensor = array ? ol_py_borrow((PyArrayObject *)array, place, false) : NULL;
  Py_XDECREF(array);
  return tensor;
}

static ol_tensor *borrow_buffer(PyObject *view) {
  PyObject *exporter = PyMemoryView_GET_BUFFER(view)->obj;
  if (exporter && ol_py_refuse_masked(exporter) < 0) return NULL;
  return borrow_stealing(PyArray_FromAny(view, NULL, 0, 0, 0, NULL), ol_cpu_place());
}

// Whether nobody else can reach the array's memory.
static bool is_private(PyObject *object) {
  while (object && PyArray_Check(object) && Py_REFCNT(object) == 1) {
    if (PyArray_CHKFLAGS((PyArrayObject *)object, NPY_ARRAY_OWNDATA)) return true;
    object = PyArray_BASE((PyArrayObject *)object);
  }
  return false;
}

static bool is_plain_data(PyObject *value) {
  return PyList_CheckExact(value) || PyTuple_CheckExact(value) || PyFloat_Check(value) ||
         PyLong_Check(value) || PyComplex_Check(value) || PyArray_IsScalar(value, Generic);
}

static ol_tensor *take_plain_data(PyObject *value, ol_dtype target, origin *from) {
  ol_tensor *tensor = NULL;
  *from = BUILT;
  if (ol_py_build_from_numbers(value, target, &tensor) != 0) return tensor;
  *from = TEMPORARY;
  return borrow_stealing(ol_py_array_of_sequence(value, target), ol_cpu_place());
}

// A value that has memory to share gives the same address each time that it is asked.
static int copies_each_time(PyObject *value, const ol_tensor *first) {
  PyArrayObject *second = (PyArrayObject *)PyArray_FromAny(value, NULL, 0, 0, 0, NULL);
  if (!second) return -1;
  const bool differs = first->size && PyArray_DATA(second) != first->data;
  Py_DECREF(second);
  return differs;
}

static ol_tensor *take_through_numpy(PyObject *value, bool never_copy, origin *from) {
  PyObject *array = PyArray_FromAny(value, NULL, 0, 0, 0, NULL);
  int is_a_copy = is_private(array);
  ol_tensor *tensor = borrow_stealing(array, ol_cpu_place());
  // A copy may belong to something else than an array, as those of PyArrow and Pillow do.
  if (tensor && never_copy && !is_a_copy) is_a_copy = copies_each_time(value, tensor);
  if (is_a_copy) *from = CONVERTED;
  if (is_a_copy >= 0) return tensor;
  ol_tensor_release(tensor);
  return NULL;
}

static ol_tensor *take_foreign(PyObject *value, ol_dtype target, bool never_copy, origin *from) {
  if (is_plain_data(value)) return take_plain_data(value, target, from);
  ol_tensor *tensor = NULL;
  if (ol_py_take_dlpack(value, never_copy, &tensor) != 0) return tensor;
  if (PyObject_CheckBuffer(value)) {
    PyObject *view = PyMemoryView_FromObject(value);
    if (view) {
      tensor = borrow_buffer(view);
      Py_DECREF(view);
      return tensor;
    }
    if (ol_py_clear_refusal(value, ol_py_has_array_protocol) < 0) return NULL;
  }
  if (ol_py_is_plain_sequence(value)) return take_plain_data(value, target, from);
  return take_through_numpy(value, never_copy, from);
}

static inline ol_tensor *take(PyObject *value, ol_dtype target, bool never_copy, origin *from) {
  *from = SHARED;
  if (ol_py_is_variable(value)) return ol_tensor_retain(ol_py_tensor(value));
  if (PyArray_Check(value)) return ol_py_borrow((PyArrayObject *)value, ol_cpu_place(), false);
  return take_foreign(value, target, never_copy, from);
}

ol_tensor *ol_py_as_source(PyObject *value, ol_dtype target) {
  origin from = SHARED;
  return take(value, target, false, &from);
}

// Borrows anew, through an array, foreign memory that lies on the place that is wanted. Steals
// the reference.
static ol_tensor *reborrow_on_place(ol_tensor *tensor, ol_place wanted) {
  const ol_place place = ol_py_place_to_borrow_on(tensor->data, wanted);
  if (place.kind == OL_PLACE_CPU || tensor->allocation->place.kind != OL_PLACE_CPU) return tensor;
  if (tensor->unaligned_or_swapped || !ol_py_descrs[tensor->dtype])
    return tensor; // no array can stand for it
  ol_tensor *borrowed = borrow_stealing(ol_py_to_array(tensor, true), place);
  ol_tensor_release(tensor);
  return borrowed;
}

static ol_place target_place(const ol_tensor *tensor, const ol_py_options *options) {
  const ol_place place = tensor->allocation->place;
  const bool satisfied =
      options->place_is_default && options->place.kind == OL_PLACE_CPU && ol_place_is_host(place);
  return options->stays || satisfied ? place : options->place;
}

// Why the tensor can't be the result, as a static string; or NULL.
static const char *find_copy_reason(const ol_tensor *tensor, const ol_py_options *options,
                                    origin from) {
  if (from == TEMPORARY) return "Python numbers have no memory to share";
  if (!ol_place_equal(target_place(tensor, options), tensor->allocation->place))
    return "the memory is on another place";
  if (options->dtype != OL_DTYPE_ANY && options->dtype != tensor->dtype) return "the dtype differs";
  return tensor->unaligned_or_swapped ? ol_tensor_layout_problem(tensor) : NULL;
}

static ol_status refuse_to_copy(const ol_tensor *tensor, const ol_py_options *options,
                                const char *reason) {
  const ol_dtype_info *info = &ol_dtypes[tensor->dtype];
  return ol_fail(
      OL_ERROR_COPY_NEEDED,
      "can't share the memory: %s (it holds %s with strides %s at address %p on %s; wanted is %s "
      "on %s). Allow a copy with zero_copy=None, or pass an aligned, native array of that dtype",
      reason, info->name, ol_shape_text(tensor->ndim, ol_strides(tensor)).text,
      (void *)tensor->data, ol_place_name(tensor->allocation->place),
      options->dtype == OL_DTYPE_ANY ? info->name : ol_dtypes[options->dtype].name,
      ol_place_name(target_place(tensor, options)));
}

static ol_tensor *share_or_copy(ol_tensor *tensor, const ol_py_options *options, origin from) {
  if (options->copy == OL_COPY_NEVER && from != SHARED)
    return ol_py_raise(ol_fail(OL_ERROR_COPY_NEEDED,
                               "can't share the memory: the value has none to share. Allow a "
                               "copy with zero_copy=None, or pass an ndarray"));
  const char *reason = find_copy_reason(tensor, options, from);
  const bool asked = options->copy == OL_COPY_ALWAYS;
  if (!reason && (!asked || from == BUILT)) return ol_tensor_retain(tensor);
  const ol_place place = asked && !options->stays ? options->place : target_place(tensor, options);
  const bool moves = !ol_place_equal(place, tensor->allocation->place);
  // With no elements there is nothing to copy, so no dtype is an reason.
  if (options->copy == OL_COPY_NEVER && (tensor->size || moves))
    return ol_py_raise(refuse_to_copy(tensor, options, reason));
  return ol_py_copy_of(tensor, options->dtype, place, asked ? NULL : reason, options->non_blocking);
}

ol_tensor *ol_py_as_tensor(PyObject *value, const ol_py_options *options) {
  origin from = SHARED;
  ol_tensor *tensor = NULL;
  if (PyArray_Check(value)) {
    PyArrayObject *array = (PyArrayObject *)value;
    tensor = ol_py_borrow(array, ol_py_place_to_borrow_on(PyArray_DATA(array), options->place),
                          options->freeze);
  } else {
    tensor = take(value, options->dtype, options->copy == OL_COPY_NEVER, &from);
    if (tensor && options->freeze && from == SHARED && !tensor->readonly) {
      PyErr_Format(PyExc_TypeError, "freeze=True needs an ndarray; a %s has no flag to clear",
                   Py_TYPE(value)->tp_name);
      ol_tensor_release(tensor);
      return NULL;
    }
    if (tensor && !ol_py_is_variable(value)) tensor = reborrow_on_place(tensor, options->place);
  }
  if (!tensor) return NULL;
  if (options->copy == OL_COPY_IF_NEEDED && !find_copy_reason(tensor, options, from)) return tensor;
  ol_tensor *result = share_or_copy(tensor, options, from);
  ol_tensor_release(tensor);
  return result;
}

static int parse_options(PyObject *const *values, ol_py_options *options) {
  bool zero_copy = false;
  if (ol_py_parse_flag(values[2], &zero_copy) < 0 ||
      ol_py_parse_dtype(values[3], &options->dtype) < 0 ||
      ol_py_parse_place(values[4], &options->place) < 0 ||
      ol_py_parse_flag(values[5], &options->freeze) < 0 ||
      ol_py_parse_flag(values[6], &options->non_blocking) < 0)
    return -1;
  if (ol_py_is_given(values[2])) options->copy = zero_copy ? OL_COPY_NEVER : OL_COPY_ALWAYS;
  options->place_is_default = !ol_py_is_given(values[4]);
  return 0;
}

static PyObject *to_variable_in_full(PyObject *const *args, Py_ssize_t nargs, PyObject *kwnames,
                                     ol_place default_place) {
  static ol_py_signature signature = {
      "to_variable",
      {"value", "name", "zero_copy", "dtype", "place", "freeze", "non_blocking"},
      .required = 1,
      .positional = 4};
  PyObject *values[7] = {0};
  ol_py_options options = {.dtype = OL_DTYPE_ANY, .place = default_place};
  if (ol_py_parse(&signature, args, nargs, kwnames, values) < 0 ||
      parse_options(values, &options) < 0)
    return NULL;
  const bool named = ol_py_is_given(values[1]);
  // First, since the conversion may use up a capsule, or queue a copy that keeps an array frozen.
  if (named && ol_py_check_name(values[1]) < 0) return NULL;
  ol_tensor *tensor = ol_py_as_tensor(values[0], &options);
  if (!named && ol_py_is_variable(values[0]) && tensor == ol_py_tensor(values[0])) {
    ol_tensor_release(tensor);
    return Py_NewRef(values[0]);
  }
  PyObject *variable = ol_py_variable_steal(tensor);
  if (variable && named && ol_py_set_name(variable, values[1]) < 0) Py_CLEAR(variable);
  return variable;
}

static PyObject *to_variable(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t nargs,
                             PyObject *kwnames) {
  const ol_place place = ol_py_context().place;
  if (OL_LIKELY(nargs == 1 && !kwnames && PyArray_CheckExact(args[0]) &&
                place.kind == OL_PLACE_CPU)) {
    ol_tensor *tensor = ol_py_borrow((PyArrayObject *)args[0], ol_cpu_place(), false);
    if (OL_LIKELY(!tensor || !tensor->unaligned_or_swapped)) return ol_py_variable_steal(tensor);
    ol_tensor_release(tensor);
  }
  return to_variable_in_full(args, nargs, kwnames, place);
}

static PyMethodDef functions[] = {
    {"to_variable", OL_PY_FUNCTION(to_variable), OL_PY_KEYWORDS,
     "to_variable($module, /, value, name=None, zero_copy=None, dtype=None, *, place=None,\n"
     "            freeze=False, non_blocking=False)\n--\n\n"
     "A Variable on the memory of `value`, or on a copy if that can't be shared.\n\n"
     "`value` is an ndarray, a Variable, a DLPack or buffer producer, or anything else that\n"
     "np.asarray takes. Sharing cuts both ways: a write to either side shows in the other.\n\n"
     "zero_copy: True raises ValueError instead of copying; False always copies.\n"
     "dtype: convert to this; by default the value keeps its own.\n"
     "place: where the result lives; by default the guard's place, or CPUPlace.\n"
     "freeze: keep the ndarray read-only for as long as it is borrowed.\n"
     "non_blocking: queue a copy if that is safe; every later use waits for it."},
    {0}};

const ol_py_part ol_py_to_variable_part = {.functions = functions};
