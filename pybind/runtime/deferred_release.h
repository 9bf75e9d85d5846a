// Releases that a thread without the GIL has left for one that has it.
#ifndef OL_PYBIND_RUNTIME_DEFERRED_RELEASE_H
#define OL_PYBIND_RUNTIME_DEFERRED_RELEASE_H

#include "pybind/support/core.h"

#include "memory/core/borrow.h"

// Those that are queued or running.
extern _Atomic size_t ol_py_handovers;

static inline bool ol_py_has_handovers(void) { return ol_load_acquire(&ol_py_handovers) != 0; }

// Any thread, at any time. Never waits for the GIL.
void ol_py_hand_over(ol_loan *loan);

// Ends the loans that are queued now.
void ol_py_drain_handovers(void);

// Also waits for those that other threads have begun to end.
int ol_py_complete_handovers(void);

#endif
