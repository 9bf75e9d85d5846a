// Releases that a thread without the GIL has left for one that has it.
#pragma once

#include "pybind/support/core.h"

#include "memory/core/borrow.h"

// Those that are queued or running.
extern _Atomic size_t ol_py_deferred_releases;

static inline bool ol_py_has_deferred_releases(void) {
  return ol_load_acquire(&ol_py_deferred_releases) != 0;
}

// Any thread, at any time. Never waits for the GIL.
void ol_py_defer_release(ol_borrow *borrow);

// Likewise has `function` called on an attached thread, unless the process exits first. Calls
// that come before it runs merge into one, so all callers must pass the same function.
void ol_py_defer_call(void (*function)(void));

// Ends the borrows that are queued now.
void ol_py_drain_deferred_releases(void);

// Also waits for those that other threads have begun to end.
int ol_py_complete_deferred_releases(void);
