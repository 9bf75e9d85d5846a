// The copy engine's entry points. They pass no gate and count nothing.
#pragma once

#include "imperative/tensor/shape.h"

struct ol_normalizer;
struct ol_rules;

// What happens to the elements on their way. Either may be NULL, but a normalizer needs rules,
// whose dtype it computes in.
typedef struct ol_stages {
  struct ol_rules *rules;
  const struct ol_normalizer *normalizer;
} ol_stages;

// Converts host elements of one shape that don't overlap. The source may be byte-swapped and
// unaligned. Large copies release the GIL and use threads. The destination may be one part of a
// result of `whole_size` elements, which decides whether the stores bypass the cache.
void ol_copy_part(const ol_strided *destination, const ol_strided *source, int64_t whole_size,
                  ol_stages stages);

static inline void ol_copy_elements(const ol_strided *destination, const ol_strided *source) {
  ol_copy_part(destination, source, 0, (ol_stages){0});
}
