#include "pybind/runtime/hooks.h"

#include "pybind/runtime/deferred_release.h"

static PyInterpreterState *main_interpreter;

// PyGILState_Check won't do: it says yes everywhere once a sub-interpreter has existed.
bool ol_py_is_attached(void) {
#if PY_VERSION_HEX >= 0x030D0000
  const PyThreadState *state = PyThreadState_GetUnchecked();
#else
  const PyThreadState *state = _PyThreadState_UncheckedGet();
#endif
  if (!state) return false;
#if PY_VERSION_HEX < 0x030C0000
  // Here that is the state of whichever thread holds the GIL.
  if (state != PyGILState_GetThisThreadState()) return false;
#endif
  return state->interp == main_interpreter;
}

void ol_py_end_loan(ol_loan *loan) {
  if (OL_LIKELY(!PyErr_Occurred())) {
    ol_loan_end(loan);
    return;
  }
  PyObject *type = NULL, *value = NULL, *traceback = NULL;
  PyErr_Fetch(&type, &value, &traceback);
  ol_loan_end(loan);
  PyErr_Restore(type, value, traceback);
}

static void drain(void) {
  if (ol_py_has_handovers() && ol_py_is_attached()) ol_py_drain_handovers();
}

static void *enter_wait(void) { return ol_py_is_attached() ? PyEval_SaveThread() : NULL; }

static void leave_wait(void *token) {
  if (token) PyEval_RestoreThread(token);
}

static bool is_interrupted(void) { return PyErr_CheckSignals() < 0; }

static int install_host(PyObject *Py_UNUSED(module)) {
  main_interpreter = PyInterpreterState_Main();
  ol_the_host.is_attached = ol_py_is_attached;
  ol_the_host.end_loan = ol_py_end_loan;
  ol_the_host.hand_over = ol_py_hand_over;
  ol_the_host.drain = drain;
  ol_the_host.enter_wait = enter_wait;
  ol_the_host.leave_wait = leave_wait;
  ol_the_host.is_interrupted = is_interrupted;
  return 0;
}

OL_AT_LOAD void register_host(void) {
  static ol_py_part part = {.setup = install_host};
  ol_py_register(&part);
}
