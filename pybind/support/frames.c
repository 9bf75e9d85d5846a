// torch allocates with the GIL released, and perhaps under a lock that the GIL's holder is waiting
// for. So its frames are read as faulthandler reads them, without the GIL: only their own thread
// changes them, and they keep their code alive. That takes CPython's internal headers.
#define Py_BUILD_CORE_MODULE
#include "pybind/support/frames.h"

#include "pybind/support/cpython_compat.h"

#include "memory/os/fork.h"
#include "memory/os/wait.h"

#if OL_PY_USES_PRIVATE_API && !defined(Py_GIL_DISABLED)

#if PY_VERSION_HEX < 0x030E0000
#include <internal/pycore_frame.h>
#else
#include <internal/pycore_interpframe.h>
#endif
#if PY_VERSION_HEX < 0x030D0000
#define INNERMOST_FRAME(state) ((state)->cframe->current_frame)
#define CODE_OF(frame) ((frame)->f_code)
#else
#define INNERMOST_FRAME(state) ((state)->current_frame)
#define CODE_OF(frame) _PyFrame_GetCode(frame)
#endif

// Finalization frees the frames of daemon threads, so it first waits for those that are reading.
static _Atomic int readers;
static _Atomic bool is_closed;

static void walk(PyThreadState *state, ol_py_frame_visitor *visit, void *context) {
  for (_PyInterpreterFrame *frame = INNERMOST_FRAME(state); frame; frame = frame->previous) {
    if (_PyFrame_IsIncomplete(frame)) continue;
    const int offset = _PyInterpreterFrame_LASTI(frame) * (int)sizeof(_Py_CODEUNIT);
    if (!visit(CODE_OF(frame), offset, context)) return;
  }
}

void ol_py_visit_frames(bool is_attached, ol_py_frame_visitor *visit, void *context) {
  readers++;
  PyThreadState *state = is_attached ? ol_py_current_thread_state()
                         : is_closed ? NULL
                                     : PyGILState_GetThisThreadState();
  if (state) walk(state, visit, context);
  readers--;
}

static PyObject *close_at_exit(PyObject *Py_UNUSED(self), PyObject *Py_UNUSED(ignored)) {
  is_closed = true;
  for (int64_t start = 0; readers;) ol_back_off(&start);
  Py_RETURN_NONE;
}

static int setup(PyObject *Py_UNUSED(module)) {
  static PyMethodDef hook = {"close_onloan_frames", close_at_exit, METH_NOARGS};
  return ol_py_at_exit(&hook);
}

const ol_py_part ol_py_frames_part = {.setup = setup};

static void reset_in_child(void) { readers = 0; }

OL_AT_LOAD void register_fork_handler(void) {
  static ol_fork_handler handler = {.child = reset_in_child};
  ol_fork_register(OL_FORK_OBSERVER, &handler);
}

#else

void ol_py_visit_frames(bool is_attached, ol_py_frame_visitor *visit, void *context) {
  if (!is_attached) return;
  // Frame objects are made on demand, which before 3.12 can start the collector on the spot.
  const bool collects = PY_VERSION_HEX < 0x030C0000 && PyGC_Disable();
  PyObject *type = NULL, *value = NULL, *traceback = NULL;
  PyErr_Fetch(&type, &value, &traceback);
  for (PyFrameObject *frame = PyEval_GetFrame(); frame;) {
    PyCodeObject *code = PyFrame_GetCode(frame);
    frame = visit(code, PyFrame_GetLasti(frame), context) ? PyFrame_GetBack(frame) : NULL;
    Py_DECREF(code);
    Py_XDECREF(frame); // the stack keeps it alive
  }
  if (collects) PyGC_Enable();
  PyErr_Restore(type, value, traceback);
}

const ol_py_part ol_py_frames_part = {0};

#endif
