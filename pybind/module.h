// The module's entry point, which programs that embed Python name in their table of built-ins.
#pragma once

#include "pybind/support/core.h"

PyMODINIT_FUNC PyInit__core(void);
