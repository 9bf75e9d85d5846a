#include "pybind/capi/borrow.h"

#include "pybind/convert/to_variable.h"
#include "pybind/dlpack/dlpack.h"
#include "pybind/numpy_allocator/numpy_allocator.h"
#include "pybind/peers/paddle.h"
#include "pybind/peers/torch.h"
#include "pybind/runtime/scope.h"
#include "pybind/support/dtypes.h"
#include "pybind/variable/variable.h"

#include "imperative/copy/exact.h"
#include "imperative/copy/requirements.h"
#include "imperative/ops/operator.h"
#include "imperative/ops/traced.h"

#include <onloan/python.h>
#include <onloan/view.h>

enum { ALL_FLAGS = OL_BORROW_FROZEN | OL_BORROW_CONSTANT | OL_BORROW_FOR_CALL | OL_BORROW_EXACT };

void *ol_py_refuse_null(const char *function) {
  if (!PyErr_Occurred()) PyErr_Format(PyExc_ValueError, "%s was given NULL", function);
  return NULL;
}

static inline bool must_share(const ol_requirements *wanted) {
  return wanted->writable || wanted->copy == OL_COPY_NEVER;
}

static inline ol_dtype dtype_of(const ol_requirements *wanted) {
  return (unsigned)wanted->dtype < OL_DTYPE_COUNT ? wanted->dtype : OL_DTYPE_ANY;
}

// An array that is borrowed as it is, and then either meets the requirements or doesn't.
static inline bool is_plain_array(PyObject *value, const ol_requirements *wanted) {
  return PyArray_CheckExact(value) &&
         (must_share(wanted) || dtype_of(wanted) == OL_DTYPE_ANY ||
          ol_py_find_dtype(PyArray_DESCR((PyArrayObject *)value)) == wanted->dtype);
}

// The tensor is good for the present call, so a value that is then refused is left as it was.
static ol_tensor *source_of(PyObject *value, const ol_requirements *wanted, bool freezes) {
  const ol_dtype dtype = dtype_of(wanted);
  if (!must_share(wanted) && !freezes) return ol_py_as_source(value, dtype);
  const ol_py_options options = {
      .dtype = dtype,
      .stays = true,
      .copy = must_share(wanted) ? OL_COPY_NEVER : OL_COPY_IF_NEEDED,
      .freeze = freezes,
      .ends_with_call = true,
      .remedy = wanted->writable
                    ? "Writable memory is required, and writes to a copy would be lost; pass an "
                      "aligned, native array of the required dtype"
                    : "A copy is ruled out; pass an aligned, native array of the required dtype"};
  return ol_py_as_tensor(value, &options);
}

// Steals the copy. An extension's operator must not lose its input's gradient to it.
static ol_status pass_gradient_on(const ol_tensor *source, ol_tensor *copy, ol_tensor **result) {
  const ol_context context = ol_py_context();
  return ol_deliver(ol_trace_copy(&context, source, copy), copy, result);
}

// Steals the source, which is NULL after a failure.
OL_INLINE ol_tensor *meet(ol_tensor *source, const ol_requirements *wanted, bool needs_no_pin) {
  ol_tensor *substitute = NULL, *result = NULL;
  if (OL_UNLIKELY(!source)) return NULL;
  ol_status status = ol_tensor_meet(source, wanted, &substitute);
  if (OL_LIKELY(status == OL_OK && !substitute)) {
    if (needs_no_pin) return source;
    const int is_kept = ol_py_keep_import(source, must_share(wanted));
    if (OL_LIKELY(is_kept > 0)) return source;
    source->needs_copy = true;
    status = is_kept < 0 ? OL_ERROR_HOST : ol_tensor_meet(source, wanted, &substitute);
  }
  ol_py_check(status == OL_OK ? pass_gradient_on(source, substitute, &result) : status);
  ol_tensor_release(source);
  return result;
}

