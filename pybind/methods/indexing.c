// Subscripts, for reading and for assignment.
#include "pybind/convert/to_variable.h"
#include "pybind/ops/network.h"
#include "pybind/ops/operands.h"
#include "pybind/variable/methods.h"

#include <onloan/traced.h>

enum { MAX_INDICES = 2 * OL_MAX_RANK + 1 };

static int parse_index(PyObject *item, ol_index *index) {
  if (PySlice_Check(item)) {
    Py_ssize_t start = 0, stop = 0, step = 0;
    if (PySlice_Unpack(item, &start, &stop, &step) < 0) return -1;
    *index = (ol_index){OL_INDEX_SLICE, start, stop, step};
  } else if (item == Py_None || item == Py_Ellipsis) {
    index->kind = item == Py_None ? OL_INDEX_NEW_AXIS : OL_INDEX_ELLIPSIS;
  } else if (PyLong_CheckExact(item) ||
             (PyIndex_Check(item) && !PyBool_Check(item) && !PyArray_IsScalar(item, Bool))) {
    index->kind = OL_INDEX_INTEGER;
    index->start = PyNumber_AsSsize_t(item, PyExc_IndexError);
    if (index->start == -1 && PyErr_Occurred()) return -1;
  } else {
    PyErr_Format(PyExc_IndexError, "indices are integers, slices, None, ... and arrays, not %s",
                 Py_TYPE(item)->tp_name);
    return -1;
  }
  return 0;
}

typedef struct subscript_items {
  PyObject *const *items;
  Py_ssize_t count;
} subscript_items;

static subscript_items split_key(PyObject *const *key) {
  if (!PyTuple_Check(*key)) return (subscript_items){key, 1};
  return (subscript_items){&PyTuple_GET_ITEM(*key, 0), PyTuple_GET_SIZE(*key)};
}

static bool has_index_array(subscript_items key) {
  for (Py_ssize_t i = 0; i < key.count; i++) {
    PyObject *item = key.items[i];
    if (!PyLong_CheckExact(item) && !PySlice_Check(item) && ol_py_is_index_array(item)) return true;
  }
  return false;
}

static ol_tensor *select_view(PyObject *self, subscript_items key) {
  if (key.count > MAX_INDICES)
    return (ol_tensor *)PyErr_Format(PyExc_IndexError, "too many indices: %zd", key.count);
  ol_index indices[MAX_INDICES];
  for (Py_ssize_t i = 0; i < key.count; i++)
    if (parse_index(key.items[i], &indices[i]) < 0) return NULL;
  ol_tensor *view = NULL;
  ol_py_check(
      ol_index_view(ol_py_context_of(self), ol_py_tensor(self), (int)key.count, indices, &view));
  return view;
}

PyObject *ol_py_variable_subscript(PyObject *self, PyObject *key) {
  const subscript_items items = split_key(&key);
  return has_index_array(items) ? ol_py_gather(self, key)
                                : ol_py_variable_steal(select_view(self, items));
}

int ol_py_variable_assign(PyObject *self, PyObject *key, PyObject *value) {
  if (!value) {
    PyErr_SetString(PyExc_TypeError, "a Variable's elements can't be deleted");
    return -1;
  }
  const subscript_items items = split_key(&key);
  if (has_index_array(items)) {
    PyErr_SetString(PyExc_IndexError, "arrays and masks index only for reading; use onloan.where, "
                                      "or assign to the Variable's numpy()");
    return -1;
  }
  ol_tensor *view = select_view(self, items);
  const int result = view ? ol_py_assign(view, value, false) : -1;
  ol_tensor_release(view);
  return result;
}

PyObject *ol_py_variable_row(PyObject *self, Py_ssize_t position) {
  const ol_index index = {OL_INDEX_INTEGER, position};
  ol_tensor *view = NULL;
  return ol_py_result(ol_index_view(ol_py_context_of(self), ol_py_tensor(self), 1, &index, &view),
                      &view);
}

PyObject *ol_py_variable_iterate(PyObject *self) {
  if (ol_py_tensor(self)->ndim) return PySeqIter_New(self);
  return PyErr_Format(PyExc_TypeError, "a Variable of rank 0 can't be iterated over");
}
