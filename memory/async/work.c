// Orders pending work by the bytes that it claims.
//
// Take a queued copy from A to B, and then one from B to C. The first claims A to read and B to
// write, finds nothing in its way, and goes to the queue. The second's read of B overlaps that
// write, so it joins the first's dependents. When the first ends, its claims leave the two interval
// trees, and each dependent looks again: it waits on another blocker, or goes to the queue. Had the
// first failed, B would carry its message, and the second would fail with that and mark C in turn.
#include "memory/async/work.h"

#include "memory/async/queue.h"
#include "memory/core/borrow.h"
#include "memory/os/fork.h"

#include <string.h>

pthread_mutex_t ol_work_lock = PTHREAD_MUTEX_INITIALIZER;
uint64_t ol_next_sequence;
_Atomic size_t ol_all_claims, ol_borrowed_claims;
ol_status (*ol_protect_saved_values)(ol_allocation *allocation);

static pthread_cond_t progress = PTHREAD_COND_INITIALIZER;
static ol_work *oldest, *newest;
static ol_interval *read_claims, *write_claims; // of the work that is not finished

static const char orphan_failure[] = "it was pending in the parent when this process was forked";

static bool writes(ol_access_mode mode) { return mode == OL_WRITE || mode == OL_OVERWRITE; }

static bool is_borrowed(const ol_allocation *allocation) {
  return ol_allocation_has(allocation, OL_ALLOCATION_BORROWED);
}

static ol_interval **index_for(ol_access_mode mode) {
  return writes(mode) ? &write_claims : &read_claims;
}

// An empty block overlaps nothing, so its handle stands in for it.
static ol_interval bytes_of(const ol_allocation *allocation, uint64_t sequence) {
  const ol_block *block = &allocation->block;
  const uintptr_t start = block->size ? (uintptr_t)block->data : (uintptr_t)allocation;
  return (ol_interval){start, start + (block->size ? block->size : 1), sequence};
}

static ol_work *newer(ol_work *work, const ol_interval *claim) {
  return claim && (!work || claim->sequence > work->sequence) ? ((const ol_held_claim *)claim)->work
                                                              : work;
}

// Earlier work that a use of `bytes` must wait for, or `known` if that is newer. The newest is the
// likeliest to be the last to finish.
static ol_work *find_blocker(const ol_interval *bytes, ol_access_mode mode, ol_work *known) {
  known = newer(known, ol_intervals_find(write_claims, bytes));
  return writes(mode) ? newer(known, ol_intervals_find(read_claims, bytes)) : known;
}

// Makes `work` wait for earlier work that it conflicts with, or lets it start.
static void schedule(ol_work *work) {
  OL_ASSERT_LOCKED(&ol_work_lock);
  assert(!work->finished);
  ol_work *blocker = NULL;
  for (size_t i = 0; i < work->count; i++)
    blocker = find_blocker(&work->claims[i].bytes, work->claims[i].mode, blocker);
  work->link = blocker ? &blocker->dependents : NULL;
  if (blocker) {
    work->next = blocker->dependents;
    if (work->next) work->next->link = &work->next;
    blocker->dependents = work;
  } else if (work->job.run) {
    ol_queue_push(work);
  } else if (work->awaited) {
    pthread_cond_broadcast(&progress);
  }
}

static void count_claim(ol_allocation *allocation, int change) {
  assert(change > 0 || (allocation->claims && ol_all_claims));
  if (is_borrowed(allocation)) ol_borrowed_claims += (size_t)change;
  ol_all_claims += (size_t)change;
  allocation->claims += (uint32_t)change; // last, since it may be all that keeps the handle alive
}

static size_t size_of_work(size_t count) { return sizeof(ol_work) + count * sizeof(ol_held_claim); }

