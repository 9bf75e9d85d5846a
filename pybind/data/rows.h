// Values, end to end, as the rows that a gather reads. In Python they are a capsule and no
// Variable, since a map may be unaligned or byte-swapped.
#pragma once

#include "pybind/support/core.h"

#include "imperative/data/rows.h"

// The capsule's own reference.
ol_rows *ol_py_rows(PyObject *capsule);
