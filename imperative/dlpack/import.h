// An import in two steps, so that whatever fails between them leaves the struct with its holder.
#pragma once

#include "imperative/dlpack/types.h"

// Validates the layout, and fills in `elements`, whose strides go to `strides`, and the bytes that
// they span.
OL_CHECKED ol_status ol_dlpack_read_layout(const DLTensor *tensor, int64_t *strides,
                                           ol_strided *elements, ol_block *block);

// Validates the struct, and gives a tensor on its memory, which may be unaligned. `holder` is NULL,
// or an allocation that keeps the same memory alive, for the tensor to use instead of the struct.
OL_CHECKED ol_status ol_dlpack_view(ol_dlpack managed, ol_allocation *holder, ol_tensor **view);

// Steals the struct, and `pin`: NULL, or something that keeps the memory valid in the struct's
// stead. Whatever `view` doesn't need is released now, and a struct with no deleter isn't read
// again.
void ol_dlpack_take(ol_dlpack managed, const ol_lender *pin, const ol_tensor *view);

// The pin that ol_dlpack_take was given, for the view's only holder to replace; or NULL.
ol_lender *ol_dlpack_pin_of(const ol_tensor *view);
