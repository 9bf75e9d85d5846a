#include "pybind/runtime/hooks.h"

#include "pybind/runtime/deferred_release.h"
#include "pybind/support/cpython_compat.h"

static PyInterpreterState *main_interpreter;

// PyGILState_Check won't do: it says yes everywhere once a sub-interpreter has existed.
bool ol_py_is_attached(void) {
  const PyThreadState *state = ol_py_current_thread_state();
  if (!state) return false;
#if PY_VERSION_HEX < 0x030C0000
  // Here that is the state of whichever thread holds the GIL.
  if (state != PyGILState_GetThisThreadState()) return false;
#endif
  return state->interp == main_interpreter;
}

void ol_py_end_borrow(ol_borrow *borrow) {
  if (OL_LIKELY(!PyErr_Occurred())) {
    ol_borrow_end(borrow);
    return;
  }
  PyObject *type = NULL, *value = NULL, *traceback = NULL;
  PyErr_Fetch(&type, &value, &traceback);
  ol_borrow_end(borrow);
  PyErr_Restore(type, value, traceback);
}

bool ol_py_keeps_gil;

static bool may_run_python(void) { return ol_py_is_attached() && !ol_py_keeps_gil; }

static void drain(void) {
  if (ol_py_has_deferred_releases() && may_run_python()) ol_py_drain_deferred_releases();
}

static void *enter_wait(void) { return may_run_python() ? PyEval_SaveThread() : NULL; }

static void leave_wait(void *token) {
  if (token) PyEval_RestoreThread(token);
}

static bool is_interrupted(void) { return PyErr_CheckSignals() < 0; }

static int install_hooks(PyObject *Py_UNUSED(module)) {
  main_interpreter = PyInterpreterState_Main();
  ol_hooks.is_attached = ol_py_is_attached;
  ol_hooks.end_borrow = ol_py_end_borrow;
  ol_hooks.defer_release = ol_py_defer_release;
  ol_hooks.drain = drain;
  ol_hooks.enter_wait = enter_wait;
  ol_hooks.leave_wait = leave_wait;
  ol_hooks.is_interrupted = is_interrupted;
  return 0;
}

const ol_py_part ol_py_hooks_part = {.setup = install_hooks};
