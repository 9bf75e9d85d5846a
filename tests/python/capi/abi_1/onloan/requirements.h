// What a caller needs of a tensor before it can work on it.
#ifndef ONLOAN_REQUIREMENTS_H
#define ONLOAN_REQUIREMENTS_H

#include <onloan/tensor.h>

OL_EXTERN_C_BEGIN

typedef enum ol_copy_rule {
  OL_COPY_IF_NEEDED,
  OL_COPY_NEVER, // fail with OL_ERROR_COPY_NEEDED instead
  OL_COPY_ALWAYS,
} ol_copy_rule;

enum { OL_RANK_ANY = -1 };

// Start from ol_any_tensor(): a zeroed struct asks for a bool of rank 0.
typedef struct ol_requirements {
  ol_dtype dtype; // or OL_DTYPE_ANY; a copy converts as ol_tensor_convert does
  int ndim;       // or OL_RANK_ANY; no copy mends a wrong rank
  ol_copy_rule copy;
  bool c_order;
  bool writable;    // writes must reach the source, so this never copies
  bool any_place;   // otherwise the processor must be able to reach the memory
  size_t alignment; // of the element at index 0: a power of two, or 0 for the dtype's own
} ol_requirements;

// Any elements that the processor can reach, copied only if their layout is odd.
static inline ol_requirements ol_any_tensor(void) {
  const ol_requirements any = {
      OL_DTYPE_ANY, OL_RANK_ANY, OL_COPY_IF_NEEDED, false, false, false, 0};
  return any;
}

// `source` itself if it meets the requirements, or else a copy in C order. The caller owns one
// reference. NULL stands for ol_any_tensor(). Any thread.
OL_CHECKED ol_status ol_tensor_require(ol_tensor *source, const ol_requirements *requirements,
                                       ol_tensor **result);

OL_EXTERN_C_END
#endif
