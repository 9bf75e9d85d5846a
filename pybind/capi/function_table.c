// What extensions call: the functions of <onloan/python.h>, and the table that holds every other.
#include "pybind/capi/borrow.h"
#include "pybind/dlpack/dlpack.h"
#include "pybind/runtime/scope.h"
#include "pybind/variable/exports.h"
#include "pybind/variable/variable.h"

#include <onloan/function_table.h>

// A tensor that was borrowed for one call now outlives it.
static int prepare_result(const ol_tensor *tensor, const char *function) {
  if (OL_UNLIKELY(!tensor)) return ol_py_refuse_null(function), -1;
  return ol_py_keep_import(tensor, true);
}

PyObject *ol_tensor_to_variable(ol_tensor *tensor) {
  if (prepare_result(tensor, __func__) < 0) return NULL;
  return ol_py_variable_steal(ol_tensor_retain(tensor));
}

PyObject *ol_tensor_to_ndarray(const ol_tensor *tensor) {
  return prepare_result(tensor, __func__) < 0 ? NULL : ol_py_to_array(tensor, true);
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
