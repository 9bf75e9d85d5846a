// One call of an elementwise operator, checked and resolved.
#pragma once

#include "imperative/ops/elementwise/formula.h"

typedef struct ol_call {
  const ol_definition *definition;
  const ol_tensor *values[OL_VALUE_COUNT];
  ol_map map;     // all but its output
  ol_dtype dtype; // of the result, like the next two
  int ndim;
  const int64_t *shape;
  int64_t broadcast[OL_MAX_RANK]; // where `shape` points unless an operand has it
} ol_call;

OL_CHECKED ol_status ol_call_resolve(ol_elementwise op, int count, const ol_tensor *const *operands,
                                     ol_call *call);

// Whether the call is to be recorded.
bool ol_call_is_traced(const ol_context *context, const ol_call *call);

// Computes a new tensor, and records it if need be.
OL_CHECKED ol_status ol_call_run(const ol_context *context, ol_call *call, ol_tensor **result);
