#include "pybind/numpy_allocator/freeze.h"

#include "pybind/support/locks.h"

#include "memory/util/address_map.h"

struct ol_py_freeze {
  PyObject *weak;
  const void *address; // of the array, which may be gone
  size_t count;
};

// Keyed by each array's one plain weak reference, whose address stays unique while a freeze holds
// it. The array's own address could pass to another array.
static ol_address_map freezes;

static ol_py_freeze *insert(PyObject *weak, const PyArrayObject *array) {
  ol_py_freeze *freeze = malloc(sizeof *freeze);
  if (!freeze || !ol_address_map_add(&freezes, weak, freeze)) {
    free(freeze);
    return NULL;
  }
  *freeze = (ol_py_freeze){Py_NewRef(weak), array, 0};
  return freeze;
}

int ol_py_freeze_array(PyArrayObject *array, ol_py_freeze **freeze) {
  PyObject *weak = PyWeakref_NewRef((PyObject *)array, NULL);
  if (!weak) return -1;
  ol_py_lock(OL_PY_FREEZES);
  *freeze = ol_address_map_find(&freezes, weak);
  const bool is_new = !*freeze && PyArray_ISWRITEABLE(array);
  if (is_new) *freeze = insert(weak, array);
  if (*freeze) {
    (*freeze)->count++;
    PyArray_CLEARFLAGS(array, NPY_ARRAY_WRITEABLE);
  }
  ol_py_unlock(OL_PY_FREEZES);
  Py_DECREF(weak);
  if (*freeze || !is_new) return 0;
  PyErr_NoMemory();
  return -1;
}

void ol_py_thaw(ol_py_freeze *freeze, PyObject *held) {
  PyObject *array = held == freeze->address ? Py_NewRef(held) : ol_py_dereference(freeze->weak);
  ol_py_lock(OL_PY_FREEZES);
  const bool last = --freeze->count == 0;
  // In C, since Python can't make every array writable again.
  if (last && array) PyArray_ENABLEFLAGS((PyArrayObject *)array, NPY_ARRAY_WRITEABLE);
  if (last) ol_address_map_remove(&freezes, freeze->weak);
  ol_py_unlock(OL_PY_FREEZES);
  if (last) {
    Py_DECREF(freeze->weak);
    free(freeze);
  }
  Py_XDECREF(array);
}

int ol_py_was_writable(PyArrayObject *array) {
  ol_py_lock(OL_PY_FREEZES);
  const bool any_frozen = freezes.count != 0;
  bool writable = PyArray_ISWRITEABLE(array); // again, in case another thread has just thawed it
  ol_py_unlock(OL_PY_FREEZES);
  if (writable || !any_frozen) return writable;
  PyObject *weak = PyWeakref_NewRef((PyObject *)array, NULL);
  if (!weak) return -1;
  ol_py_lock(OL_PY_FREEZES);
  writable = ol_address_map_find(&freezes, weak) || PyArray_ISWRITEABLE(array);
  ol_py_unlock(OL_PY_FREEZES);
  Py_DECREF(weak);
  return writable;
}
