// What extensions call: the functions of <onloan/python.h>, and the table that holds every other.
#include "pybind/convert/to_variable.h"
#include "pybind/dlpack/dlpack.h"
#include "pybind/numpy_allocator/numpy_allocator.h"
#include "pybind/runtime/scope.h"
#include "pybind/support/dtypes.h"
#include "pybind/variable/exports.h"
#include "pybind/variable/variable.h"

#include "imperative/copy/requirements.h"
#include "imperative/ops/operator.h"
#include "imperative/ops/traced.h"

#include <onloan/function_table.h>

static ol_tensor *source_of(PyObject *value, const ol_requirements *wanted) {
  const ol_dtype dtype = (unsigned)wanted->dtype < OL_DTYPE_COUNT ? wanted->dtype : OL_DTYPE_ANY;
  const bool must_share = wanted->writable || wanted->copy == OL_COPY_NEVER;
  if (OL_LIKELY(PyArray_CheckExact(value)) &&
      (must_share || dtype == OL_DTYPE_ANY ||
       ol_py_find_dtype(PyArray_DESCR((PyArrayObject *)value)) == dtype))
    return ol_py_borrow((PyArrayObject *)value, ol_cpu_place(), false);
  if (!must_share) return ol_py_as_source(value, dtype);
  const ol_py_options shared = {
      .dtype = dtype,
      .stays = true,
      .copy = OL_COPY_NEVER,
      .remedy = wanted->writable
                    ? "Writable memory is required, and writes to a copy would be lost; pass an "
                      "aligned, native array of the required dtype"
                    : "A copy is ruled out; pass an aligned, native array of the required dtype"};
  return ol_py_as_tensor(value, &shared);
}

// So that the result of a call that has raised can be passed straight on.
static OL_COLD void *refuse_null(const char *function) {
  if (!PyErr_Occurred()) PyErr_Format(PyExc_ValueError, "%s was given NULL", function);
  return NULL;
}

// Steals the copy. An extension's operator must not lose its input's gradient to it.
static ol_status pass_gradient_on(const ol_tensor *source, ol_tensor *copy, ol_tensor **result) {
  const ol_context context = ol_py_context();
  return ol_deliver(ol_trace_copy(&context, source, copy), copy, result);
}

ol_tensor *ol_tensor_from_python(PyObject *value, const ol_requirements *requirements) {
  if (OL_UNLIKELY(!value)) return refuse_null(__func__);
  const ol_requirements any = ol_any_tensor();
  if (!requirements) requirements = &any;
  ol_tensor *source = source_of(value, requirements), *substitute = NULL;
  if (OL_UNLIKELY(!source)) return NULL;
  ol_status status = ol_tensor_meet(source, requirements, &substitute);
  if (OL_LIKELY(status == OL_OK && !substitute)) {
    const int is_kept = PyArray_CheckExact(value) ? 1 : ol_py_keep_import(source, false);
    if (OL_LIKELY(is_kept > 0)) return source;
    source->needs_copy = true;
    status = is_kept < 0 ? OL_ERROR_HOST : ol_tensor_meet(source, requirements, &substitute);
  }
  ol_tensor *result = NULL;
  ol_py_check(status == OL_OK ? pass_gradient_on(source, substitute, &result) : status);
  ol_tensor_release(source);
  return result;
}

PyObject *ol_tensor_to_variable(ol_tensor *tensor) {
  return tensor ? ol_py_variable_steal(ol_tensor_retain(tensor)) : refuse_null(__func__);
}

PyObject *ol_tensor_to_ndarray(const ol_tensor *tensor) {
  return tensor ? ol_py_to_array(tensor, true) : refuse_null(__func__);
}

PyObject *ol_python_raise(ol_status status) { return ol_py_raise(status); }

ol_context ol_python_context(void) { return ol_py_context(); }

static int publish_table(PyObject *module) {
#define OL_ADDRESS(result, name, parameters, arguments) name,
#define OL_PROCEDURE_ADDRESS(name, parameters, arguments) name,
  static ol_function_table table = {OL_ABI_VERSION, sizeof table, ol_set_error,
                                    OL_FUNCTION_TABLE(OL_ADDRESS, OL_PROCEDURE_ADDRESS)};
  PyObject *capsule = PyCapsule_New(&table, OL_TABLE_CAPSULE, NULL);
  const int result = PyModule_AddObjectRef(module, "_C_API", capsule);
  Py_XDECREF(capsule);
  return result;
}

const ol_py_part ol_py_function_table_part = {.setup = publish_table};
