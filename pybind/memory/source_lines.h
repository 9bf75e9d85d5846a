// The lines of Python that an event is attributed to. Unless it says otherwise, a call works from
// any thread, with or without the GIL, runs no Python code, and leaves a pending exception alone.
#pragma once

#include "pybind/support/core.h"

// A copy of a file's or a function's name, which lives for ever.
typedef struct ol_py_source_name ol_py_source_name;

typedef struct ol_py_line {
  ol_py_source_name *file, *function; // NULL if there is no such line
  int number;
} ol_py_line;

typedef struct ol_py_lines {
  // The innermost outside the installed libraries. Failing that, the innermost that isn't hidden,
  // as onloan's and NumPy's are, or else the innermost of all.
  ol_py_line user;
  // The innermost that isn't hidden, if that is another.
  ol_py_line library;
} ol_py_lines;

ol_py_lines ol_py_find_lines(void);

// How many frames of the import system are on the calling thread's stack.
int ol_py_import_depth(void);

// A new reference to a str, or to None for NULL. Needs an attached thread, and may fail.
PyObject *ol_py_source_name_object(ol_py_source_name *name);

// The arguments for "NiN" in Py_BuildValue: the file, the number and the function.
#define OL_PY_LINE_FIELDS(line)                                                                    \
  ol_py_source_name_object((line).file), (line).number, ol_py_source_name_object((line).function)