// The source in its own dtype, once its values are known to survive the conversion.
static ol_tensor *exact_source_of(PyObject *value, const ol_requirements *wanted, bool freezes) {
  ol_tensor *source = ol_py_as_source(value, OL_DTYPE_ANY);
  if (!source) {
    // Some values, such as Decimals, come in only with a dtype.
    if (!PyErr_ExceptionMatches(PyExc_TypeError) && !PyErr_ExceptionMatches(PyExc_OverflowError))
      return NULL;
    PyErr_Clear();
    source = source_of(value, wanted, freezes);
    if (!source || ol_py_discard(ol_py_call("onloan._exact", "check_objects", "(ON)", value,
                                            ol_py_variable_steal(ol_tensor_retain(source)))) == 0)
      return source;
    ol_tensor_release(source);
    return NULL;
  }
  if (source->dtype == wanted->dtype && freezes) {
    ol_tensor_release(source);
    return source_of(value, wanted, freezes);
  }
  if (ol_py_check(ol_check_exact(source, wanted->dtype)) == 0) return source;
  ol_tensor_release(source);
  return NULL;
}

// A new reference to the value, or to the same memory outside its graph.
static PyObject *as_constant(PyObject *value) {
  if (ol_py_is_variable(value)) {
    ol_tensor *detached = NULL;
    ol_py_check(ol_tensor_detach(ol_py_tensor(value), &detached));
    return ol_py_variable_steal(detached);
  }
  const ol_py_peer peer = ol_py_type_of(value).peer;
  const int needs_gradient = peer == OL_PY_TORCH_TENSOR    ? ol_py_torch_hides_state(value, false)
                             : peer == OL_PY_PADDLE_TENSOR ? ol_py_paddle_hides_state(value)
                                                           : 0;
  if (needs_gradient < 0) return NULL;
  return needs_gradient ? PyObject_CallMethod(value, "detach", NULL) : Py_NewRef(value);
}

static ol_tensor *borrow_any(PyObject *value, const ol_requirements *wanted, unsigned flags) {
  PyObject *constant = NULL;
  if (flags & OL_BORROW_CONSTANT) value = constant = as_constant(value);
  if (OL_UNLIKELY(!value)) return NULL;
  const bool checks =
      (flags & OL_BORROW_EXACT) && !must_share(wanted) && dtype_of(wanted) != OL_DTYPE_ANY;
  ol_tensor *source =
      (checks ? exact_source_of : source_of)(value, wanted, flags & OL_BORROW_FROZEN);
  ol_tensor *tensor = meet(source, wanted, flags & OL_BORROW_FOR_CALL);
  Py_XDECREF(constant);
  return tensor;
}

OL_INLINE ol_tensor *borrow(PyObject *value, const ol_requirements *wanted, unsigned flags) {
  static const ol_requirements any = {OL_DTYPE_ANY, OL_RANK_ANY};
  if (!wanted) wanted = &any;
  if (wanted->copy == OL_COPY_ALWAYS) flags &= ~(unsigned)OL_BORROW_FROZEN;
  if (OL_UNLIKELY(!is_plain_array(value, wanted))) return borrow_any(value, wanted, flags);
  return meet(ol_py_borrow((PyArrayObject *)value, ol_cpu_place(), flags & OL_BORROW_FROZEN),
              wanted, true);
}

ol_tensor *ol_tensor_from_python(PyObject *value, const ol_requirements *requirements) {
  return OL_LIKELY(value) ? borrow(value, requirements, 0) : ol_py_refuse_null(__func__);
}

ol_tensor *ol_tensor_from_python_with(PyObject *value, const ol_requirements *requirements,
                                      unsigned flags) {
  if (OL_UNLIKELY(!value)) return ol_py_refuse_null(__func__);
  if (OL_UNLIKELY(flags & ~(unsigned)ALL_FLAGS))
    return (ol_tensor *)PyErr_Format(PyExc_ValueError, "%u is no set of OL_BORROW flags", flags);
  return borrow(value, requirements, flags);
}
