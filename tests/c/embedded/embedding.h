// An interpreter inside a test program, with this program's own copy of onloan imported.
#ifndef OL_TESTS_EMBEDDING_H
#define OL_TESTS_EMBEDDING_H

#include "pybind/support/core.h"

// Starts Python with `np` and `ol` in __main__, or ends the process. The caller then has the GIL.
void embedding_start(void);

// Runs statements in __main__. Prints the exception and returns false if one is raised.
bool embedding_run(const char *statements);

// An expression's value in __main__, as a new reference. Ends the process if it raises.
PyObject *embedding_evaluate(const char *expression);

// A reference to the tensor of the Variable that `expression` gives.
ol_tensor *embedding_tensor(const char *expression);

#endif