static void link_work(ol_work *work, const ol_claim *claims) {
  OL_ASSERT_LOCKED(&ol_work_lock);
  work->sequence = ol_next_sequence++;
  for (size_t i = 0; i < work->count; i++) {
    const ol_claim claim = claims[i];
    work->claims[i] = (ol_held_claim){bytes_of(claim.allocation, work->sequence), work,
                                      claim.allocation, claim.mode, claim.offset};
    ol_intervals_add(index_for(claim.mode), &work->claims[i].bytes);
    count_claim(ol_allocation_retain(claim.allocation), 1);
  }
  work->earlier = newest;
  *(newest ? &newest->later : &oldest) = work;
  newest = work;
  schedule(work);
}

static ol_status check_claim(const ol_claim *claim, size_t index) {
  if (ol_gate_check(claim->allocation, claim->mode) != OL_OK)
    return ol_fail(OL_ERROR_VALUE, "claim %zu: %s", index, ol_last_error());
  if (claim->offset > claim->allocation->block.size)
    return ol_fail(OL_ERROR_VALUE, "claim %zu: offset %zu is outside the %zu bytes allocated",
                   index, claim->offset, claim->allocation->block.size);
  return OL_OK;
}

static ol_status register_work(const ol_claim *claims, size_t count, ol_job job, ol_work **out) {
  OL_TRY(ol_claims_check(claims, count));
  for (size_t i = 0; i < count; i++) {
    OL_TRY(check_claim(&claims[i], i));
    OL_TRY(ol_gate_protect(claims[i].allocation, claims[i].mode));
  }
  ol_work *work = ol_object_allocate(size_of_work(count));
  if (!work) return OL_ERROR_MEMORY;
  *work = (ol_work){.job = job, .count = count};

  pthread_mutex_lock(&ol_work_lock);
  const ol_status status = job.run ? ol_queue_expect_job(job.bytes) : OL_OK;
  if (status == OL_OK) link_work(work, claims);
  pthread_mutex_unlock(&ol_work_lock);
  if (status == OL_OK)
    *out = work;
  else
    ol_object_free(work, size_of_work(count));
  return status;
}

ol_status ol_work_create(const ol_claim *claims, size_t count, ol_work **work) {
  return register_work(claims, count, (ol_job){0}, work);
}

ol_status ol_work_enqueue(const ol_claim *claims, size_t count, ol_job job) {
  OL_TRY(ol_queue_await_room());
  ol_work *work = NULL;
  return register_work(claims, count, job, &work);
}

// Fails if failed work left the claimed memory unwritten, unless the claim replaces all of it.
static ol_status check_failure(ol_allocation *allocation, ol_access_mode mode) {
  if (!ol_allocation_has(allocation, OL_ALLOCATION_FAILED)) return OL_OK;
  if (mode == OL_OVERWRITE) {
    allocation->flags &= ~(uint32_t)OL_ALLOCATION_FAILED;
    return OL_OK;
  }
  pthread_mutex_lock(&ol_work_lock);
  ol_set_error("the work that was to write this memory failed: %s",
               allocation->failure ? allocation->failure : "out of memory");
  pthread_mutex_unlock(&ol_work_lock);
  return OL_ERROR_RUNTIME;
}

static void mark_failure(const ol_work *work, const char *failure) {
  for (size_t i = 0; i < work->count; i++) {
    if (!writes(work->claims[i].mode)) continue;
    ol_allocation *allocation = work->claims[i].allocation;
    free(allocation->failure);
    allocation->failure = strdup(failure);
    allocation->flags |= OL_ALLOCATION_FAILED;
  }
}

static bool is_unblocked(void *context) {
  ol_work *work = context;
  work->awaited = work->awaited || work->link;
  return !work->link;
}

