// The parts of a copy, for callers that have more to say than the public calls take.
// Sources may be unaligned or byte-swapped.
#pragma once

#include "imperative/engine/elements.h"
#include "imperative/tensor/tensor.h"

#include <onloan/copy.h>

// ol_tensor_convert for a copy that nobody asked for. `reason` is a static string that says why.
OL_CHECKED ol_status ol_tensor_convert_unasked(const ol_tensor *source, ol_dtype dtype,
                                               ol_place place, const char *reason,
                                               ol_tensor **result);

// Likewise for ol_tensor_stack along axis 0.
OL_CHECKED ol_status ol_tensor_stack_unasked(int64_t count, const ol_tensor *const *values,
                                             ol_dtype dtype, ol_place place, const char *reason,
                                             ol_tensor **result);

// Refuses what ol_tensor_copy would: a read-only destination, unfit shapes, complex to real.
OL_CHECKED ol_status ol_copy_check(const ol_tensor *destination, const ol_tensor *source);

// ol_tensor_copy for a caller that has made the checks and holds the memory already, as a queued
// job does: it goes around the gate. `reason` is NULL for a copy that was asked for.
OL_CHECKED ol_status ol_copy_claimed(const ol_tensor *destination, const ol_tensor *source,
                                     const char *reason);

// ol_copy_elements or ol_transfer_elements, whichever the places need.
OL_CHECKED ol_status ol_copy_across(ol_place destination_place, const ol_strided *destination,
                                    ol_place source_place, const ol_strided *source);
