// ol_tensor_from_python, which <onloan/python.h> declares.
#pragma once

#include "pybind/support/core.h"

// Raises ValueError unless an exception is set, so that the result of a call that has raised can be
// passed straight on. Returns NULL.
OL_COLD void *ol_py_refuse_null(const char *function);
