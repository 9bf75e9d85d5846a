// The calling thread's stack of Python frames.
#pragma once

#include "pybind/support/core.h"

// Gets a frame's code, and the byte offset of its current instruction. Returns false to stop. It
// may have no GIL, so it must only read, and must not keep `code`.
typedef bool ol_py_frame_visitor(PyCodeObject *code, int offset, void *context);

// From the innermost outwards. Any thread, at any time. Runs no Python code, never waits for the
// GIL, and leaves any pending exception alone. Without the private API, or on a free-threaded
// CPython, a thread that isn't attached has no frames.
void ol_py_visit_frames(bool is_attached, ol_py_frame_visitor *visit, void *context);
