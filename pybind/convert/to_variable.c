// to_variable: whether a value is shared or copied.
#include "pybind/convert/conversion.h"
#include "pybind/convert/numbers.h"
#include "pybind/dlpack/dlpack.h"
#include "pybind/numpy_allocator/numpy_allocator.h"
#include "pybind/runtime/scope.h"
#include "pybind/support/arguments.h"
#include "pybind/support/dtypes.h"
#include "pybind/support/places.h"
#include "pybind/variable/exports.h"
#include "pybind/variable/variable.h"

#include "imperative/copy/requirements.h"
#include "imperative/ops/traced.h"

// Borrows anew, through an array, foreign memory that lies on the place that is wanted. Steals the
// tensor.
static ol_tensor *reborrow_on_place(ol_tensor *tensor, const ol_py_options *options) {
  const ol_place place = ol_py_place_to_borrow_on(tensor->data, options->place);
  if (place.kind == OL_PLACE_CPU || tensor->allocation->place.kind != OL_PLACE_CPU) return tensor;
  if (tensor->needs_copy || !ol_py_descrs[tensor->dtype])
    return tensor; // no array can stand for it
  const int is_kept = ol_py_keep_import(tensor, options->copy == OL_COPY_NEVER);
  if (is_kept == 0) return tensor;
  PyObject *array = is_kept < 0 ? NULL : ol_py_to_array(tensor, true);
  ol_tensor *borrowed = array ? ol_py_borrow((PyArrayObject *)array, place, false) : NULL;
  Py_XDECREF(array);
  ol_tensor_release(tensor);
  return borrowed;
}

static ol_place target_place(const ol_tensor *tensor, const ol_py_options *options) {
  const ol_place place = tensor->allocation->place;
  const bool satisfied =
      options->place_is_default && options->place.kind == OL_PLACE_CPU && ol_place_is_host(place);
  return options->stays || satisfied ? place : options->place;
}

// Sets `reason` to why the tensor can't be the result, as a static string, or to NULL.
static int find_copy_reason(const ol_tensor *tensor, const ol_py_options *options, ol_rules *rules,
                            const char **reason) {
  *reason = !ol_place_equal(target_place(tensor, options), tensor->allocation->place)
                ? "the memory is on another place"
            : rules->dtype != tensor->dtype ? "the dtype differs"
            : tensor->needs_copy            ? ol_tensor_layout_problem(tensor)
                                            : NULL;
  if (*reason || options->copy == OL_COPY_ALWAYS) return 0;
  if (rules->has_fill && ol_py_check(ol_tensor_inspect(tensor, rules)) < 0) return -1;
  if (rules->missing) {
    *reason = "values are missing";
    return 0;
  }
  const int is_kept =
      options->ends_with_call ? 1 : ol_py_keep_import(tensor, options->copy == OL_COPY_NEVER);
  if (is_kept == 0) *reason = ol_tensor_layout_problem(tensor);
  return is_kept < 0 ? -1 : 0;
}

static void *refuse_to_copy(const ol_tensor *tensor, const ol_py_options *options, ol_dtype dtype,
                            const ol_py_conversion *conversion, const char *reason) {
  const char *held = ol_dtypes[tensor->dtype].name;
  if (conversion->origin != OL_PY_SHARED)
    ol_set_error("the value has none to share");
  else
    ol_set_error("%s (it holds %s with strides %s at address %p on %s; wanted is %s on %s)", reason,
                 held, ol_shape_text(tensor->ndim, ol_strides(tensor)).text, (void *)tensor->data,
                 ol_place_name(tensor->allocation->place), ol_dtypes[dtype].name,
                 ol_place_name(target_place(tensor, options)));
  return ol_py_refuse_copy(conversion);
}

// A copy that runs later can't refuse a value or report a fill, so it is looked at first.
static ol_tensor *copy_to(ol_tensor *tensor, ol_rules *rules, ol_place place, const char *reason,
                          bool non_blocking) {
  if (non_blocking && ol_py_check(ol_tensor_inspect(tensor, rules)) < 0) return NULL;
  if (non_blocking && !rules->missing)
    return ol_py_copy_of(tensor, rules->dtype, place, reason, true);
  ol_tensor *copy = NULL, *result = NULL;
  if (ol_py_check(ol_tensor_convert_checked(tensor, rules, place, &copy)) < 0) return NULL;
  ol_count_copy_of(copy, reason);
  if (OL_LIKELY(!ol_needs_gradient(tensor))) return copy;
  const ol_context context = ol_py_context();
  ol_py_check(ol_deliver(ol_trace_copy(&context, tensor, copy), copy, &result));
  return result;
}

