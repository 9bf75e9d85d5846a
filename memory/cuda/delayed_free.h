// The decorator that keeps a freed block of CUDAPlace or CUDAPinnedPlace from reuse until the
// streams that may use it have finished the work that they had by then. A free never calls the
// driver, so it is safe in a driver's callback: later allocations do that. Any thread.
#pragma once

#include <onloan/allocator.h>
#include <stdint.h>

// The place's one such decorator, which lives for ever, on top of `pool`.
ol_allocator *ol_delayed_free_of(ol_place place, ol_allocator *pool);

// ol_free for a block that only `streams` may be using, which may be none. To this decorator
// beneath `allocator`, a plain ol_free means OL_UNKNOWN_STREAM.
void ol_free_after(ol_allocator *allocator, const ol_block *block, uint64_t streams);
