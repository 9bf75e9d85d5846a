// The thread pool that copies and operators share.
//
// Work is measured in bytes: those that it reads and writes, or for work that computes, as many as
// could be copied within the cache in the same time (about 50 a nanosecond).
#pragma once

#include "memory/util/compiler.h"

#include <onloan/execution.h>
#include <stdbool.h>

enum {
  OL_WORK_PER_THREAD = 256 << 10, // less doesn't repay passing it to another core
  OL_WORK_WITHOUT_GIL = 2 << 20,  // less isn't worth the risk of queueing for the GIL afterwards
};

// Does items `begin` to `end`, exclusive. It may run on any thread and without the GIL, so it uses
// no Python, and reports a failure through `context`: error messages stay on their thread.
typedef void ol_parallel_body(void *context, int64_t begin, int64_t end);

// The part of ol_parallel_for that is for large work.
void ol_parallel_run(int64_t count, int64_t work, ol_parallel_body *body, void *context);

// Covers items 0 to `count` with calls of `body`, and returns when all have. `work` is that of all
// items together. Small work is one plain call. Large work releases the GIL, so hold no lock.
//
// How the items are cut up varies from call to call: for a sum that doesn't, make each item a fixed
// block. Any thread may call, several at once, and so may a body. Each call gets the threads that
// are idle and never waits for one that isn't.
static inline void ol_parallel_for(int64_t count, int64_t work, ol_parallel_body *body,
                                   void *context) {
  if (OL_UNLIKELY(work >= 2 * (int64_t)OL_WORK_PER_THREAD))
    ol_parallel_run(count, work, body, context);
  else if (count > 0)
    body(context, 0, count);
}

// Undoes ol_set_num_threads.
void ol_reset_num_threads(void);

// The most threads that so much work would get now; at least 1.
int ol_parallel_width(int64_t work);

// `count * cost` without overflow.
static inline int64_t ol_work_of(int64_t count, int64_t cost) {
  int64_t work = 0;
  return __builtin_mul_overflow(count, cost, &work) ? INT64_MAX : work;
}