static ol_tensor *share_or_copy(ol_tensor *tensor, const ol_py_options *options,
                                ol_py_conversion *conversion) {
  const bool is_built = conversion->origin == OL_PY_BUILT;
  const bool asked = options->copy == OL_COPY_ALWAYS, never = options->copy == OL_COPY_NEVER;
  const char *reason = NULL;
  ol_rules rules = ol_astype_rules(tensor->dtype);
  if ((!is_built &&
       ol_py_check(ol_choose_rules(&conversion->target, conversion->contents, &rules)) < 0) ||
      find_copy_reason(tensor, options, &rules, &reason) < 0)
    return NULL;
  if (never && conversion->origin != OL_PY_SHARED)
    return refuse_to_copy(tensor, options, rules.dtype, conversion, reason);
  if (!reason && (!asked || (is_built && ol_tensor_is_contiguous(tensor))))
    return ol_tensor_retain(tensor);
  const ol_place place = asked && !options->stays ? options->place : target_place(tensor, options);
  // With no elements there is nothing to copy, so any dtype will do.
  if (never && (tensor->size || !ol_place_equal(place, tensor->allocation->place)))
    return refuse_to_copy(tensor, options, rules.dtype, conversion, reason);
  return copy_to(tensor, &rules, place, asked ? NULL : reason, options->non_blocking);
}

// With nothing to say what it stands for, None is more likely a slip than a NaN.
static int refuse_bare_none(PyObject *value, const ol_target *target) {
  if (value != Py_None || target->dtype != OL_DTYPE_ANY || target->fill.dtype != OL_DTYPE_ANY)
    return 0;
  PyErr_SetString(PyExc_TypeError,
                  "NoneType is not supported by itself; for a missing value, pass a dtype");
  return -1;
}

ol_tensor *ol_py_as_source(PyObject *value, ol_dtype target) {
  ol_py_conversion self = ol_py_conversion_to(ol_target_of(target));
  ol_tensor *tensor = refuse_bare_none(value, &self.target) == 0 ? ol_py_take(value, &self) : NULL;
  if (!tensor || self.origin == OL_PY_BUILT || target == OL_DTYPE_ANY || target == tensor->dtype)
    return tensor;
  ol_rules rules;
  if (ol_py_check(ol_choose_rules(&self.target, self.contents, &rules)) == 0 &&
      ol_py_check(ol_tensor_inspect(tensor, &rules)) == 0)
    return tensor;
  ol_tensor_release(tensor);
  return NULL;
}

static ol_tensor *take(PyObject *value, const ol_py_options *options,
                       ol_py_conversion *conversion) {
  if (PyArray_Check(value)) {
    PyArrayObject *array = (PyArrayObject *)value;
    ol_tensor *tensor =
        ol_py_take_array(array, ol_py_place_to_borrow_on(PyArray_DATA(array), options->place),
                         options->freeze, conversion);
    if (tensor) ol_py_note_taken(conversion, tensor);
    return tensor;
  }
  ol_tensor *tensor = ol_py_take(value, conversion);
  if (!tensor || conversion->origin != OL_PY_SHARED) return tensor;
  if (options->freeze && !tensor->readonly) {
    PyErr_Format(PyExc_TypeError, "freeze=True needs an ndarray; a %s has no flag to clear",
                 Py_TYPE(value)->tp_name);
    ol_tensor_release(tensor);
    return NULL;
  }
  return ol_py_is_variable(value) ? tensor : reborrow_on_place(tensor, options);
}

ol_tensor *ol_py_as_tensor(PyObject *value, const ol_py_options *options) {
  ol_py_conversion conversion = ol_py_conversion_to(ol_target_of(options->dtype));
  conversion.copy = options->copy;
  conversion.remedy = options->remedy;
  if (!options->stays && ol_place_is_host(options->place)) conversion.place = options->place;
  if ((options->fill && ol_py_read_fill(options->fill, &conversion.target) < 0) ||
      refuse_bare_none(value, &conversion.target) < 0)
    return NULL;
  ol_tensor *tensor = take(value, options, &conversion);
  if (!tensor) return NULL;
  ol_tensor *result = share_or_copy(tensor, options, &conversion);
  ol_tensor_release(tensor);
  return result;
}

