// Variables on SharedPlace as handles.
#ifndef OL_PYBIND_MEMORY_SHARED_H
#define OL_PYBIND_MEMORY_SHARED_H

#include "pybind/support/core.h"

// Teaches multiprocessing to send handles. That imports it, so it waits for the first mention of
// SharedPlace. Cheap after the first call.
int ol_py_enable_handles(void);

#endif
