#include "pybind/data/field.h"

#include "pybind/convert/to_variable.h"
#include "pybind/support/arguments.h"
#include "pybind/support/dtypes.h"
#include "pybind/support/names.h"
#include "pybind/variable/variable.h"

static int parse_tensor(PyObject *value, const ol_tensor **tensor) {
  if (value == Py_None) return 0;
  *tensor = ol_py_as_source(value, OL_DTYPE_ANY);
  return *tensor ? 0 : -1;
}

static int parse_axes(PyObject *value, ol_py_field *self) {
  if (value == Py_None) return 0;
  ol_py_integers axes;
  if (ol_py_parse_integers(value, "axes", &axes) < 0) return -1;
  memcpy(self->axes, axes.values, (size_t)axes.count * sizeof(int64_t));
  self->field.axis_count = axes.count;
  self->field.axes = self->axes;
  return 0;
}

static int parse_arguments(PyObject *arguments, ol_py_field *self) {
  ol_field *field = &self->field;
  PyObject *dtype, *axes, *mean, *std, *pad, *length, *fill;
  int keeps_order = 0, has_mask = 0;
  if (!PyArg_ParseTuple(arguments, "OOpOOOOpO", &dtype, &axes, &keeps_order, &mean, &std, &pad,
                        &length, &has_mask, &fill) ||
      ol_py_parse_dtype(dtype, &field->dtype) < 0 || parse_axes(axes, self) < 0 ||
      parse_tensor(mean, &field->mean) < 0 || parse_tensor(std, &field->std) < 0 ||
      parse_tensor(pad, &field->pad) < 0 || parse_tensor(fill, &field->fill) < 0 ||
      ol_py_parse_integer(length, &field->length) < 0)
    return -1;
  field->keeps_order = keeps_order;
  self->has_mask = has_mask;
  self->is_plain = !(field->axes || keeps_order || field->mean || field->std || field->pad ||
                     field->length || has_mask);
  return ol_py_check(ol_field_target(field, &self->target));
}

int ol_py_parse_field(PyObject *value, ol_py_field *self) {
  self->field = ol_plain_field();
  self->target = ol_target_of(OL_DTYPE_ANY);
  self->has_mask = false;
  self->is_plain = true;
  if (value == Py_None) return 0;
  PyObject *arguments = PyObject_GetAttr(value, ol_py_names._arguments);
  if (!arguments && PyErr_ExceptionMatches(PyExc_AttributeError))
    PyErr_Format(PyExc_TypeError, "expected a Field for this leaf, not %R", value);
  const int result = arguments ? parse_arguments(arguments, self) : -1;
  Py_XDECREF(arguments);
  return result;
}

void ol_py_release_field(const ol_py_field *self) {
  const ol_tensor *tensors[] = {self->field.mean, self->field.std, self->field.pad,
                                self->field.fill};
  for (size_t i = 0; i < OL_COUNT_OF(tensors); i++)
    if (tensors[i]) ol_tensor_decref((ol_tensor *)tensors[i]);
}

static PyObject *output_of(ol_tensor *tensor, PyObject *output) {
  PyObject *variable = ol_py_variable_steal(tensor);
  if (variable && output != Py_None) Py_SETREF(variable, PyObject_CallOneArg(output, variable));
  return variable;
}

PyObject *ol_py_leaf_steal(ol_tensor *values, ol_tensor *mask, PyObject *output) {
  PyObject *first = output_of(values, output);
  if (first && mask) return Py_BuildValue("(NN)", first, output_of(mask, output));
  ol_tensor_release(mask);
  return first;
}
