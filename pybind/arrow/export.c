#include "pybind/arrow/arrow.h"

#include "pybind/support/arguments.h"
#include "pybind/variable/exports.h"
#include "pybind/variable/variable.h"

#include "imperative/arrow/types.h"
#include "imperative/copy/copy.h"
#include "imperative/tensor/promotion.h"

static void destroy_schema(PyObject *capsule) {
  struct ArrowSchema *schema = PyCapsule_GetPointer(capsule, OL_PY_ARROW_SCHEMA);
  if (schema->release) schema->release(schema);
  PyMem_Free(schema);
}

static void destroy_array(PyObject *capsule) {
  struct ArrowArray *array = PyCapsule_GetPointer(capsule, OL_PY_ARROW_ARRAY);
  if (array->release) array->release(array);
  PyMem_Free(array);
}

// On a zeroed struct, which counts as released.
static PyObject *create_capsule(size_t size, const char *name, PyCapsule_Destructor destroy) {
  void *memory = PyMem_Calloc(1, size);
  PyObject *capsule = memory ? PyCapsule_New(memory, name, destroy) : PyErr_NoMemory();
  if (!capsule) PyMem_Free(memory);
  return capsule;
}

PyObject *ol_py_create_arrow_capsules(struct ArrowSchema **schema, struct ArrowArray **array) {
  PyObject *first = create_capsule(sizeof **schema, OL_PY_ARROW_SCHEMA, destroy_schema);
  PyObject *second =
      first ? create_capsule(sizeof **array, OL_PY_ARROW_ARRAY, destroy_array) : NULL;
  if (second) *schema = PyCapsule_GetPointer(first, OL_PY_ARROW_SCHEMA);
  if (second) *array = PyCapsule_GetPointer(second, OL_PY_ARROW_ARRAY);
  return Py_BuildValue("NN", first, second);
}

// The interface lets a producer leave a requested type to the consumer, but PyArrow then fails.
static ol_tensor *in_requested_dtype(ol_tensor *tensor, PyObject *requested) {
  if (!ol_py_is_given(requested)) return ol_tensor_retain(tensor);
  const struct ArrowSchema *schema = PyCapsule_GetPointer(requested, OL_PY_ARROW_SCHEMA);
  if (!schema) return NULL;
  const ol_dtype dtype = schema->release ? ol_arrow_number_dtype(schema) : OL_DTYPE_ANY;
  if (dtype == OL_DTYPE_ANY || dtype == tensor->dtype) return ol_tensor_retain(tensor);
  ol_tensor *converted = NULL;
  if (ol_is_inexact(dtype) || ol_promote(dtype, tensor->dtype) == dtype)
    ol_py_check(
        ol_tensor_convert_unasked(tensor, dtype, ol_cpu_place(), "the dtype differs", &converted));
  else
    PyErr_Format(PyExc_TypeError, "%s may not fit the requested %s; convert it with astype",
                 ol_dtypes[tensor->dtype].name, ol_dtypes[dtype].name);
  return converted;
}

// pyarrow.array prefers this protocol. With the other, it drops a `mask` and fails for most types.
PyObject *ol_py_variable_pyarrow_array(PyObject *self, PyObject *const *args, Py_ssize_t nargs,
                                       PyObject *kwnames) {
  static ol_py_signature signature = {"__arrow_array__", {"type"}, .positional = 1};
  PyObject *type = NULL;
  if (ol_py_parse(&signature, args, nargs, kwnames, &type) < 0) return NULL;
  return ol_py_call("onloan._peers.pyarrow", "array_of", "(OO)", self, type ? type : Py_None);
}

PyObject *ol_py_variable_arrow_array(PyObject *self, PyObject *const *args, Py_ssize_t nargs,
                                     PyObject *kwnames) {
  static ol_py_signature signature = {"__arrow_c_array__", {"requested_schema"}, .positional = 1};
  PyObject *values[1] = {0};
  if (ol_py_parse(&signature, args, nargs, kwnames, values) < 0 ||
      ol_py_check_implicit_export(self, PyExc_TypeError) < 0)
    return NULL;
  ol_tensor *tensor = in_requested_dtype(ol_py_tensor(self), values[0]);
  struct ArrowSchema *schema = NULL;
  struct ArrowArray *array = NULL;
  PyObject *pair = tensor ? ol_py_create_arrow_capsules(&schema, &array) : NULL;
  if (pair && ol_py_check(ol_tensor_to_arrow(tensor, schema, array)) < 0) Py_CLEAR(pair);
  ol_tensor_release(tensor);
  return pair;
}
