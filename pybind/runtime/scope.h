// Scopes: the context that they give the running thread or asyncio task, and their exits.
#pragma once

#include "pybind/support/core.h"

#include <onloan/context.h>

extern _Atomic size_t ol_py_live_scopes;

// Adds `callback(state, has_failed, is_own_context)` to the list that a scope's `_open` was given.
// Do it before starting what the callback ends. It runs in another context than the entry did if a
// generator's block ends there.
int ol_py_on_exit(PyObject *exits, PyMethodDef *callback, PyObject *state);

ol_context ol_py_scoped_context(void);

// Its tracer lives until Python code leaves the scope. Never fails.
static inline ol_context ol_py_context(void) {
  if (!ol_load_relaxed(&ol_py_live_scopes)) return (ol_context){.place = ol_cpu_place()};
  return ol_py_scoped_context();
}
