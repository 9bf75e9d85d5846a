// The one kernel, which copies between any two layouts and converts the commonest dtypes. The
// driver's own strided copies take one positive pitch, and crawl when the rows are single elements.
#ifndef OL_IMPERATIVE_CUDA_KERNEL_H
#define OL_IMPERATIVE_CUDA_KERNEL_H

#include "memory/cuda/stream_context.h"

#include <onloan/tensor.h>

typedef struct ol_kernel_axis {
  int64_t length, to_stride, from_stride;
} ol_kernel_axis;

// The kernel's parameter.
typedef struct ol_kernel_plan {
  ol_cu_address to, from;
  int64_t count; // the product of the lengths
  int32_t ndim;  // at least 1
  // The bytes that are read and written at once: 1, 2, 4, 8 or 16. They divide that side's address
  // and strides, and are its item size unless the dtypes are equal.
  uint8_t to_unit, from_unit;
  uint8_t to_dtype, from_dtype;
  ol_kernel_axis axes[OL_MAX_RANK + 1]; // the innermost first
} ol_kernel_plan;

// Whether the kernel gives the copy engine's values for the pair, but for the bits of a NaN.
bool ol_kernel_converts(ol_dtype to, ol_dtype from);

// Queues the kernel on a stream context that the caller holds. The driver compiles it at its first
// use.
OL_CHECKED ol_status ol_kernel_launch(const ol_stream_context *context, ol_kernel_plan *plan);

#endif
