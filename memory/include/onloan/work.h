// Pending work: reads and writes that have been registered and haven't finished. Work is ordered by
// when it was created, and by memory, so two borrows of one buffer wait for each other.
// All calls work from any thread; a wait releases the GIL, and Ctrl-C interrupts it.
#ifndef ONLOAN_WORK_H
#define ONLOAN_WORK_H

#include <onloan/allocation.h>

OL_EXTERN_C_BEGIN

typedef struct ol_work ol_work;

typedef struct ol_claim {
  ol_allocation *allocation;
  ol_access_mode mode;
  size_t offset; // where ol_work_data points; the claim covers the whole allocation regardless
} ol_claim;

// Registers work that the caller will do, and returns at once. It retains the allocations, and
// every later use that conflicts with a claim waits for ol_work_finish. Inside the work, reach the
// memory through ol_work_data: the access gate would wait for the work itself.
OL_CHECKED ol_status ol_work_create(const ol_claim *claims, size_t count, ol_work **work);

// Waits for the earlier work that conflicts with this one. Call it before touching the memory.
// Fails if an input was left unwritten by failed work, or in a child forked after ol_work_create.
OL_CHECKED ol_status ol_work_begin(ol_work *work);

// The memory of claim `index`, or NULL if there is no such claim. Valid until ol_work_finish.
void *ol_work_data(const ol_work *work, size_t index);

// Ends the work and frees the handle. `failure` is NULL on success. Otherwise every later use of
// what the work was to write fails with that text, until all of it is overwritten.
// Never waits, even for work that has not begun. Takes NULL.
void ol_work_finish(ol_work *work, const char *failure);

// Waits for the pending work that conflicts with `mode`.
OL_CHECKED ol_status ol_allocation_wait(ol_allocation *allocation, ol_access_mode mode);

// Waits for all the work that is pending now.
OL_CHECKED ol_status ol_synchronize(void);

OL_EXTERN_C_END
#endif
