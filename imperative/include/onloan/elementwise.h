// Elementwise operators, with NumPy's broadcasting and promotion. Part of onloan::ops.
// All calls work from any thread, and a NULL context stands for one that records. A result is one
// reference to a tensor on CPUPlace, with its axes in the order that the operands' have in memory.
#ifndef ONLOAN_ELEMENTWISE_H
#define ONLOAN_ELEMENTWISE_H

#include <onloan/context.h>
#include <onloan/tensor.h>

OL_EXTERN_C_BEGIN

// Values are only ever appended, since they are part of the ABI.
typedef enum ol_elementwise {
  // One operand.
  OL_NEGATIVE,
  OL_ABS,
  OL_SQRT,
  OL_EXP,
  OL_LOG,
  OL_TANH,
  OL_RELU,
  OL_SIGMOID,
  OL_GELU,
  OL_INVERT,
  // Two.
  OL_ADD,
  OL_SUBTRACT,
  OL_MULTIPLY,
  OL_DIVIDE,
  OL_POWER,
  OL_MAXIMUM,
  OL_MINIMUM,
  OL_BITWISE_AND,
  OL_BITWISE_OR,
  OL_BITWISE_XOR,
  OL_EQUAL,
  OL_NOT_EQUAL,
  OL_LESS,
  OL_LESS_EQUAL,
  OL_GREATER,
  OL_GREATER_EQUAL,
  // Three.
  OL_CLIP,  // x, low, high; either bound may be NULL
  OL_WHERE, // condition, x, y
  OL_ELEMENTWISE_COUNT,
} ol_elementwise;

// `count` must be the number of operands that the operator takes.
OL_CHECKED ol_status ol_apply(const ol_context *context, ol_elementwise op, int count,
                              const ol_tensor *const *operands, ol_tensor **result);

// ol_apply for one operand and for two.
OL_CHECKED ol_status ol_unary(const ol_context *context, ol_elementwise op, const ol_tensor *x,
                              ol_tensor **result);
OL_CHECKED ol_status ol_binary(const ol_context *context, ol_elementwise op, const ol_tensor *a,
                               const ol_tensor *b, ol_tensor **result);

// Writes the result into `destination`, as if the operands were read in full first. It is cast by
// NumPy's "same_kind" rule. Fails if the write would need a gradient.
OL_CHECKED ol_status ol_apply_into(const ol_context *context, ol_elementwise op, int count,
                                   const ol_tensor *const *operands, const ol_tensor *destination);

// `target op= value`, written in place. The result is another reference to `target`. If it needs a
// gradient, `target` moves to the result's place in the graph, so no other thread may be using it;
// that fails for a leaf, and for memory that is borrowed, on SharedPlace, or in another tensor too.
OL_CHECKED ol_status ol_update(const ol_context *context, ol_elementwise op, ol_tensor *target,
                               const ol_tensor *value, ol_tensor **result);

// A tensor of rank 0 that holds `value`, converted. Give it the other operand's dtype, and it
// promotes as a Python number does.
OL_CHECKED ol_status ol_scalar(ol_dtype dtype, double value, ol_tensor **result);

OL_EXTERN_C_END
#endif
