#include "memory/async/gate.h"

ol_status ol_gate_pass_slowly(ol_allocation *allocation, ol_access_mode mode) {
  OL_TRY(ol_allocation_wait(allocation, mode));
  return ol_gate_protect(allocation, mode);
}

// The gate for a use outside onloan, which may go on to give a device work on the memory.
static inline ol_status pass_for_export(ol_allocation *allocation, ol_access_mode mode,
                                        bool orders_streams) {
  if (OL_LIKELY(!ol_place_has_device(allocation->place))) return ol_gate_pass(allocation, mode);
  OL_TRY(orders_streams ? ol_work_wait(allocation, mode) : ol_allocation_wait(allocation, mode));
  OL_TRY(ol_gate_protect(allocation, mode));
  if (!orders_streams) allocation->flags |= OL_ALLOCATION_UNFOLLOWED;
  return OL_OK;
}

ol_status ol_gate_escape(ol_allocation *allocation, ol_access_mode mode) {
  if (!ol_allocation_has(allocation, OL_ALLOCATION_ESCAPED))
    allocation->flags |= OL_ALLOCATION_ESCAPED;
  OL_TRY(pass_for_export(allocation, mode, true));
  if (ol_place_has_device(allocation->place)) allocation->flags |= OL_ALLOCATION_UNFOLLOWED;
  return OL_OK;
}

static uint64_t share_of(ol_access_mode mode) {
  return mode == OL_READ ? OL_ONE_REFERENCE : OL_ONE_REFERENCE + OL_ONE_WRITER;
}

OL_INLINE ol_status acquire(ol_allocation *allocation, ol_access_mode mode, bool orders_streams,
                            ol_access *access) {
  // Counting comes before looking. Work and saved values announce themselves before they look at
  // the counts, so of two that race, at least one sees the other.
  allocation->counts += share_of(mode);
  if (mode == OL_READ) allocation->readers++;
  const ol_access acquired = {allocation->block.data, allocation, mode};
  const ol_status status = pass_for_export(allocation, mode, orders_streams);
  if (OL_LIKELY(status == OL_OK))
    *access = acquired;
  else
    ol_access_release(&acquired);
  return status;
}

ol_status ol_allocation_acquire(ol_allocation *allocation, ol_access_mode mode, ol_access *access) {
  OL_TRY(ol_gate_check(allocation, mode));
  return acquire(allocation, mode, false, access);
}

ol_status ol_gate_acquire_for_streams(ol_allocation *allocation, ol_access_mode mode,
                                      ol_access *access) {
  return acquire(allocation, mode, true, access);
}

void ol_access_release(const ol_access *access) {
  assert(access->allocation->counts >= share_of(access->mode));
  if (access->mode == OL_READ) access->allocation->readers--;
  ol_allocation_decref(access->allocation, share_of(access->mode));
}
