// Numbers, and sequences of anything. A sequence gives what stacking its items would.
#include "pybind/convert/conversion.h"
#include "pybind/variable/variable.h"

#include <onloan/view.h>

// Even lists and tuples are walked in a loop. Only other mixtures nest calls, and use up the stack.
enum { MAX_NESTING = 8 };

static void *refuse_depth(void) {
  PyErr_SetString(PyExc_ValueError, "the sequence holds itself, or has too many dimensions");
  return NULL;
}

// Goes by the first item at each depth, and returns the last such item: an empty list if need be.
static PyObject *guess_shape(PyObject *value, int *ndim, int64_t *shape) {
  Py_INCREF(value);
  while (value && ol_py_is_list_or_tuple(value)) {
    if (*ndim == OL_MAX_RANK) {
      Py_DECREF(value);
      return refuse_depth();
    }
    shape[(*ndim)++] = Py_SIZE(value);
    if (Py_SIZE(value) == 0) break;
    Py_SETREF(value, PySequence_GetItem(value, 0));
  }
  return value;
}

typedef struct flattening {
  int ndim;
  const int64_t *shape;
  PyObject *items;
  Py_ssize_t count;
} flattening;

// Returns `ndim`; or the axis along which something else than a list or a tuple goes; or -1.
static int add_items(flattening *self, PyObject *sequence, int axis) {
  if (!ol_py_is_list_or_tuple(sequence)) return axis;
  PyObject *row = PySequence_Tuple(sequence);
  if (!row) return -1;
  int result = self->ndim;
  if (PyTuple_GET_SIZE(row) != self->shape[axis]) {
    PyErr_Format(PyExc_ValueError,
                 "the sequence is ragged: it has lengths %zd and %zd along dimension %d",
                 (Py_ssize_t)self->shape[axis], PyTuple_GET_SIZE(row), axis);
    result = -1;
  }
  for (Py_ssize_t i = 0; result == self->ndim && i < PyTuple_GET_SIZE(row); i++) {
    if (axis + 1 < self->ndim)
      result = add_items(self, PyTuple_GET_ITEM(row, i), axis + 1);
    else
      PyTuple_SET_ITEM(self->items, self->count++, Py_NewRef(PyTuple_GET_ITEM(row, i)));
  }
  Py_DECREF(row);
  return result;
}

// A tuple of the items below the axes that are all lists and tuples. Lowers `ndim` to their number.
static PyObject *flatten(PyObject *value, int *ndim, const int64_t *shape) {
  for (;;) {
    int64_t count = 0;
    if (ol_py_check(ol_shape_check(OL_INT64, *ndim, shape, &count)) < 0) return NULL;
    flattening self = {*ndim, shape, PyTuple_New(count), 0};
    const int reached = self.items ? add_items(&self, value, 0) : -1;
    if (reached == *ndim) return self.items;
    Py_XDECREF(self.items);
    if (reached < 0) return NULL;
    *ndim = reached;
  }
}

// Splits the first axis into the `ndim` lengths of `shape`. Steals the tensor.
static ol_tensor *unflatten(ol_tensor *stacked, int ndim, int64_t *shape) {
  if (!stacked || ndim == 1) return stacked;
  ol_tensor *result = NULL;
  if (ndim + stacked->ndim - 1 > OL_MAX_RANK) {
    refuse_depth();
  } else {
    for (int axis = 1; axis < stacked->ndim; axis++) shape[ndim++] = stacked->shape[axis];
    ol_py_check(ol_tensor_reshape(stacked, ndim, shape, &result));
  }
  ol_tensor_release(stacked);
  return result;
}

static bool are_numbers(PyObject *items) {
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(items); i++)
    if (!ol_py_is_number(PyTuple_GET_ITEM(items, i))) return false;
  return true;
}

// `value` is a list, a tuple or a number.
static ol_tensor *from_nested(PyObject *value, ol_py_conversion *self) {
  int ndim = 0;
  int64_t shape[OL_MAX_RANK];
  ol_tensor *tensor = NULL;
  PyObject *first = guess_shape(value, &ndim, shape);
  const int done = first ? ol_py_from_like_numbers(value, first, ndim, shape, self, &tensor) : -1;
  Py_XDECREF(first);
  if (done) return tensor;
  if (ndim == 0) return ol_py_from_numbers(&value, 0, shape, self);
  PyObject *items = flatten(value, &ndim, shape);
  if (!items) return NULL;
  tensor = are_numbers(items) ? ol_py_from_numbers(PySequence_Fast_ITEMS(items), ndim, shape, self)
                              : unflatten(ol_py_stack_items(items, self), ndim, shape);
  Py_DECREF(items);
  return tensor;
}

ol_tensor *ol_py_from_sequence(PyObject *value, ol_py_conversion *self) {
  if (self->nesting == MAX_NESTING) return refuse_depth();
  self->nesting++;
  PyObject *nested = ol_py_is_list_or_tuple(value) || ol_py_is_number(value)
                         ? Py_NewRef(value)
                         : ol_py_hold_items(value, self);
  ol_tensor *tensor = nested ? from_nested(nested, self) : NULL;
  Py_XDECREF(nested);
  self->nesting--;
  self->origin = OL_PY_BUILT;
  return tensor;
}

// Whether all items exist before the iteration, so that giving one can't change another.
static bool is_container(PyObject *value) {
  return PyList_Check(value) || PyTuple_Check(value) || PyArray_Check(value) ||
         ol_py_is_variable(value) || PyDictValues_Check(value) || PyRange_Check(value) ||
         strcmp(Py_TYPE(value)->tp_name, "collections.deque") == 0;
}

static bool is_private_variable(PyObject *item) {
  if (!ol_py_is_variable(item) || Py_REFCNT(item) != 1) return false;
  const ol_tensor *tensor = ol_py_tensor(item);
  return tensor->references == 1 && ol_allocation_references(tensor->allocation) == 1 &&
         !ol_allocation_has(tensor->allocation, OL_ALLOCATION_BORROWED | OL_ALLOCATION_ESCAPED);
}

// The item, or a copy if the iterator could write to it again. Steals it.
static PyObject *snapshot(PyObject *item, ol_py_conversion *self) {
  if ((PyArray_CheckExact(item) && ol_py_is_private_array(item)) || is_private_variable(item) ||
      ol_py_is_number(item))
    return item;
  ol_tensor *tensor = ol_py_take_source(item, self);
  Py_DECREF(item);
  if (!tensor || (self->origin != OL_PY_SHARED && !tensor->needs_copy))
    return ol_py_variable_steal(tensor);
  ol_tensor *copy = ol_py_copy_of(tensor, self->target, tensor->allocation->place,
                                  "an iterator may reuse the memory of its items", false);
  ol_tensor_release(tensor);
  return ol_py_variable_steal(copy);
}

PyObject *ol_py_hold_items(PyObject *iterable, ol_py_conversion *self) {
  if (is_container(iterable)) return PySequence_Tuple(iterable);
  PyObject *iterator = PyObject_GetIter(iterable);
  PyObject *items = iterator ? PyList_New(0) : NULL;
  while (items) {
    PyObject *item = PyIter_Next(iterator);
    if (!item) break;
    item = snapshot(item, self);
    if (!item || PyList_Append(items, item) < 0) Py_CLEAR(items);
    Py_XDECREF(item);
  }
  PyObject *held = items && !PyErr_Occurred() ? PyList_AsTuple(items) : NULL;
  Py_XDECREF(items);
  Py_XDECREF(iterator);
  return held;
}
