// Checks of onloan's own invariants, in builds without NDEBUG. A caller's mistake gets a status.
#pragma once

#include <assert.h>
#include <pthread.h>

// Catches a caller that forgot the lock, unless another thread happens to hold it.
#ifdef NDEBUG
#define OL_ASSERT_LOCKED(mutex) ((void)(mutex))
#else
#define OL_ASSERT_LOCKED(mutex) assert(pthread_mutex_trylock(mutex) != 0 && "the lock is held")
#endif
