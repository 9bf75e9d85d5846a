// Reductions, with NumPy's dtypes and values. Part of onloan::ops. All calls work from any thread,
// and give the caller one reference to a new tensor on CPUPlace. A NULL context records.
#ifndef ONLOAN_REDUCTIONS_H
#define ONLOAN_REDUCTIONS_H

#include <onloan/context.h>
#include <onloan/tensor.h>

OL_EXTERN_C_BEGIN

// Where a call takes one of these, NULL reduces everything to rank 0.
typedef struct ol_reduction {
  int count;
  const int64_t *axes; // NULL for all; negative ones count from the end
  bool keepdims;       // the axes stay, with length 1
} ol_reduction;

// Floats are added pairwise, and the result doesn't depend on the number of threads. `dtype` is
// that of the result, or OL_DTYPE_ANY: then sums of integers have 64 bits, and means are float64.
OL_CHECKED ol_status ol_sum(const ol_context *context, const ol_tensor *x, const ol_reduction *over,
                            ol_dtype dtype, ol_tensor **result);
OL_CHECKED ol_status ol_mean(const ol_context *context, const ol_tensor *x,
                             const ol_reduction *over, ol_dtype dtype, ol_tensor **result);

// A NaN wins. Equal winners share the gradient evenly.
OL_CHECKED ol_status ol_max(const ol_context *context, const ol_tensor *x, const ol_reduction *over,
                            ol_tensor **result);
OL_CHECKED ol_status ol_min(const ol_context *context, const ol_tensor *x, const ol_reduction *over,
                            ol_tensor **result);

// The int64 position of the first maximum or NaN, counted in C order over the reduced axes.
OL_CHECKED ol_status ol_argmax(const ol_tensor *x, const ol_reduction *over, ol_tensor **result);

OL_EXTERN_C_END
#endif
