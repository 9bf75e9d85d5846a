// The one kernel, which copies between any two layouts, converts the commonest dtypes, and may
// normalise. The driver's own strided copies take one positive pitch, and crawl when the rows are
// single elements.
#pragma once

#include "imperative/device/kernels.h"
#include "memory/cuda/stream_context.h"

#include <onloan/tensor.h>

// The table has a mean and then a standard deviation for each element, in ol_kernel_arithmetic.
enum { OL_KERNEL_TO, OL_KERNEL_FROM, OL_KERNEL_TABLE, OL_KERNEL_OPERANDS };

// What the kernel's text depends on. Each variant is compiled at its first use.
typedef struct ol_kernel_variant {
  uint8_t to_dtype, from_dtype; // equal, and without `normalizes`, they only give the size
  // A thread takes 1, 2 or 4 elements at a time. It writes them as one vector of at most 16 bytes,
  // which must be aligned, and reads them so unless it `gathers` them.
  uint8_t lanes;
  bool gathers, normalizes;
} ol_kernel_variant;

typedef struct ol_kernel_axis {
  int64_t length, strides[OL_KERNEL_OPERANDS];
} ol_kernel_axis;

// The kernel's parameter.
typedef struct ol_kernel_plan {
  ol_cu_address data[OL_KERNEL_OPERANDS];
  int64_t lane_strides[OL_KERNEL_OPERANDS]; // between the elements that a thread takes together
  int64_t count;                            // the product of the lengths
  int32_t ndim;                             // at least 1
  ol_kernel_variant variant;
  ol_kernel_axis axes[OL_MAX_RANK + 1]; // the innermost first
} ol_kernel_plan;

// Whether the kernel gives the copy engine's values for the pair, but for the bits of a NaN.
bool ol_kernel_converts(ol_dtype to, ol_dtype from);

// Queues the kernel on a stream context that the caller holds.
OL_CHECKED ol_status ol_kernel_launch(const ol_stream_context *context, ol_kernel_plan *plan);
