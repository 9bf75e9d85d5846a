// Dead objects of one type, kept for reuse under the GIL.
#ifndef OL_PYBIND_SUPPORT_FREE_LIST_H
#define OL_PYBIND_SUPPORT_FREE_LIST_H

#include "pybind/support/core.h"

// The free-threaded allocator is per-thread already, and reuse would blind AddressSanitizer.
#if defined(Py_GIL_DISABLED) || OL_ASAN
enum { OL_PY_HAS_FREE_LISTS = 0 };
#else
enum { OL_PY_HAS_FREE_LISTS = 1 };
#endif

typedef struct ol_py_free_list {
  size_t count;
  PyObject *objects[128];
} ol_py_free_list;

// A new reference with its fields undefined, or NULL with no exception if the list is empty.
static inline void *ol_py_free_list_pop(ol_py_free_list *free_list, PyTypeObject *type) {
  if (!OL_PY_HAS_FREE_LISTS || !free_list->count) return NULL;
  return PyObject_Init(free_list->objects[--free_list->count], type);
}

// The end of tp_dealloc for a heap type.
static inline void ol_py_free_list_push(ol_py_free_list *free_list, PyObject *object) {
  PyTypeObject *type = Py_TYPE(object);
  if (OL_PY_HAS_FREE_LISTS && free_list->count < OL_COUNT_OF(free_list->objects))
    free_list->objects[free_list->count++] = object;
  else
    type->tp_free(object);
  Py_DECREF(type);
}

#endif
