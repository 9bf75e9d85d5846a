// The parts of a copy, for callers that have more to say than the public calls take.
// Sources may be unaligned or byte-swapped.
#pragma once

#include "imperative/copy/rules.h"
#include "imperative/engine/elements.h"
#include "imperative/tensor/tensor.h"
#include "memory/core/statistics.h"

#include <onloan/copy.h>

// ol_tensor_convert for a copy that nobody asked for. `reason` is a static string that says why.
OL_CHECKED ol_status ol_tensor_convert_unasked(const ol_tensor *source, ol_dtype dtype,
                                               ol_place place, const char *reason,
                                               ol_tensor **result);

// A new tensor with the source's values under the rules. It counts no copy.
OL_CHECKED ol_status ol_tensor_convert_checked(const ol_tensor *source, ol_rules *rules,
                                               ol_place place, ol_tensor **result);

// Refuses what ol_tensor_convert_checked would, and leaves the findings in the rules.
OL_CHECKED ol_status ol_tensor_inspect(const ol_tensor *source, ol_rules *rules);

// Counts a tensor that has just been written. `reason` is NULL for a copy that was asked for.
static inline void ol_count_copy_of(const ol_tensor *copy, const char *reason) {
  if (copy->size) ol_count_copy(copy->allocation->place, (size_t)ol_nbytes(copy), reason);
}

// Refuses what ol_tensor_copy would: a read-only destination, unfit shapes, complex to real.
OL_CHECKED ol_status ol_copy_check(const ol_tensor *destination, const ol_tensor *source);

// ol_tensor_copy for a caller that has made the checks and holds the memory already, as a queued
// job does: it goes around the gate. `reason` is NULL for a copy that was asked for.
OL_CHECKED ol_status ol_copy_claimed(const ol_tensor *destination, const ol_tensor *source,
                                     const char *reason);

// Converts elements between any two places. `rules` may be NULL; the caller asks for their verdict.
OL_CHECKED ol_status ol_copy_across(ol_place destination_place, const ol_strided *destination,
                                    ol_place source_place, const ol_strided *source,
                                    ol_rules *rules);
