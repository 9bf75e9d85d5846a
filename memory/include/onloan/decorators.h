// Allocators that stack on any other. The caller owns what a `create` gives, ends it with
// ol_allocator_destroy, and keeps `beneath` alive until then. All calls work from any thread.
#ifndef ONLOAN_DECORATORS_H
#define ONLOAN_DECORATORS_H

#include <onloan/allocator.h>

OL_EXTERN_C_BEGIN

#define OL_NO_LIMIT SIZE_MAX

// What a decorator may do with the memory of the allocator beneath it.
typedef enum ol_memory_kind {
  OL_MEMORY_HOST,     // read and write it
  OL_MEMORY_PAGEABLE, // also discard and protect single pages: it is private and anonymous
  OL_MEMORY_DEVICE,   // nothing but ol_allocator_zero
} ol_memory_kind;

// All zeros gives the defaults.
typedef struct ol_pool_options {
  ol_memory_kind memory;
  size_t alignment; // of every block: a power of two up to 4096; at least 64 is used
  // Free bytes kept, on top of as many as are in use. 0 means 512 MiB, and more for a loop that
  // keeps coming back for more.
  size_t cache_size;
  // Called with each change in the bytes that it holds. Must not use the pool. May be NULL.
  void (*on_reserve)(void *context, int64_t change);
  void *context;
} ol_pool_options;

// Reuses freed blocks. `options` may be NULL.
OL_CHECKED ol_status ol_pool_create(ol_allocator *beneath, const ol_pool_options *options,
                                    ol_allocator **pool);

// Counts the bytes that are requested and not yet freed.
OL_CHECKED ol_status ol_statistics_create(ol_allocator *beneath, ol_allocator **statistics);

// Exact when no other thread is using `statistics`.
OL_CHECKED ol_status ol_statistics_read(ol_allocator *statistics, size_t *in_use, size_t *peak);

// Keeps the bytes in use within `bytes`. Before any request fails, it lets queued copies finish,
// ends the pending releases that need no wait for the GIL, trims `beneath`, and tries once more.
OL_CHECKED ol_status ol_limit_create(ol_allocator *beneath, size_t bytes, ol_allocator **limit);

// Blocks that are already out stay valid, even above the new limit.
OL_CHECKED ol_status ol_limit_set(ol_allocator *limit, size_t bytes);

// All zeros gives the defaults.
typedef struct ol_guard_options {
  ol_memory_kind memory;  // pageable memory gets guard pages; device memory only the free checks
  size_t quarantine_size; // freed bytes held back from reuse; 0 means 64 MiB
  // Called for each fault, with no lock held. NULL prints the message and aborts.
  void (*report)(void *context, const char *message);
  void *context;
} ol_guard_options;

// The debug allocator: finds overruns, writes after free and bad frees. `options` may be NULL.
OL_CHECKED ol_status ol_guard_create(ol_allocator *beneath, const ol_guard_options *options,
                                     ol_allocator **guard);

// Fault injection. Passes every request on until it is armed.
OL_CHECKED ol_status ol_faults_create(ol_allocator *beneath, ol_allocator **faults);

// Fails `count` requests in a row, starting with the `nth` from now; 1 is the next one. A limit
// above it tries twice, so it takes a count of 2 to get an error through. A count of 0 disarms.
OL_CHECKED ol_status ol_faults_arm(ol_allocator *faults, uint64_t nth, uint64_t count);

// How many requests have been failed since it was last armed.
OL_CHECKED ol_status ol_faults_injected(ol_allocator *faults, uint64_t *count);

OL_EXTERN_C_END
#endif
