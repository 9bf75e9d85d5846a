// `fill`, masks and NaN, for values that are tensors already.
#include "pybind/convert/conversion.h"
#include "pybind/numpy_allocator/numpy_allocator.h"
#include "pybind/support/arguments.h"

#include "imperative/copy/copy.h"
#include "memory/core/statistics.h"

int ol_py_set_fill(ol_py_conversion *self, PyObject *fill) {
  if (!ol_py_is_given(fill)) return 0;
  if (!ol_py_is_number(fill)) {
    PyErr_Format(PyExc_TypeError, "fill must be a number, not %s", Py_TYPE(fill)->tp_name);
    return -1;
  }
  const bool has_target = self->target != OL_DTYPE_ANY;
  // Integers are checked below, with a message about the fill.
  const ol_dtype target = has_target && ol_is_inexact(self->target) ? self->target : OL_DTYPE_ANY;
  if (ol_py_read_number(fill, target, &self->fill) < 0) return -1;
  ol_py_number item;
  return has_target ? ol_py_check(ol_convert_fill(ol_py_fill_of(self), self->target, item.bytes))
                    : 0;
}

int ol_py_parse_fill(PyObject *fill, ol_dtype dtype, void *item) {
  ol_py_conversion self = ol_py_conversion_to(dtype);
  if (!ol_py_is_given(fill)) {
    PyErr_SetString(PyExc_TypeError, "fill must be a number, not None");
    return -1;
  }
  if (ol_py_set_fill(&self, fill) < 0) return -1;
  return ol_py_check(ol_convert_fill(ol_py_fill_of(&self), dtype, item));
}

// The integers that float64 would round, among those that aren't masked.
static ol_status refuse_rounding(const ol_tensor *source, const ol_strided *mask) {
  const ol_strided all = ol_elements(source);
  if (ol_count_inexact(&all) == 0) return OL_OK;
  ol_tensor *valid = NULL;
  OL_TRY(ol_tensor_create(ol_cpu_place(), source->dtype, source->ndim, source->shape, &valid));
  const ol_strided elements = ol_elements(valid);
  ol_copy_filling(&elements, &all, mask, &(int64_t){0});
  const int64_t count = ol_count_inexact(&elements);
  ol_tensor_decref(valid);
  return count ? ol_refuse_inexact(count) : OL_OK;
}

static ol_status fill_copy(const ol_tensor *copy, const ol_tensor *source, const ol_tensor *mask,
                           ol_py_conversion *self) {
  const ol_fill fill = ol_py_fill_of(self);
  ol_py_number item;
  OL_TRY(ol_conversion_check(copy->dtype, source->dtype));
  if (fill.value) OL_TRY(ol_convert_fill(fill, copy->dtype, item.bytes));
  OL_TRY(ol_tensor_pass(source, OL_READ));
  const ol_strided to = ol_elements(copy), from = ol_elements(source);
  const ol_strided marks = mask ? ol_elements(mask) : from;
  if (mask && marks.ndim && !ol_same_shape(marks.ndim, marks.shape, from.ndim, from.shape))
    return ol_fail(OL_ERROR_VALUE, "a masked array of shape %s has a mask of shape %s",
                   ol_shape_text(from.ndim, from.shape).text,
                   ol_shape_text(marks.ndim, marks.shape).text);
  if (self->target == OL_DTYPE_ANY && copy->dtype != source->dtype) {
    self->widened = true;
    OL_TRY(refuse_rounding(source, &marks));
  }
  const int64_t missing =
      ol_copy_filling(&to, &from, mask ? &marks : NULL, fill.value ? item.bytes : NULL);
  if (missing && !fill.value) return ol_refuse_missing(missing, copy->dtype);
  ol_count_copy(self->place, (size_t)ol_nbytes(copy),
                ol_py_copy_reason(self, missing ? "values are missing" : "the dtype differs"));
  return OL_OK;
}

ol_tensor *ol_py_copy_filling(const ol_tensor *source, PyArrayObject *mask,
                              ol_py_conversion *self) {
  const ol_dtype dtype = self->target == OL_DTYPE_ANY
                             ? ol_dtype_with_missing(source->dtype, ol_py_fill_of(self))
                             : self->target;
  ol_tensor *marks = mask ? ol_py_borrow(mask, ol_cpu_place(), false) : NULL, *copy = NULL;
  if (mask && !marks) return NULL;
  ol_status status = ol_tensor_create(self->place, dtype, source->ndim, source->shape, &copy);
  if (status == OL_OK) status = fill_copy(copy, source, marks, self);
  if (ol_py_check(status) < 0) {
    ol_tensor_release(copy);
    copy = NULL;
  }
  ol_tensor_release(marks);
  self->origin = OL_PY_BUILT;
  return copy;
}

ol_tensor *ol_py_resolve_nans(ol_tensor *source, ol_py_conversion *self) {
  ol_tensor *readable = NULL, *result = NULL;
  ol_status status = OL_OK;
  if (ol_place_is_host(source->allocation->place))
    readable = ol_tensor_retain(source);
  else
    status =
        ol_tensor_convert_unasked(source, OL_DTYPE_ANY, ol_cpu_place(),
                                  "floats that become integers are checked for NaN", &readable);
  if (status == OL_OK) status = ol_tensor_pass(readable, OL_READ);
  if (ol_py_check(status) == 0) {
    const ol_strided elements = ol_elements(readable);
    const int64_t count = ol_count_nans(&elements);
    if (count == 0)
      result = ol_tensor_retain(source);
    else if (self->fill.dtype == OL_DTYPE_ANY)
      ol_py_raise(ol_refuse_missing(count, self->target));
    else
      result = ol_py_copy_filling(readable, NULL, self);
  }
  ol_tensor_release(readable);
  ol_tensor_release(source);
  return result;
}
