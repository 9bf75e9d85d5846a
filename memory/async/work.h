// The inside of pending work, shared with the gate and the queue.
#pragma once

#include "memory/core/allocation.h"
#include "memory/util/interval_tree.h"

#include <onloan/work.h>
#include <pthread.h>

// What the queue's thread does for a piece of work. Neither function may wait for the GIL, and
// `run` goes around the gate, since the work's claims already give it the memory.
typedef struct ol_job {
  ol_status (*run)(void *context);
  void (*destroy)(void *context); // always called, before the claims end
  void *context;
  size_t bytes; // that it works through, as its weight in the backlog
} ol_job;

typedef struct ol_held_claim {
  ol_interval bytes; // first, so that a search for overlaps finds the claim
  ol_work *work;
  ol_allocation *allocation;
  ol_access_mode mode;
  size_t offset;
} ol_held_claim;

// All under ol_work_lock.
struct ol_work {
  ol_work *earlier, *later;
  ol_work *dependents; // work that waits for this one
  ol_work *next;       // among dependents, or among the jobs that are ready
  ol_work **link;      // what points to it among dependents; NULL unless it is blocked
  uint64_t sequence;
  ol_job job;    // all NULL for work that a caller does
  bool awaited;  // a thread wants a signal when this one is unblocked or over
  bool finished; // its claims have ended
  bool orphaned; // began in the parent process
  size_t count;
  ol_held_claim claims[];
};

extern pthread_mutex_t ol_work_lock;
extern uint64_t ol_next_sequence;

// Claims on all allocations, and on borrowed ones.
extern _Atomic size_t ol_all_claims, ol_borrowed_claims;

// A borrow may cover the same bytes as any other allocation; owned ones never overlap.
static inline bool ol_work_may_touch(const ol_allocation *allocation) {
  if (OL_LIKELY(!ol_all_claims)) return false;
  return allocation->claims || ol_borrowed_claims ||
         ol_allocation_has(allocation, OL_ALLOCATION_BORROWED);
}

// Set by the gradient code: copies the values saved from a watched allocation, and clears its flag.
extern ol_status (*ol_protect_saved_values)(ol_allocation *allocation);

// For public calls. A mode that is none of the four would slip past the check for read-only memory.
static inline OL_CHECKED ol_status ol_gate_check(const ol_allocation *allocation,
                                                 ol_access_mode mode) {
  if (OL_UNLIKELY(!allocation)) return ol_fail(OL_ERROR_VALUE, "there is no allocation, only NULL");
  if (OL_LIKELY((unsigned)mode <= OL_READ_UNTRUSTED)) return OL_OK;
  return ol_fail(OL_ERROR_VALUE, "%d is not an access mode", (int)mode);
}

// Runs that hook if a use in `mode` could change a saved value.
static inline OL_CHECKED ol_status ol_gate_protect(ol_allocation *allocation, ol_access_mode mode) {
  if (mode == OL_READ || !ol_allocation_has(allocation, OL_ALLOCATION_WATCHED)) return OL_OK;
  return ol_protect_saved_values(allocation);
}

// Refuses an array of claims, of any kind, that can't be read.
static inline ol_status ol_claims_check(const void *claims, size_t count) {
  if ((claims || !count) && count <= INT32_MAX) return OL_OK;
  return ol_fail(OL_ERROR_VALUE, "there can't be %zu claims at address %p", count, claims);
}

// Registers work that the queue's thread runs once the earlier work that it conflicts with is
// over. Waits first, if the backlog is large. On failure `job.destroy` is not called.
OL_CHECKED ol_status ol_work_enqueue(const ol_claim *claims, size_t count, ol_job job);

// ol_allocation_wait, without the wait for what other libraries have pending on a device.
OL_CHECKED ol_status ol_work_wait(ol_allocation *allocation, ol_access_mode mode);
