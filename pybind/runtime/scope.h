// The context that `guard` and `no_grad` give the running thread or asyncio task.
#pragma once

#include "pybind/support/core.h"

#include <onloan/context.h>

extern _Atomic size_t ol_py_live_scopes;

ol_context ol_py_scoped_context(void);

// Its tracer lives until Python code leaves the scope. Never fails.
static inline ol_context ol_py_context(void) {
  if (!ol_load_relaxed(&ol_py_live_scopes)) return (ol_context){.place = ol_cpu_place()};
  return ol_py_scoped_context();
}
