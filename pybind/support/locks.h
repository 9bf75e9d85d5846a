// Locks on the bindings' static state, where there is no GIL to guard it. Run no Python code under
// one, and keep the state consistent wherever the thread may block.
#pragma once

#include "pybind/support/core.h"

typedef enum ol_py_state {
  OL_PY_CAPSULES,
  OL_PY_DEBUG_SCOPES,
  OL_PY_EXCHANGE_TABLES,
  OL_PY_TRACES,
  OL_PY_FREEZES,
  OL_PY_GC_PROXIES,
  OL_PY_NAMES,
  OL_PY_RESIZE_PINS,
  OL_PY_TORCH_ALLOCATOR,
  OL_PY_STATE_COUNT,
} ol_py_state;

#ifdef Py_GIL_DISABLED
void ol_py_lock(ol_py_state state);
void ol_py_unlock(ol_py_state state);
#else
static inline void ol_py_lock(ol_py_state state) { (void)state; }
static inline void ol_py_unlock(ol_py_state state) { (void)state; }
#endif
