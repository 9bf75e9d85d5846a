// The access gate, which every use of an allocation's bytes passes.
#pragma once

#include "memory/async/work.h"
#include "memory/core/allocation.h"

OL_CHECKED ol_status ol_gate_pass_slowly(ol_allocation *allocation, ol_access_mode mode);

// For a use that ends before the onloan call that makes it returns, and so needs no count.
// May release the GIL.
static inline OL_CHECKED ol_status ol_gate_pass(ol_allocation *allocation, ol_access_mode mode) {
  const uint32_t obstacles =
      OL_ALLOCATION_FAILED | OL_ALLOCATION_STREAMED | (mode == OL_READ ? 0 : OL_ALLOCATION_WATCHED);
  // Work marks a failure before it ends its claim, so look at the claims first.
  if (OL_LIKELY(!ol_work_may_touch(allocation) && !ol_allocation_has(allocation, obstacles)))
    return OL_OK;
  return ol_gate_pass_slowly(allocation, mode);
}

// For a use whose end is never reported. It orders its own streams.
OL_CHECKED ol_status ol_gate_escape(ol_allocation *allocation, ol_access_mode mode);

// ol_allocation_acquire for a caller that orders its own streams, and notes them on the allocation.
OL_CHECKED ol_status ol_gate_acquire_for_streams(ol_allocation *allocation, ol_access_mode mode,
                                                 ol_access *access);

// Whether an export or an escaped address could write the bytes without passing the gate.
static inline bool ol_gate_has_outside_writers(const ol_allocation *allocation) {
  return allocation->counts >= OL_ONE_WRITER ||
         ol_allocation_has(allocation, OL_ALLOCATION_ESCAPED);
}

// Whether anyone at all could read or write the bytes without passing the gate.
static inline bool ol_gate_is_exposed(const ol_allocation *allocation) {
  return ol_gate_has_outside_writers(allocation) || allocation->readers ||
         ol_allocation_has(allocation, OL_ALLOCATION_BORROWED);
}
