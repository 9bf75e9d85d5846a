// Allocations: counted handles on memory that onloan either owns or has borrowed.
// All calls work from any thread.
#ifndef ONLOAN_ALLOCATION_H
#define ONLOAN_ALLOCATION_H

#include <onloan/allocator.h>

OL_EXTERN_C_BEGIN

typedef struct ol_allocation ol_allocation;

typedef enum ol_access_mode {
  OL_READ,  // waits for pending writes
  OL_WRITE, // may read too; waits for pending reads and writes
  // Replaces every byte without reading any, which also clears the mark left by failed work.
  OL_OVERWRITE,
  // Reads on behalf of a consumer who may ignore the read-only flag, as DLPack allows.
  OL_READ_UNTRUSTED,
} ol_access_mode;

// A live use of memory. It holds a reference to the allocation.
typedef struct ol_access {
  void *data;
  ol_allocation *allocation;
  ol_access_mode mode;
} ol_access;

// The owner of foreign memory, and how to give the memory back.
typedef struct ol_lender {
  // Runs exactly once, with no onloan lock held, so it may call onloan. May be NULL.
  void (*release)(void *context);
  void *context;
  // Set this if `release` needs or takes the GIL. In a Python process it then runs under the GIL,
  // and the thread that drops the last reference never waits for it.
  bool hosted;
} ol_lender;

// Allocates from the place's chain. The caller owns one reference.
OL_CHECKED ol_status ol_allocation_create(ol_place place, const ol_request *request,
                                          ol_allocation **allocation);

// Borrows `size` bytes at `data`. The caller owns one reference. On failure the memory stays the
// caller's, and `lender->release` is not called.
OL_CHECKED ol_status ol_allocation_wrap(ol_place place, void *data, size_t size,
                                        const ol_lender *lender, ol_allocation **allocation);

// Adds a reference and returns its argument.
ol_allocation *ol_allocation_retain(ol_allocation *allocation);

// Drops a reference; the last one frees the memory or gives it back. Takes NULL.
void ol_allocation_release(ol_allocation *allocation);

ol_place ol_allocation_place(const ol_allocation *allocation);
size_t ol_allocation_size(const ol_allocation *allocation);
ol_allocator *ol_allocation_allocator(const ol_allocation *allocation);
bool ol_allocation_is_borrowed(const ol_allocation *allocation);

// The access gate: waits for the pending work that conflicts with `mode`, then gives the address.
OL_CHECKED ol_status ol_allocation_acquire(ol_allocation *allocation, ol_access_mode mode,
                                           ol_access *access);

// Ends an access, on any thread. `access->data` must not be used afterwards.
void ol_access_release(const ol_access *access);

OL_EXTERN_C_END
#endif
