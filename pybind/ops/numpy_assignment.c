// Assignment through masks and index arrays. onloan converts the key and the value, as it does for
// reading and for other assignments, and NumPy writes.
#include "pybind/convert/to_variable.h"
#include "pybind/ops/gather.h"
#include "pybind/ops/operands.h"
#include "pybind/variable/exports.h"

#include "imperative/tensor/overlap.h"

// Steals `source`, and gives its values in `dtype`. They are copied if writing to `destination`
// could change them, which NumPy 1 doesn't check.
static PyObject *to_independent_array(ol_tensor *source, ol_dtype dtype,
                                      const ol_tensor *destination) {
  const ol_strided from = ol_elements(source), to = ol_elements(destination);
  ol_tensor *ready = ol_tensor_retain(source);
  if (source->dtype != dtype || source->needs_copy || ol_may_overlap(&to, &from) ||
      !ol_place_is_host(ol_tensor_place(source))) {
    ol_tensor_decref(ready);
    ready = ol_py_copy_of(source, dtype, ol_cpu_place(), NULL, false);
  }
  PyObject *array = ready ? ol_py_to_array(ready, false) : NULL;
  ol_tensor_release(ready);
  ol_tensor_decref(source);
  return array;
}

static PyObject *key_for_numpy(const ol_tensor *destination, Py_ssize_t count,
                               PyObject *const *items) {
  PyObject *key = PyTuple_New(count);
  for (Py_ssize_t i = 0; key && i < count; i++) {
    PyObject *item = NULL;
    if (ol_py_is_index_array(items[i])) {
      ol_tensor *indices = ol_py_as_index_array(items[i]);
      if (indices) item = to_independent_array(indices, indices->dtype, destination);
    } else {
      item = Py_NewRef(items[i]);
    }
    PyTuple_SET_ITEM(key, i, item);
    if (!item) Py_CLEAR(key);
  }
  return key;
}

static PyObject *values_for_numpy(const ol_tensor *destination, PyObject *value) {
  ol_tensor *source = ol_py_as_source(value, destination->dtype);
  if (!source) return NULL;
  const ol_context context = ol_py_context();
  ol_access_mode mode = OL_WRITE;
  if (ol_py_check(ol_check_write(&context, "assignment", destination, source)) == 0 &&
      ol_py_check(ol_tensor_permit(destination, &mode)) == 0)
    return to_independent_array(source, destination->dtype, destination);
  ol_tensor_decref(source);
  return NULL;
}

int ol_py_scatter(PyObject *self, Py_ssize_t count, PyObject *const *items, PyObject *value) {
  const ol_tensor *destination = ol_py_tensor(self);
  PyObject *key = key_for_numpy(destination, count, items);
  PyObject *values = key ? values_for_numpy(destination, value) : NULL;
  PyObject *array = values ? ol_py_to_array(destination, true) : NULL;
  const int result = array ? PyObject_SetItem(array, key, values) : -1;
  Py_XDECREF(array);
  Py_XDECREF(values);
  Py_XDECREF(key);
  return result;
}