static int parse_options(PyObject *const *values, ol_py_options *options) {
  bool zero_copy = false;
  if (ol_py_parse_flag("zero_copy", values[2], &zero_copy) < 0 ||
      ol_py_parse_dtype(values[3], &options->dtype) < 0 ||
      ol_py_parse_place(values[4], &options->place) < 0 ||
      ol_py_parse_flag("freeze", values[5], &options->freeze) < 0 ||
      ol_py_parse_flag("non_blocking", values[6], &options->non_blocking) < 0)
    return -1;
  if (ol_py_is_given(values[2])) options->copy = zero_copy ? OL_COPY_NEVER : OL_COPY_ALWAYS;
  options->place_is_default = !ol_py_is_given(values[4]);
  options->fill = values[7];
  return 0;
}

static PyObject *to_variable_in_full(PyObject *const *args, Py_ssize_t nargs, PyObject *kwnames,
                                     ol_place default_place) {
  static ol_py_signature signature = {
      "to_variable",
      {"value", "name", "zero_copy", "dtype", "place", "freeze", "non_blocking", "fill"},
      .required = 1,
      .positional = 4};
  PyObject *values[8] = {0};
  ol_py_options options = {.dtype = OL_DTYPE_ANY, .place = default_place};
  if (ol_py_parse(&signature, args, nargs, kwnames, values) < 0 ||
      parse_options(values, &options) < 0)
    return NULL;
  if (nargs > 1 && ol_py_is_dtype_name(args[1]))
    return PyErr_Format(PyExc_TypeError,
                        "to_variable's second argument is a name; write dtype=%R, or name=%R",
                        args[1], args[1]);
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

// For one argument and CPUPlace. `tensor` is a borrow of the value, which this steals, or NULL.
static PyObject *to_variable_by_default(PyObject *value, ol_tensor *tensor) {
  if (ol_py_is_variable(value) && ol_place_is_host(ol_py_tensor(value)->allocation->place))
    return Py_NewRef(value);
  if (ol_py_is_plain_buffer(value) && ol_py_borrow_buffer(value, &tensor) <= 0) return NULL;
  if (tensor && !tensor->needs_copy) return ol_py_variable_steal(tensor);
  if (tensor) ol_tensor_release(tensor);
  const ol_py_options options = {
      .dtype = OL_DTYPE_ANY, .place = ol_cpu_place(), .place_is_default = true};
  return ol_py_variable_steal(ol_py_as_tensor(value, &options));
}

static PyObject *to_variable(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t nargs,
                             PyObject *kwnames) {
  const ol_place place = ol_py_context().place;
  if (OL_UNLIKELY(nargs != 1 || kwnames || place.kind != OL_PLACE_CPU))
    return to_variable_in_full(args, nargs, kwnames, place);
  if (OL_UNLIKELY(!PyArray_CheckExact(args[0]))) return to_variable_by_default(args[0], NULL);
  ol_tensor *tensor = ol_py_borrow((PyArrayObject *)args[0], ol_cpu_place(), false);
  if (OL_LIKELY(!tensor || !tensor->needs_copy)) return ol_py_variable_steal(tensor);
  return to_variable_by_default(args[0], tensor);
}

static PyMethodDef functions[] = {
    {"to_variable", OL_PY_FUNCTION(to_variable), OL_PY_KEYWORDS,
     "to_variable($module, /, value, name=None, zero_copy=None, dtype=None, *, place=None,\n"
     "            freeze=False, non_blocking=False, fill=None)\n--\n\n"
     "A Variable on the memory of `value`, or on a copy if that can't be shared.\n\n"
     "`value` is an ndarray, a Variable, a DLPack or buffer producer, a column or table of\n"
     "Arrow or pandas, or anything else that np.asarray takes. Sharing cuts both ways: a write\n"
     "to either side shows in the other.\n\n"
     "name: the result's name; by default an automatic one.\n"
     "zero_copy: True raises CopyNeededError instead of copying; False always copies.\n"
     "dtype: convert to this; by default the value keeps its own.\n"
     "place: where the result lives; by default the guard's place, or CPUPlace.\n"
     "freeze: keep the ndarray read-only for as long as it is borrowed.\n"
     "non_blocking: queue a copy if that is safe; every later use waits for it.\n"
     "fill: stands in for missing values: None, NaN, nulls, NA and masked elements."},
    {0}};

const ol_py_part ol_py_to_variable_part = {.functions = functions};
