// Copies that keep gradients, and may be queued.
#include "pybind/convert/to_variable.h"
#include "pybind/runtime/scope.h"

#include "imperative/copy/copy.h"
#include "imperative/copy/queued.h"
#include "imperative/ops/traced.h"

ol_tensor *ol_py_copy_of(ol_tensor *source, ol_dtype dtype, ol_place place, const char *reason,
                         bool non_blocking) {
  ol_tensor *copy = NULL;
  ol_status status = non_blocking ? ol_tensor_convert_queued(source, dtype, place, reason, &copy)
                                  : ol_tensor_convert_unasked(source, dtype, place, reason, &copy);
  if (status == OL_OK && ol_needs_gradient(source)) {
    const ol_context context = ol_py_context();
    status = ol_trace_copy(&context, source, copy);
  }
  if (ol_py_check(status) == 0) return copy;
  ol_tensor_release(copy);
  return NULL;
}

int ol_py_assign(ol_tensor *destination, PyObject *value, bool non_blocking) {
  ol_tensor *source = ol_py_as_source(value, destination->dtype);
  if (!source) return -1;
  const ol_context context = ol_py_context();
  ol_status status = ol_check_write(&context, "assignment", destination, source);
  if (status == OL_OK)
    status = (non_blocking ? ol_tensor_copy_queued : ol_tensor_copy)(destination, source);
  const int result = ol_py_check(status);
  ol_tensor_release(source);
  return result;
}
