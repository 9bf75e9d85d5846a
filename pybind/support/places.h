// The place classes. Each place is a single object.
#ifndef OL_PYBIND_SUPPORT_PLACES_H
#define OL_PYBIND_SUPPORT_PLACES_H

#include "pybind/support/core.h"

int ol_py_setup_places(PyObject *module);

// A new reference; `place` is valid.
PyObject *ol_py_place_object(ol_place place);

// Leaves `place` alone if `value` is NULL or None.
int ol_py_parse_place(PyObject *value, ol_place *place);

#endif
