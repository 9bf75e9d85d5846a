#include "pybind/data/field.h"

#include "pybind/convert/to_variable.h"
#include "pybind/peers/types.h"
#include "pybind/support/arguments.h"
#include "pybind/support/dtypes.h"
#include "pybind/support/names.h"
#include "pybind/variable/variable.h"

static const char capsule_name[] = "onloan.field";

// It holds no tensor, so that no place's statistics count a Field.
typedef struct compiled {
  ol_py_field field;
  PyObject *arguments; // its arrays are on `bytes`, and can't change
  ol_py_integers axes, pad_axes, lengths;
} compiled;

static void destroy(PyObject *capsule) {
  compiled *self = PyCapsule_GetPointer(capsule, capsule_name);
  Py_XDECREF(self->arguments);
  PyMem_Free(self);
}

static int parse_tensor(PyObject *value, const ol_tensor **tensor) {
  if (value == Py_None) return 0;
  *tensor = ol_py_as_source(value, OL_DTYPE_ANY);
  return *tensor ? 0 : -1;
}

static int parse_integers(PyObject *value, const char *what, ol_py_integers *room,
                          const int64_t **integers) {
  if (value == Py_None) return 0;
  *integers = room->values;
  return ol_py_parse_integers(value, what, room);
}

// The tensors' shapes end with them, so the spec points to the arrays' own.
static void point_to_array(PyObject *array, ol_strided *moment) {
  if (array == Py_None) return;
  moment->data = PyArray_DATA((PyArrayObject *)array);
  moment->shape = (const int64_t *)PyArray_DIMS((PyArrayObject *)array);
  moment->strides = (const int64_t *)PyArray_STRIDES((PyArrayObject *)array);
}

static int parse_arguments(compiled *self, ol_field *field) {
  ol_padding padding = ol_plain_padding();
  PyObject *dtype, *axes, *mean, *std, *fill, *pad, *pad_axes, *lengths, *mask_dtype, *companion;
  int keeps_order = 0, side = 0, truncate = 0, packs = 0;
  long long multiple = 0;
  if (!PyArg_ParseTuple(self->arguments, "OOpOOOOOOLiiOpO:compile_field", &dtype, &axes,
                        &keeps_order, &mean, &std, &fill, &pad, &pad_axes, &lengths, &multiple,
                        &side, &truncate, &mask_dtype, &packs, &companion) ||
      ol_py_parse_dtype(dtype, &field->dtype) < 0 ||
      ol_py_parse_dtype(mask_dtype, &padding.mask_dtype) < 0 ||
      parse_integers(axes, "axes", &self->axes, &field->axes) < 0 ||
      parse_integers(pad_axes, "pad_axes", &self->pad_axes, &padding.axes) < 0 ||
      parse_integers(lengths, "length", &self->lengths, &padding.lengths) < 0 ||
      parse_tensor(mean, &field->mean) < 0 || parse_tensor(std, &field->std) < 0 ||
      parse_tensor(pad, &field->pad) < 0 || parse_tensor(fill, &field->fill) < 0)
    return -1;
  field->axis_count = self->axes.count;
  field->keeps_order = keeps_order;
  padding.axis_count = self->pad_axes.count;
  padding.multiple = multiple;
  padding.side = side;
  padding.truncate = truncate;
  padding.packs = packs;
  ol_py_field *parsed = &self->field;
  if (ol_py_check(ol_batch_spec_init(&parsed->spec, field, &padding, companion != Py_None)) < 0)
    return -1;
  point_to_array(mean, &parsed->spec.mean);
  point_to_array(std, &parsed->spec.std);
  parsed->companion = PyUnicode_Check(companion) ? companion : NULL;
  parsed->is_plain = !(field->axes || keeps_order || field->mean || field->std || field->pad ||
                       padding.lengths || multiple != 1 || companion != Py_None);
  for (int i = 0; field->pad && i < padding.axis_count; i++)
    parsed->pads_inner_axes |= padding.axes[i] != 0;
  return 0;
}

static PyObject *compile_field(PyObject *Py_UNUSED(module), PyObject *arguments) {
  compiled *self = PyMem_Calloc(1, sizeof *self);
  PyObject *capsule = self ? PyCapsule_New(self, capsule_name, destroy) : PyErr_NoMemory();
  if (!self || !capsule) return PyMem_Free(self), NULL;
  self->arguments = Py_NewRef(arguments);
  self->field.holder = capsule;
  ol_field field = ol_plain_field();
  if (parse_arguments(self, &field) < 0) Py_CLEAR(capsule);
  const ol_tensor *tensors[] = {field.mean, field.std, field.pad, field.fill};
  for (size_t i = 0; i < OL_COUNT_OF(tensors); i++) ol_tensor_release((ol_tensor *)tensors[i]);
  return capsule;
}

bool ol_py_is_field(PyObject *value) {
  return !PyDict_CheckExact(value) && ol_py_type_defines(Py_TYPE(value), ol_py_names._compiled);
}

static ol_py_field plain = {.is_plain = true};

const ol_py_field *ol_py_parse_field(PyObject *value) {
  if (value == Py_None) return &plain;
  PyObject *capsule = NULL;
  if (ol_py_find_attribute(value, ol_py_names._compiled, &capsule) == 0)
    PyErr_Format(PyExc_TypeError, "expected a Field for this leaf, not %R", value);
  const ol_py_field *field = capsule ? PyCapsule_GetPointer(capsule, capsule_name) : NULL;
  if (!field) Py_XDECREF(capsule);
  return field;
}

static PyObject *output_of(ol_tensor *tensor, PyObject *output) {
  PyObject *variable = ol_py_variable_steal(tensor);
  if (variable && output != Py_None) Py_SETREF(variable, PyObject_CallOneArg(output, variable));
  return variable;
}

PyObject *ol_py_leaf_steal(ol_tensor *values, ol_tensor *companion, PyObject *output) {
  PyObject *first = output_of(values, output);
  if (first && companion) return Py_BuildValue("(NN)", first, output_of(companion, output));
  ol_tensor_release(companion);
  return first;
}

static int setup(PyObject *Py_UNUSED(module)) {
  plain.spec = *ol_plain_spec();
  return 0;
}

static PyMethodDef functions[] = {{"compile_field", compile_field, METH_VARARGS,
                                   "compile_field($module, /, *arguments)\n--\n\nWhat a Field "
                                   "keeps, for the calls that take one."},
                                  {0}};

const ol_py_part ol_py_field_part = {.inner_functions = functions, .setup = setup};
