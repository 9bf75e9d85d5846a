#include "pybind/numpy_allocator/resize_guard.h"

#include "pybind/peers/ctypes.h"
#include "pybind/support/locks.h"

#include "memory/util/address_map.h"

struct ol_py_resize_guard {
  PyObject *owner;
  int *needs_free; // of a ctypes object; NULL for an ndarray
  size_t count;
};

static ol_address_map guards; // by owner

static PyObject **base_of(PyObject *array) { return &((PyArrayObject_fields *)array)->base; }

static ol_py_resize_guard *insert(PyObject *owner, int *needs_free) {
  ol_py_resize_guard *guard = malloc(sizeof *guard);
  if (!guard || !ol_address_map_add(&guards, owner, guard)) {
    free(guard);
    return NULL;
  }
  *guard = (ol_py_resize_guard){owner, needs_free, 0};
  if (needs_free) {
    *needs_free = 0;
    Py_INCREF(owner); // hidden from the collector, which would now clear it without freeing it
  } else if (!*base_of(owner)) {
    *base_of(owner) = Py_NewRef(Py_None);
  }
  return guard;
}

int ol_py_guard_resize(PyObject *object, ol_py_resize_guard **guard) {
  int *needs_free = PyArray_Check(object) ? NULL : ol_py_ctypes_owns_flag(object);
  *guard = NULL;
  if (!needs_free && !PyArray_Check(object)) return 0;
  ol_py_lock(OL_PY_RESIZE_GUARDS);
  *guard = ol_address_map_find(&guards, object);
  const bool is_new = !*guard && (!needs_free || *needs_free);
  if (is_new) *guard = insert(object, needs_free);
  if (*guard) (*guard)->count++;
  ol_py_unlock(OL_PY_RESIZE_GUARDS);
  if (*guard || !is_new) return 0;
  PyErr_NoMemory();
  return -1;
}

void ol_py_release_resize_guard(ol_py_resize_guard *guard) {
  ol_py_lock(OL_PY_RESIZE_GUARDS);
  const bool last = --guard->count == 0;
  if (last) {
    ol_address_map_remove(&guards, guard->owner);
    if (guard->needs_free)
      *guard->needs_free = 1;
    else if (*base_of(guard->owner) == Py_None)
      Py_CLEAR(*base_of(guard->owner));
  }
  ol_py_unlock(OL_PY_RESIZE_GUARDS);
  if (!last) return;
  if (guard->needs_free) Py_DECREF(guard->owner);
  free(guard);
}
