// The table of elementwise loops, which is built for each instruction set.
#ifndef OL_IMPERATIVE_OPS_LOOPS_ELEMENTWISE_H
#define OL_IMPERATIVE_OPS_LOOPS_ELEMENTWISE_H

#include "imperative/engine/isa.h"
#include "imperative/tensor/dtype.h"

#include <stdint.h>

// `count` adjacent elements of each operand, the output first. That may be one of the inputs, but
// overlaps them in no other way.
typedef void ol_element_loop(char *const *data, int64_t count);

typedef enum ol_kernel {
  OL_KERNEL_NONE,
  OL_KERNEL_NEGATIVE,
  OL_KERNEL_ABS,
  OL_KERNEL_SQRT,
  OL_KERNEL_EXP,
  OL_KERNEL_LOG,
  OL_KERNEL_TANH,
  OL_KERNEL_RELU,
  OL_KERNEL_SIGMOID,
  OL_KERNEL_GELU,
  OL_KERNEL_INVERT,
  OL_KERNEL_SQUARE,
  OL_KERNEL_CUBE,
  OL_KERNEL_ADD,
  OL_KERNEL_SUBTRACT,
  OL_KERNEL_MULTIPLY,
  OL_KERNEL_DIVIDE,
  OL_KERNEL_POWER,
  OL_KERNEL_MAXIMUM,
  OL_KERNEL_MINIMUM,
  OL_KERNEL_AND,
  OL_KERNEL_OR,
  OL_KERNEL_XOR,
  OL_KERNEL_EQUAL,
  OL_KERNEL_NOT_EQUAL,
  OL_KERNEL_LESS,
  OL_KERNEL_LESS_EQUAL,
  OL_KERNEL_CLIP,
  OL_KERNEL_WHERE,
  // Gradients.
  OL_KERNEL_ABS_GRADIENT,
  OL_KERNEL_SQRT_GRADIENT,
  OL_KERNEL_TANH_GRADIENT,
  OL_KERNEL_RELU_GRADIENT,
  OL_KERNEL_SIGMOID_GRADIENT,
  OL_KERNEL_GELU_GRADIENT,
  OL_KERNEL_SQUARE_GRADIENT,
  OL_KERNEL_CUBE_GRADIENT,
  OL_KERNEL_DIVISOR_GRADIENT,
  OL_KERNEL_BASE_GRADIENT,
  OL_KERNEL_EXPONENT_GRADIENT,
  OL_KERNEL_SHARE_IF_GREATER,
  OL_KERNEL_PASS_IF_LESS,
  OL_KERNEL_PASS_IF_LESS_EQUAL,
  OL_KERNEL_PASS_IF_BETWEEN,
  OL_KERNEL_LOW_GRADIENT,
  OL_KERNEL_HIGH_GRADIENT,
  OL_KERNEL_PASS_IF_TRUE,
  OL_KERNEL_PASS_IF_FALSE,
  OL_KERNEL_COUNT,
} ol_kernel;

// Loops are found by the dtype that they compute in. No dtype holds both int64 and uint64, so the
// comparisons of that pair have columns of their own.
enum { OL_SIGNED_WITH_UNSIGNED = OL_FLOAT64 + 1, OL_UNSIGNED_WITH_SIGNED, OL_LOOP_COLUMNS };

typedef struct ol_element_loops {
  ol_element_loop *of[OL_KERNEL_COUNT][OL_LOOP_COLUMNS]; // NULL where there is none
  // For float32 and float64, the binary loops whose first or second input is a single element.
  ol_element_loop *with_single[OL_KERNEL_COUNT][2][2];
} ol_element_loops;

OL_DECLARE_LEVELS(const ol_element_loops, ol_element_loops);

#endif
