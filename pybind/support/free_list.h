// Dead objects of one type, kept for reuse under the GIL.
#pragma once

#include "pybind/support/core.h"

// The free-threaded allocator is per-thread already, and reuse would blind AddressSanitizer.
#if defined(Py_GIL_DISABLED) || OL_ASAN
enum { OL_PY_HAS_FREE_LISTS = 0 };
#else
enum { OL_PY_HAS_FREE_LISTS = 1 };
#endif

typedef struct ol_py_free_list {
  size_t count;
  freefunc free_object; // NULL until the list is registered
  struct ol_py_free_list *next;
  PyObject *objects[128];
} ol_py_free_list;

// Makes the list known to ol_py_clear_free_lists. The first pop does this.
void ol_py_register_free_list(ol_py_free_list *free_list, freefunc free_object);

// Frees the objects of every list. Each may be all that keeps one of CPython's arenas resident.
void ol_py_clear_free_lists(void);

// A new reference with its fields undefined, or NULL with no exception if the list is empty.
static inline void *ol_py_free_list_pop(ol_py_free_list *free_list, PyTypeObject *type) {
  if (!OL_PY_HAS_FREE_LISTS) return NULL;
  if (OL_LIKELY(free_list->count))
    return PyObject_Init(free_list->objects[--free_list->count], type);
  if (!free_list->free_object) ol_py_register_free_list(free_list, type->tp_free);
  return NULL;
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
