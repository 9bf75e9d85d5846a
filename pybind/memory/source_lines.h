// The line of Python that an event is attributed to. Calls work from any thread, run no Python
// code, and leave any pending exception alone.
#pragma once

#include "pybind/support/core.h"

// The strings live for ever, so that a thread without the GIL can drop a line.
typedef struct ol_py_line {
  PyObject *file, *function; // NULL in native code
  int number;
} ol_py_line;

// The innermost line outside onloan, NumPy and the like, or else the innermost of all.
ol_py_line ol_py_find_user_line(void);

// How many frames of the import system are on the calling thread's stack.
int ol_py_import_depth(void);

// The arguments for "OiO" in Py_BuildValue: the file, the number and the function.
#define OL_PY_LINE_FIELDS(line)                                                                    \
  (line).file ? (line).file : Py_None, (line).number, (line).file ? (line).function : Py_None
