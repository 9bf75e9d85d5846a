// Numbers, and sequences of anything. A sequence gives what stacking its items would.
#include "pybind/convert/items.h"
#include "pybind/convert/numbers.h"
#include "pybind/variable/variable.h"

#include <onloan/view.h>

// Even lists and tuples are walked in a loop. Only other mixtures nest calls, and use up the stack.
enum { MAX_NESTING = 8 };

#define HOW_TO_PAD ". In onloan.data, Field(pad=0) pads rows, and pad_axes names lists inside them"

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
                 "the sequence is ragged: it has lengths %zd and %zd along dimension %d" HOW_TO_PAD,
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

static ol_status stack_items(ol_py_items *items, const ol_py_conversion *self, ol_tensor **result) {
  if (ol_py_find_traced_item(items) >= 0)
    return ol_fail(OL_ERROR_TYPE, "a Variable inside a sequence would lose its gradient; use "
                                  "onloan.stack, or its detach()");
  const ol_strided *first = items->sources.layouts;
  for (const ol_strided *item = first; item < first + ol_layout_count(&items->sources); item++)
    if (!ol_same_shape(item->ndim, item->shape, first->ndim, first->shape))
      return ol_fail(OL_ERROR_VALUE,
                     "the sequence is ragged: it has items of shapes %s and %s" HOW_TO_PAD,
                     ol_shape_text(first->ndim, first->shape).text,
                     ol_shape_text(item->ndim, item->shape).text);
  OL_TRY(ol_py_join_items(items, true, 0, self->place, true, result));
  if (!items->are_numbers)
    ol_count_copy_of(*result, ol_py_copy_reason(self, "the items of a sequence lie apart"));
  return OL_OK;
}

// Steals numbers that have just been read. Those of a part are converted when it is joined.
static ol_tensor *finish_numbers(ol_tensor *numbers, ol_contents contents, ol_py_conversion *self) {
  ol_rules rules;
  ol_tensor *converted = NULL;
  if (ol_py_choose_rules(self, contents, &rules) == 0) {
    if (self->target.is_part ||
        (rules.dtype == numbers->dtype && !rules.has_fill && self->place.kind == OL_PLACE_CPU))
      return numbers;
    ol_py_check(ol_tensor_convert_checked(numbers, &rules, self->place, &converted));
  }
  ol_tensor_decref(numbers);
  return converted;
}

static ol_tensor *take_number(PyObject *value, ol_py_conversion *self) {
  ol_number number;
  ol_contents contents = {0};
  ol_tensor *tensor = NULL;
  if (ol_py_read_number(value, &self->target, &number, &contents) < 0 ||
      ol_py_check(ol_tensor_create(ol_cpu_place(), number.dtype, 0, NULL, &tensor)) < 0)
    return NULL;
  memcpy(tensor->data, number.item.bytes, (size_t)ol_nbytes(tensor));
  return finish_numbers(tensor, contents, self);
}

// `value` is a list or a tuple.
static ol_tensor *take_nested(PyObject *value, ol_py_conversion *self) {
  int ndim = 0;
  int64_t shape[OL_MAX_RANK];
  ol_tensor *tensor = NULL;
  ol_contents contents = {0};
  PyObject *first = guess_shape(value, &ndim, shape);
  const int is_read =
      first ? ol_py_read_like_numbers(value, first, ndim, shape, &self->target, &tensor, &contents)
            : -1;
  Py_XDECREF(first);
  if (is_read) return is_read < 0 ? NULL : finish_numbers(tensor, contents, self);
  PyObject *values = flatten(value, &ndim, shape);
  if (!values) return NULL;
  ol_py_items items;
  if (PyTuple_GET_SIZE(values) == 0) {
    if (ol_py_check(ol_tensor_create(ol_cpu_place(), OL_FLOAT64, ndim, shape, &tensor)) == 0)
      tensor = finish_numbers(tensor, contents, self);
  } else if (ol_py_read_items(self, values, OL_PY_ONE_SHAPE | OL_PY_TO_NEW_HOST_MEMORY, &items) ==
                 0 &&
             ol_py_finish_items(&items, stack_items(&items, self, &tensor)) == 0) {
    tensor = unflatten(tensor, ndim, shape);
  }
  Py_DECREF(values);
  return tensor;
}

ol_tensor *ol_py_take_sequence(PyObject *value, ol_py_conversion *self) {
  if (ol_py_is_number(value)) return take_number(value, self);
  if (self->nesting == MAX_NESTING) return refuse_depth();
  self->nesting++;
  PyObject *nested =
      ol_py_is_list_or_tuple(value) ? Py_NewRef(value) : ol_py_hold_items(value, self);
  ol_tensor *tensor = nested ? take_nested(nested, self) : NULL;
  Py_XDECREF(nested);
  self->nesting--;
  return tensor;
}

// Whether all items exist before the iteration, so that giving one can't change another.
static bool is_container(PyObject *value) {
  return PyList_Check(value) || PyTuple_Check(value) || PyArray_Check(value) ||
         ol_py_is_variable(value) || PyDictValues_Check(value) || PyRange_Check(value) ||
         ol_py_is(value, OL_PY_DEQUE);
}

static bool is_private_variable(PyObject *item) {
  if (!ol_py_is_variable(item) || Py_REFCNT(item) != 1) return false;
  const ol_tensor *tensor = ol_py_tensor(item);
  return tensor->references == 1 && ol_allocation_references(tensor->allocation) == 1 &&
         !ol_allocation_has(tensor->allocation, OL_ALLOCATION_BORROWED | OL_ALLOCATION_ESCAPED);
}

// The item, or a copy if the iterator could write to it again. Steals it.
static PyObject *snapshot(PyObject *item, const ol_py_conversion *whole) {
  if ((PyArray_CheckExact(item) && ol_py_is_private_array(item)) || is_private_variable(item) ||
      ol_py_is_number(item))
    return item;
  ol_py_conversion part = ol_py_conversion_of_parts(whole);
  ol_tensor *tensor = ol_py_take(item, &part), *copy = tensor;
  if (tensor && part.origin == OL_PY_SHARED) {
    copy = ol_py_copy_of(tensor, OL_DTYPE_ANY, tensor->allocation->place,
                         "an iterator may reuse the memory of its items", false);
    ol_tensor_release(tensor);
  }
  Py_DECREF(item);
  return copy ? ol_py_wrap_taken(copy, part.contents) : NULL;
}

PyObject *ol_py_hold_items(PyObject *iterable, const ol_py_conversion *self) {
  if (is_container(iterable)) return PySequence_Tuple(iterable);
  if (PyType_HasFeature(Py_TYPE(iterable), Py_TPFLAGS_MAPPING) ||
      ol_py_has(iterable, OL_PY_IS_TABLE))
    return PyErr_Format(
        PyExc_TypeError,
        "a %s is not supported as a sequence of values, since it could mean its keys, "
        "its columns or its rows; pass a list of what you mean, or give a table to to_variable",
        Py_TYPE(iterable)->tp_name);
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
