#include "pybind/ops/results.h"

#include "pybind/ops/operands.h"
#include "pybind/support/dtypes.h"

int ol_py_check_kind(const char *name, ol_dtype from, ol_dtype to) {
  if (from == to || (ol_dtypes[to].kind == OL_KIND_FLOAT && ol_dtypes[from].kind <= OL_KIND_FLOAT))
    return 0;
  PyArray_Descr *source = ol_py_descr_of(from), *destination = source ? ol_py_descr_of(to) : NULL;
  if (!destination) return -1;
  if (PyArray_CanCastTypeTo(source, destination, NPY_SAME_KIND_CASTING)) return 0;
  PyErr_Format(PyExc_TypeError, "%s: a result of %s can't be written into %s", name,
               ol_dtypes[from].name, ol_dtypes[to].name);
  return -1;
}

static ol_status check_out(const char *name, const ol_tensor *result, const ol_tensor *out) {
  if (!ol_same_shape(result->ndim, result->shape, out->ndim, out->shape))
    return ol_fail(OL_ERROR_VALUE, "%s: a result of shape %s can't be written into shape %s", name,
                   ol_shape_text(result->ndim, result->shape).text,
                   ol_shape_text(out->ndim, out->shape).text);
  const ol_context context = ol_py_context();
  return ol_check_write(&context, name, out, result);
}

PyObject *ol_py_copy_out(const char *name, PyObject *result, PyObject *out) {
  ol_tensor *destination = NULL;
  if (PyArray_Check(out) || ol_py_is_variable(out))
    destination = ol_py_operand(out);
  else
    PyErr_Format(PyExc_TypeError, "%s: out must be an array or a Variable, not %s", name,
                 Py_TYPE(out)->tp_name);
  const bool written =
      destination && ol_py_check(check_out(name, ol_py_tensor(result), destination)) == 0 &&
      ol_py_check_kind(name, ol_py_tensor(result)->dtype, destination->dtype) == 0 &&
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
