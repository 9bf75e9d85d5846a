// The decorator that keeps a freed block from reuse until the device has finished all the work that
// it had by then, unless the block comes through ol_free_idle. A free never calls the device, so it
// is safe in a driver's callback: later allocations do that. Any thread.
#pragma once

#include <onloan/allocator.h>

// The one such decorator of a place that has a device, on top of `pool`. It lives for ever.
ol_allocator *ol_delayed_free_of(ol_place place, ol_allocator *pool);
