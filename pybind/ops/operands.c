#include "pybind/ops/operands.h"

#include "pybind/convert/numbers.h"
#include "pybind/convert/to_variable.h"

#include "imperative/ops/elementwise/definition.h"
#include "imperative/tensor/promotion.h"

#include <math.h>

ol_tensor *ol_py_foreign_operand(PyObject *value) {
  const ol_py_options options = {
      .dtype = OL_DTYPE_ANY, .place = ol_cpu_place(), .stays = true, .ends_with_call = true};
  return ol_py_as_tensor(value, &options);
}

bool ol_py_is_operand(PyObject *value) {
  if (OL_LIKELY(ol_py_is_variable(value)) || PyFloat_Check(value) || PyLong_Check(value) ||
      PyArray_CheckExact(value) || PyList_Check(value) || PyTuple_Check(value))
    return true;
  if (PyUnicode_Check(value) || PyBytes_Check(value)) return false;
  if (PyArray_IsScalar(value, Generic)) return true;
  return !ol_py_has(value, OL_PY_DECLINES_UFUNCS) &&
         (PyComplex_Check(value) || PyRange_Check(value) || PyObject_CheckBuffer(value) ||
          ol_py_has(value, OL_PY_HAS_ARRAY_PROTOCOL | OL_PY_HAS_DLPACK));
}

// Such as np.matrix, whose `*` is the matrix product. The conversion knows what a mask means.
static bool redefines_arithmetic(PyTypeObject *subclass) {
  static const int slots[] = {Py_nb_add,
                              Py_nb_subtract,
                              Py_nb_multiply,
                              Py_nb_true_divide,
                              Py_nb_floor_divide,
                              Py_nb_remainder,
                              Py_nb_power,
                              Py_nb_and,
                              Py_nb_or,
                              Py_nb_xor,
                              Py_nb_lshift,
                              Py_nb_rshift,
                              Py_nb_matrix_multiply};
  for (size_t i = 0; i < OL_COUNT_OF(slots); i++)
    if (PyType_GetSlot(subclass, slots[i]) != PyType_GetSlot(&PyArray_Type, slots[i]))
      return !ol_py_type_defines(subclass, ol_py_names.mask);
  return false;
}

bool ol_py_defers_to(PyObject *value) {
  if (ol_py_is_variable(value) || PyFloat_CheckExact(value) || PyLong_CheckExact(value) ||
      PyArray_CheckExact(value))
    return false;
  return !ol_py_is_operand(value) || (PyArray_Check(value) && redefines_arithmetic(Py_TYPE(value)));
}

int ol_py_check_in_place(PyObject *target, PyObject *value) {
  if (OL_LIKELY(ol_py_is_operand(value))) return 0;
  PyErr_Format(PyExc_TypeError, "unsupported operand types for an in-place operator: '%s' and '%s'",
               Py_TYPE(target)->tp_name, Py_TYPE(value)->tp_name);
  return -1;
}

static int make_scalar(const ol_number *number, ol_dtype dtype, ol_tensor **scalar) {
  if (ol_py_check(ol_create_result(dtype, 0, NULL, scalar)) < 0) return -1;
  ol_convert_value(dtype, (*scalar)->data, number->dtype, number->item.bytes);
  return 0;
}

// An int beyond the dtype's range still compares rightly, and as a bound it may just never apply.
static int take_int(ol_elementwise op, int position, PyObject *value, ol_dtype dtype,
                    ol_tensor **scalar) {
  ol_number number;
  const int sign = ol_py_read_int(value, &number);
  if (ol_number_fits(&number, dtype)) return make_scalar(&number, dtype, scalar);
  if (op == OL_CLIP && position == (sign < 0 ? 1 : 2)) return 0;
  if (ol_definitions[op].rule != OL_RULE_COMPARE) {
    PyErr_Format(PyExc_OverflowError, "%s: the Python integer %S is out of bounds for %s",
                 ol_definitions[op].name, value, ol_dtypes[dtype].name);
    return -1;
  }
  if (number.dtype == OL_DTYPE_ANY)
    return ol_py_check(ol_scalar(OL_FLOAT64, sign < 0 ? -INFINITY : INFINITY, scalar));
  return make_scalar(&number, number.dtype, scalar);
}

static int take_number(ol_elementwise op, int position, PyObject *value, ol_dtype dtype,
                       ol_tensor **scalar) {
  if (!ol_is_inexact(dtype)) return take_int(op, position, value, dtype, scalar);
  const double number =
      PyFloat_CheckExact(value) ? PyFloat_AS_DOUBLE(value) : PyLong_AsDouble(value);
  if (number == -1 && PyErr_Occurred()) return -1;
  return ol_py_check(ol_scalar(dtype, number, scalar));
}

// Subclasses, np.float64 among them, have a dtype of their own.
static bool is_weak(ol_elementwise op, int position, PyObject *value) {
  return (PyFloat_CheckExact(value) || PyLong_CheckExact(value)) && (op != OL_WHERE || position);
}

static int take_numbers(ol_elementwise op, int count, PyObject *const *values,
                        ol_py_operands *operands, unsigned weak) {
  ol_dtype others = OL_DTYPE_ANY;
  ol_dtype_kind kind = OL_KIND_SIGNED;
  for (int i = op == OL_WHERE; i < count; i++) {
    const ol_tensor *tensor = operands->tensors[i];
    if (tensor) others = others == OL_DTYPE_ANY ? tensor->dtype : ol_promote(others, tensor->dtype);
    if ((weak >> i & 1) && PyFloat_CheckExact(values[i])) kind = OL_KIND_FLOAT;
  }
  const ol_dtype dtype = ol_dtype_for_number(op, kind, others);
  for (int i = 0; i < count; i++) {
    if (!(weak >> i & 1)) continue;
    if (take_number(op, i, values[i], dtype, &operands->owned[i]) < 0) return -1;
    operands->tensors[i] = operands->owned[i];
  }
  return 0;
}

int ol_py_take_operands(ol_elementwise op, int count, PyObject *const *values,
                        ol_py_operands *operands) {
  *operands = (ol_py_operands){0};
  unsigned weak = 0;
  for (int i = 0; i < count; i++) {
    if (op == OL_CLIP && i && (!values[i] || values[i] == Py_None)) continue;
    if (OL_LIKELY(ol_py_is_variable(values[i]))) {
      operands->tensors[i] = ol_py_tensor(values[i]);
    } else if (is_weak(op, i, values[i])) {
      weak |= 1U << i;
    } else {
      operands->tensors[i] = operands->owned[i] = ol_py_foreign_operand(values[i]);
      if (!operands->owned[i]) return -1;
    }
  }
  return weak ? take_numbers(op, count, values, operands, weak) : 0;
}
