// Python values as the operands of an operator.
#pragma once

#include "pybind/runtime/scope.h"
#include "pybind/variable/variable.h"

#include "imperative/ops/operator.h"

#include <onloan/elementwise.h>

// Whether the value is a number or something like an array. Never fails.
bool ol_py_is_operand(PyObject *value);

// Whether a binary Python operator should leave the work to the value's own. Never fails.
bool ol_py_defers_to(PyObject *value);

// Refuses to update `target` with what is no operand. Returning NotImplemented would let Python
// bind the one name to the value's own result, and write nothing.
int ol_py_check_in_place(PyObject *target, PyObject *value);

ol_tensor *ol_py_foreign_operand(PyObject *value);

// One reference to an aligned tensor in native byte order: a Variable's own, or what to_variable
// makes of anything else, on the place where it lies. A Python number gets
// NumPy's default dtype.
static inline ol_tensor *ol_py_operand(PyObject *value) {
  if (OL_LIKELY(ol_py_is_variable(value))) return ol_tensor_retain(ol_py_tensor(value));
  return ol_py_foreign_operand(value);
}

// The operands of an elementwise operator. They last as long as the values that they came from.
typedef struct ol_py_operands {
  const ol_tensor *tensors[3];
  ol_tensor *owned[3]; // NULL for a Variable
} ol_py_operands;

// Python numbers are weak: they take their dtype from the other operands, by NEP 50. A bound of
// `clip` may be NULL or None. Call ol_py_release_operands afterwards, even on failure.
int ol_py_take_operands(ol_elementwise op, int count, PyObject *const *values,
                        ol_py_operands *operands);

static inline void ol_py_release_operands(const ol_py_operands *operands) {
  for (int i = 0; i < 3; i++)
    if (operands->owned[i]) ol_tensor_decref(operands->owned[i]);
}

// The context for an operator on these tensors, of which any may be NULL. It looks up the scope
// only if one needs a gradient.
static inline const ol_context *ol_py_context_for(int count, const ol_tensor *const *tensors) {
  return ol_is_traced(NULL, count, tensors) && !ol_py_context().no_grad ? NULL : &ol_untraced;
}

static inline const ol_context *ol_py_context_of(PyObject *variable) {
  const ol_tensor *tensor = ol_py_tensor(variable);
  return ol_py_context_for(1, &tensor);
}
