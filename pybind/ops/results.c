#include "pybind/ops/results.h"

#include "pybind/ops/operands.h"

#include "imperative/ops/dtypes.h"

static ol_status check_out(const char *name, const ol_tensor *result, const ol_tensor *out) {
  if (!ol_same_shape(result->ndim, result->shape, out->ndim, out->shape))
    return ol_fail(OL_ERROR_VALUE, "%s: a result of shape %s can't be written into shape %s", name,
                   ol_shape_text(result->ndim, result->shape).text,
                   ol_shape_text(out->ndim, out->shape).text);
  const ol_context context = ol_py_context();
  OL_TRY(ol_check_write(&context, name, out, result));
  return ol_require_same_kind(name, result->dtype, out->dtype);
}

PyObject *ol_py_copy_out(const char *name, PyObject *result, PyObject *out) {
  ol_tensor *destination = NULL;
  if (PyArray_Check(out) || ol_py_is_variable(out))
    destination = ol_py_operand(out);
  else
    PyErr_Format(PyExc_TypeError, "%s: out must be an array or a Variable, not %s", name,
                 Py_TYPE(out)->tp_name);
  const bool written = destination &&
                       ol_py_check(check_out(name, ol_py_tensor(result), destination)) == 0 &&
                       PyObject_SetItem(out, Py_Ellipsis, result) == 0;
  ol_tensor_release(destination);
  Py_DECREF(result);
  return written ? Py_NewRef(out) : NULL;
}

int ol_py_parse_either(ol_py_signature signatures[2], PyObject *self, PyObject *const *args,
                       Py_ssize_t nargs, PyObject *kwnames, PyObject **values) {
  const bool is_method = ol_py_is_variable(self);
  if (is_method) values[0] = self;
  return ol_py_parse(&signatures[is_method], args, nargs, kwnames, values + is_method);
}
