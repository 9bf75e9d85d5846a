// The copy engine's entry points. They pass no gate and count nothing.
#pragma once

#include "imperative/tensor/shape.h"

struct ol_normalizer;

// Converts host elements of one shape that don't overlap, through `normalizer` unless that is NULL.
// The source may be byte-swapped and unaligned. Large copies release the GIL and use threads.
// The destination may be one part of a result of `whole_size` elements, which decides whether the
// stores bypass the cache.
void ol_copy_normalized(const ol_strided *destination, const ol_strided *source, int64_t whole_size,
                        const struct ol_normalizer *normalizer);

static inline void ol_copy_part(const ol_strided *destination, const ol_strided *source,
                                int64_t whole_size) {
  ol_copy_normalized(destination, source, whole_size, NULL);
}

static inline void ol_copy_elements(const ol_strided *destination, const ol_strided *source) {
  ol_copy_normalized(destination, source, 0, NULL);
}