ol_status ol_work_begin(ol_work *work) {
  if (!work) return ol_fail(OL_ERROR_VALUE, "there is no work to begin, only NULL");
  OL_TRY(ol_wait_until(&progress, &ol_work_lock, is_unblocked, work));
  if (work->orphaned) return ol_fail(OL_ERROR_RUNTIME, "the work failed: %s", orphan_failure);
  // Kernels of other libraries are pending work too, and make no claims.
  for (size_t i = 0; i < work->count; i++)
    OL_TRY(ol_device_wait_for(work->claims[i].allocation, true));
  // Overwriting clears a mark, so it comes once nothing can stop the work any more.
  for (size_t i = 0; i < work->count; i++)
    if (work->claims[i].mode != OL_OVERWRITE)
      OL_TRY(check_failure(work->claims[i].allocation, work->claims[i].mode));
  for (size_t i = 0; i < work->count; i++)
    if (work->claims[i].mode == OL_OVERWRITE)
      OL_TRY(check_failure(work->claims[i].allocation, work->claims[i].mode));
  return OL_OK;
}

void *ol_work_data(const ol_work *work, size_t index) {
  if (index >= work->count) return NULL;
  const ol_held_claim *claim = &work->claims[index];
  return (void *)((uintptr_t)claim->allocation->block.data + claim->offset);
}

static ol_status report_failure(void *text) {
  return ol_fail(OL_ERROR_RUNTIME, "%s", (const char *)text);
}

// Work that fails before its turn must not spoil earlier readers, nor be forgotten by earlier
// writers, so it stays in line as a job that fails. Returns false if that can't be arranged.
static bool fail_in_turn(ol_work *work, const char *failure) {
  char *text = strdup(failure);
  if (text && ol_queue_expect_job(0) == OL_OK) {
    work->job = (ol_job){report_failure, free, text};
    return true;
  }
  free(text);
  return false;
}

// Work that is finished before its turn leaves the list that it waits on.
static void leave_blocker(ol_work *work) {
  assert(*work->link == work);
  *work->link = work->next;
  if (work->next) work->next->link = work->link;
}

static void unblock_dependents(ol_work *work) {
  ol_work *in_order = NULL;
  while (work->dependents) {
    ol_work *dependent = work->dependents;
    work->dependents = dependent->next;
    dependent->next = in_order;
    in_order = dependent;
  }
  while (in_order) {
    ol_work *dependent = in_order;
    in_order = dependent->next;
    schedule(dependent);
  }
}

// Whoever waited must find the references gone and releases that need the GIL deferred, so all that
// happens before the claims end. Moves the allocations that are left without a reference to the
// front of `claims`, and returns their number: destroying them may run foreign code, so it waits
// for the unlock.
static size_t end_claims(ol_work *work) {
  OL_ASSERT_LOCKED(&ol_work_lock);
  for (size_t i = 0; i < work->count; i++)
    ol_intervals_remove(index_for(work->claims[i].mode), &work->claims[i].bytes);
  size_t unreferenced = 0;
  for (size_t i = 0; i < work->count; i++) {
    const ol_held_claim claim = work->claims[i];
    if (atomic_fetch_sub(&claim.allocation->counts, OL_ONE_REFERENCE) != OL_ONE_REFERENCE) continue;
    work->claims[i] = work->claims[unreferenced];
    work->claims[unreferenced++] = claim;
    ol_borrow *borrow = claim.allocation->block.token;
    if (is_borrowed(claim.allocation) && borrow->needs_gil) {
      ol_hooks.defer_release(borrow);
      claim.allocation->allocator = NULL;
    }
  }
  for (size_t i = 0; i < work->count; i++) count_claim(work->claims[i].allocation, -1);
  return unreferenced;
}

static void destroy_unreferenced(const ol_work *work, size_t count) {
  for (size_t i = 0; i < count; i++) {
    ol_allocation *allocation = work->claims[i].allocation;
    // An owner's release may wait for anything, the jobs behind this one included.
    if (allocation->allocator && is_borrowed(allocation)) ol_queue_replace_thread();
    ol_allocation_destroy(allocation);
  }
}

