// Dead objects of one type, kept for reuse under the GIL.
#ifndef OL_PYBIND_SUPPORT_FREE_LIST_H
#define OL_PYBIND_SUPPORT_FREE_LIST_H

#include "pybind/support/core.h"

// The free-threaded allocator is per-thread already, and reuse would blind AddressSanitizer.
#if defined(Py_GIL_DISABLED) || OL_ASAN
enum { OL_PY_KEEPS_SPARES = 0 };
#else
enum { OL_PY_KEEPS_SPARES = 1 };
#endif

typedef struct ol_py_spares {
  size_t count;
  PyObject *objects[128];
} ol_py_spares;

// A new reference with its fields undefined, or NULL with no exception if there is no spare.
static inline void *ol_py_take_spare(ol_py_spares *spares, PyTypeObject *type) {
  if (!OL_PY_KEEPS_SPARES || !spares->count) return NULL;
  return PyObject_Init(spares->objects[--spares->count], type);
}

// The end of tp_dealloc for a heap type.
static inline void ol_py_free_or_spare(ol_py_spares *spares, PyObject *object) {
  PyTypeObject *type = Py_TYPE(object);
  if (OL_PY_KEEPS_SPARES && spares->count < OL_COUNT_OF(spares->objects))
    spares->objects[spares->count++] = object;
  else
    type->tp_free(object);
  Py_DECREF(type);
}

#endif
