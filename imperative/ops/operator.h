// What every operator is made of. In outline:
//
//   ol_status ol_product(const ol_context *context, const ol_tensor *a, const ol_tensor *b,
//                        ol_tensor **result) {
//     const ol_tensor *const inputs[] = {a, b};
//     OL_TRY(ol_check_operands("product", 2, inputs));
//     ol_tensor *out = NULL;
//     OL_TRY(ol_create_result(dtype, ndim, shape, &out));
//     ol_status status = ol_pass_operands(2, inputs); // after allocating, which can run finalizers
//     if (status == OL_OK) compute(out, a, b);
//     if (status == OL_OK && ol_is_traced(context, 2, inputs)) {
//       const ol_tensor *const saved[] = {ol_needs_gradient(b) ? a : NULL, // only what is read
//                                         ol_needs_gradient(a) ? b : NULL};
//       const ol_operation operation = {"product", product_gradient, 2, inputs, 2, saved};
//       status = ol_trace(context, &operation, out);
//     }
//     return ol_deliver(status, out, result);
//   }
//
// onloan/gradient.h says what a gradient function gets and gives.
#pragma once

#include "imperative/autograd/trace.h"
#include "memory/util/arithmetic.h"

// Refuses NULL, and memory that the processor can't reach.
static inline OL_CHECKED ol_status ol_check_operands(const char *name, int count,
                                                     const ol_tensor *const *operands) {
  for (int i = 0; i < count; i++) {
    if (OL_UNLIKELY(!operands[i]))
      return ol_fail(OL_ERROR_VALUE, "%s: operand %d is NULL", name, i);
    if (OL_UNLIKELY(!ol_place_is_host(operands[i]->allocation->place)))
      return ol_fail(OL_ERROR_RUNTIME,
                     "%s: onloan does no arithmetic on %s. Hand the Variable to a framework "
                     "through DLPack, as in torch.from_dlpack(x), or copy it with .to(CPUPlace())",
                     name, ol_place_name(operands[i]->allocation->place));
  }
  return OL_OK;
}

// The error for a dtype that an operator doesn't take.
static inline OL_CHECKED ol_status ol_refuse_dtype(const char *name, ol_dtype dtype) {
  return ol_fail(OL_ERROR_TYPE, "%s doesn't take %s", name, ol_dtypes[dtype].name);
}

// Results are on CPUPlace and in C order, whatever host place the operands or the guard have.
static inline OL_CHECKED ol_status ol_create_result(ol_dtype dtype, int ndim, const int64_t *shape,
                                                    ol_tensor **result) {
  return ol_tensor_create(ol_cpu_place(), dtype, ndim, shape, result);
}

// Passes the gate for reading. An entry may be NULL.
static inline OL_CHECKED ol_status ol_pass_operands(int count, const ol_tensor *const *operands) {
  for (int i = 0; i < count; i++)
    if (operands[i]) OL_TRY(ol_gate_pass(operands[i]->allocation, OL_READ));
  return OL_OK;
}

// Gives `made` to the caller on success, and otherwise releases it. It may then be NULL.
static inline OL_CHECKED ol_status ol_deliver(ol_status status, ol_tensor *made,
                                              ol_tensor **result) {
  if (OL_LIKELY(status == OL_OK))
    *result = made;
  else
    ol_tensor_release(made);
  return status;
}
