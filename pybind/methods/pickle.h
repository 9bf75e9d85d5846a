// What pickles, copies and handles keep of a Variable besides its elements.
#pragma once

#include "pybind/support/core.h"

// The tuple (name, stop_gradient). Refuses a result that needs a gradient.
PyObject *ol_py_traits_of(PyObject *variable);

// ol_py_variable_steal of a new tensor, which then takes on `traits`.
PyObject *ol_py_variable_steal_with_traits(ol_tensor *tensor, PyObject *traits);