void ol_work_finish(ol_work *work, const char *failure) {
  if (!work) return;
  if (work->orphaned) {
    for (size_t i = 0; i < work->count; i++) ol_allocation_release(work->claims[i].allocation);
    ol_object_free(work, size_of_work(work->count));
    return;
  }
  pthread_mutex_lock(&ol_work_lock);
  if (failure && work->link && fail_in_turn(work, failure)) {
    pthread_mutex_unlock(&ol_work_lock);
    return;
  }
  if (failure) mark_failure(work, failure);
  if (work->link) leave_blocker(work);
  work->finished = true;
  const size_t unreferenced = end_claims(work);
  unblock_dependents(work);
  if (work->awaited) pthread_cond_broadcast(&progress);
  pthread_mutex_unlock(&ol_work_lock);

  destroy_unreferenced(work, unreferenced);

  pthread_mutex_lock(&ol_work_lock);
  if (!work->orphaned) {
    *(work->earlier ? &work->earlier->later : &oldest) = work->later;
    *(work->later ? &work->later->earlier : &newest) = work->earlier;
  }
  if (work->awaited) pthread_cond_broadcast(&progress);
  pthread_mutex_unlock(&ol_work_lock);
  ol_object_free(work, size_of_work(work->count));
  if (unreferenced) ol_hooks.drain();
}

// A wait covers the work that was pending when it began, so that busy threads can't starve it.
static uint64_t fix_horizon(uint64_t *horizon) {
  if (*horizon > ol_next_sequence) *horizon = ol_next_sequence;
  return *horizon;
}

typedef struct waiter {
  const ol_allocation *allocation;
  ol_access_mode mode;
  uint64_t horizon;
} waiter;

static bool claim_is_free(void *context) {
  waiter *self = context;
  const ol_interval bytes = bytes_of(self->allocation, fix_horizon(&self->horizon));
  ol_work *blocker = find_blocker(&bytes, self->mode, NULL);
  if (blocker) blocker->awaited = true;
  return !blocker;
}

ol_status ol_work_wait(ol_allocation *allocation, ol_access_mode mode) {
  waiter self = {allocation, mode, UINT64_MAX};
  if (ol_work_may_touch(allocation)) {
    OL_TRY(ol_wait_until(&progress, &ol_work_lock, claim_is_free, &self));
    ol_hooks.drain();
  }
  return check_failure(allocation, mode);
}

ol_status ol_allocation_wait(ol_allocation *allocation, ol_access_mode mode) {
  OL_TRY(ol_gate_check(allocation, mode));
  // First, so that Ctrl-C here leaves the mark of a failure that was to be overwritten.
  OL_TRY(ol_device_wait_for(allocation, false));
  return ol_work_wait(allocation, mode);
}

static bool all_work_is_over(void *context) {
  const uint64_t horizon = fix_horizon(context);
  ol_work *work = newest;
  while (work && work->sequence >= horizon) work = work->earlier;
  // An owner's release may be the very thing that finished work is still doing.
  while (work && work->finished && ol_inside_release()) work = work->earlier;
  if (work) work->awaited = true;
  return !work;
}

ol_status ol_synchronize(void) {
  uint64_t horizon = UINT64_MAX;
  OL_TRY(ol_wait_until(&progress, &ol_work_lock, all_work_is_over, &horizon));
  ol_hooks.drain();
  return OL_OK;
}

// The threads that would have finished the work are gone. Its references stay, because dropping
// them could run foreign code in the middle of fork.
static void orphan_all_work(void) {
  for (ol_work *work = oldest; work; work = work->later) {
    work->orphaned = true;
    work->link = NULL;
    if (work->finished) continue;
    mark_failure(work, orphan_failure);
    for (size_t i = 0; i < work->count; i++) count_claim(work->claims[i].allocation, -1);
  }
  oldest = newest = NULL;
  read_claims = write_claims = NULL;
  pthread_cond_init(&progress, NULL);
}

OL_AT_LOAD void register_fork_handler(void) {
  static ol_fork_handler handler = {.mutex = &ol_work_lock, .child = orphan_all_work};
  ol_fork_register(OL_FORK_WORK, &handler);
}
