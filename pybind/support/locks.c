#include "pybind/support/locks.h"

#include "memory/os/fork.h"

#ifdef Py_GIL_DISABLED
static struct {
  _Alignas(64) PyMutex mutex;
} locks[OL_PY_STATE_COUNT];

void ol_py_lock(ol_py_state state) { PyMutex_Lock(&locks[state].mutex); }
void ol_py_unlock(ol_py_state state) { PyMutex_Unlock(&locks[state].mutex); }

// os.fork stops the other threads where they wait, and a waiter may just have been given a lock.
static void reset_in_child(void) { memset(locks, 0, sizeof locks); }

OL_AT_LOAD void register_fork_handler(void) {
  static ol_fork_handler handler = {.child = reset_in_child};
  ol_fork_register(OL_FORK_RUNTIME, &handler);
}
#endif
