#include "pybind/ops/results.h"

#include "pybind/convert/to_variable.h"
#include "pybind/ops/operands.h"

#include "imperative/ops/write.h"

// Operators write only aligned elements in native byte order, so NumPy copies into any others.
static int write_through_copy(PyObject *out, const ol_tensor *like, ol_py_writer *write,
                              const void *call) {
  ol_tensor *staged = NULL;
  PyObject *variable =
      ol_py_result(ol_create_result(like->dtype, like->ndim, like->shape, &staged), &staged);
  const bool written = variable && ol_py_check(write(call, staged)) == 0 &&
                       PyObject_SetItem(out, Py_Ellipsis, variable) == 0;
  Py_XDECREF(variable);
  return written ? 0 : -1;
}

PyObject *ol_py_write_out(const char *name, PyObject *out, ol_py_writer *write, const void *call) {
  if (!ol_py_is_variable(out) && !PyArray_Check(out))
    return PyErr_Format(PyExc_TypeError, "%s: out must be a Variable or an ndarray, not %s", name,
                        Py_TYPE(out)->tp_name);
  ol_tensor *destination = ol_py_as_source(out, OL_DTYPE_ANY);
  if (!destination) return NULL;
  const int failed = destination->needs_copy ? write_through_copy(out, destination, write, call)
                                             : ol_py_check(write(call, destination));
  ol_tensor_decref(destination);
  return failed ? NULL : Py_NewRef(out);
}

typedef struct finished_call {
  const char *name;
  const ol_tensor *result;
} finished_call;

static ol_status copy_result(const void *call, const ol_tensor *destination) {
  const finished_call *finished = call;
  const ol_context context = ol_py_context();
  return ol_write_result(&context, finished->name, finished->result, destination);
}

PyObject *ol_py_copy_out(const char *name, PyObject *result, PyObject *out) {
  out = ol_py_write_out(name, out, copy_result, &(finished_call){name, ol_py_tensor(result)});
  Py_DECREF(result);
  return out;
}

int ol_py_parse_either(ol_py_signature signatures[2], PyObject *self, PyObject *const *args,
                       Py_ssize_t nargs, PyObject *kwnames, PyObject **values) {
  const bool is_method = ol_py_is_variable(self);
  if (is_method) values[0] = self;
  return ol_py_parse(&signatures[is_method], args, nargs, kwnames, values + is_method);
}
