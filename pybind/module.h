// The module's entry point, which programs that embed Python name in their table of built-ins.
#ifndef OL_PYBIND_MODULE_H
#define OL_PYBIND_MODULE_H

#include "pybind/support/core.h"

PyMODINIT_FUNC PyInit__core(void);

#endif
