// ndarrays, whose subclasses may have a mask or a unit, and whose dtypes onloan may lack.
#include "pybind/convert/conversion.h"
#include "pybind/numpy_allocator/numpy_allocator.h"
#include "pybind/peers/masks_and_units.h"

static ol_status copy_masked(const ol_tensor *copy, const ol_tensor *source, const ol_tensor *mask,
                             ol_rules *rules) {
  const ol_strided to = ol_elements(copy), from = ol_elements(source), marks = ol_elements(mask);
  if (marks.ndim && !ol_same_shape(marks.ndim, marks.shape, from.ndim, from.shape))
    return ol_fail(OL_ERROR_VALUE, "a masked array of shape %s has a mask of shape %s",
                   ol_shape_text(from.ndim, from.shape).text,
                   ol_shape_text(marks.ndim, marks.shape).text);
  OL_TRY(ol_tensor_pass(source, OL_READ));
  ol_copy_masked(&to, &from, &marks, rules);
  return ol_rules_verdict(rules);
}

static ol_tensor *take_masked(PyArrayObject *array, PyArrayObject *mask, ol_py_conversion *self) {
  ol_tensor *source = ol_py_borrow(array, ol_cpu_place(), false), *copy = NULL;
  ol_tensor *marks = source ? ol_py_borrow(mask, ol_cpu_place(), false) : NULL;
  ol_rules rules;
  if (marks &&
      ol_py_choose_rules(self, (ol_contents){ol_dtype_bit(source->dtype), true}, &rules) == 0 &&
      ol_py_check(ol_tensor_create(self->place, rules.dtype, source->ndim, source->shape, &copy)) ==
          0) {
    if (ol_py_check(copy_masked(copy, source, marks, &rules)) == 0)
      ol_count_copy_of(copy, ol_py_copy_reason(self, "values are missing"));
    else
      ol_tensor_decref(copy), copy = NULL;
  }
  ol_tensor_release(marks);
  ol_tensor_release(source);
  return copy;
}

// Objects are read one by one, and so are long doubles that float64 might round to another integer.
static OL_COLD ol_tensor *take_unusual(PyArrayObject *array, ol_py_conversion *self) {
  const ol_dtype dtype = self->target.dtype;
  const bool is_complex = PyArray_TYPE(array) == NPY_CLONGDOUBLE;
  const bool one_by_one =
      PyArray_SIZE(array) && !is_complex &&
      (PyArray_ISOBJECT(array) || (dtype != OL_DTYPE_ANY && ol_is_integer(dtype)));
  PyObject *usual = one_by_one ? PyObject_CallMethod((PyObject *)array, "tolist", NULL)
                               : PyArray_Cast(array, is_complex ? NPY_CDOUBLE : NPY_DOUBLE);
  if (!one_by_one) return ol_py_take_produced(usual, NULL, self);
  ol_tensor *tensor = usual ? ol_py_take_sequence(usual, self) : NULL;
  Py_XDECREF(usual);
  return tensor;
}

ol_tensor *ol_py_take_array(PyArrayObject *array, ol_place place, bool freeze,
                            ol_py_conversion *self) {
  PyArrayObject *mask = NULL;
  self->origin = OL_PY_SHARED;
  if (!PyArray_CheckExact(array) &&
      (ol_py_refuse_unit((PyObject *)array) < 0 || ol_py_find_mask((PyObject *)array, &mask) < 0))
    return NULL;
  const int type = PyArray_TYPE(array);
  ol_tensor *tensor = NULL;
  if (mask && self->target.fill.dtype == OL_DTYPE_ANY)
    ol_py_raise_masked(mask);
  else if (mask && ol_py_is((PyObject *)array, OL_PY_MASKED_ELEMENT)) // which has no dtype
    tensor = ol_py_take_sequence(Py_None, self);
  else if (OL_UNLIKELY(type == NPY_OBJECT || type == NPY_LONGDOUBLE || type == NPY_CLONGDOUBLE) &&
           ol_has_dtype(&self->target))
    tensor = take_unusual(array, self);
  else
    tensor = mask ? take_masked(array, mask, self) : ol_py_borrow(array, place, freeze);
  Py_XDECREF(mask);
  return tensor;
}

// What owns the memory of an array, if only the caller's one reference leads there; else NULL.
static PyObject *find_private_owner(PyObject *object) {
  while (object && Py_REFCNT(object) == 1) {
    if (!PyArray_Check(object) || PyArray_CHKFLAGS((PyArrayObject *)object, NPY_ARRAY_OWNDATA))
      return object;
    object = PyArray_BASE((PyArrayObject *)object);
  }
  return NULL;
}

bool ol_py_is_private_array(PyObject *object) {
  PyObject *owner = find_private_owner(object);
  return owner && (PyArray_Check(owner) || PyBytes_CheckExact(owner));
}

// A value that has memory to share gives the same address each time that it is asked.
static int copies_each_time(PyObject *value, const ol_tensor *first) {
  PyArrayObject *second = (PyArrayObject *)PyArray_FromAny(value, NULL, 0, 0, 0, NULL);
  if (!second) return -1;
  const bool differs = first->size && PyArray_DATA(second) != first->data;
  Py_DECREF(second);
  return differs;
}

ol_tensor *ol_py_take_produced(PyObject *array, PyObject *value, ol_py_conversion *self) {
  if (!array) return NULL;
  int is_a_copy = ol_py_is_private_array(array);
  // Another kind of owner, made for this call, may be a copy or a handle on the value's memory.
  const bool is_doubtful =
      value && !is_a_copy && (find_private_owner(array) || self->copy == OL_COPY_NEVER);
  ol_tensor *tensor = ol_py_take_array((PyArrayObject *)array, ol_cpu_place(), false, self);
  Py_DECREF(array);
  if (!tensor || self->origin != OL_PY_SHARED) return tensor;
  if (is_doubtful) is_a_copy = copies_each_time(value, tensor);
  if (is_a_copy < 0) {
    ol_tensor_release(tensor);
    return NULL;
  }
  if (is_a_copy) {
    self->origin = OL_PY_PRODUCER_COPY;
    tensor->allocation->flags |= OL_ALLOCATION_PRODUCER_COPY;
    ol_count_copy(ol_cpu_place(), (size_t)ol_nbytes(tensor), "the producer made a copy");
  }
  return tensor;
}
