// Finding what really owns an array's memory, and keeping it from moving or freeing that memory.
#ifndef OL_PYBIND_NUMPY_ALLOCATOR_PINS_H
#define OL_PYBIND_NUMPY_ALLOCATOR_PINS_H

#include "pybind/numpy_allocator/weak_pin.h"

// Strong references, any of which may be NULL.
typedef struct ol_py_pins {
  PyObject *root;    // the owner under a view
  PyObject *weak;    // on an owning array, which makes its resize(refcheck=False) raise
  PyObject *holders; // a list of unusual objects on the way to the owner, and the pins on them
  Py_buffer buffer;  // on an mmap or a bytearray, which then can't close or grow; `obj` may be NULL
} ol_py_pins;

// How to see into objects that hold memory in C. The folders that define those objects set these.
extern struct ol_py_pin_hooks {
  // The allocation that `object` keeps alive, if it is a Variable or the base of an export; or
  // NULL.
  ol_allocation *(*exported_allocation)(PyObject *object);
  void (*look_inside_capsule)(PyObject *capsule, PyObject **array, ol_allocation **allocation);
} ol_py_pin_hooks;

int ol_py_pin_through_holders(PyArrayObject *array, ol_py_pins *pins, ol_allocation **exported);

// Fills `pins`, to be unpinned even after a failure. If onloan itself exported the memory, sets
// `exported` to the allocation, which `pins` keeps alive.
static inline int ol_py_pin(PyArrayObject *array, ol_py_pins *pins, ol_allocation **exported) {
  PyObject *root = (PyObject *)array;
  pins->root = pins->weak = pins->holders = pins->buffer.obj = NULL;
  if (!PyArray_CHKFLAGS(array, NPY_ARRAY_OWNDATA)) {
    root = PyArray_BASE(array);
    if (!root || !PyArray_CheckExact(root) ||
        !PyArray_CHKFLAGS((PyArrayObject *)root, NPY_ARRAY_OWNDATA))
      return ol_py_pin_through_holders(array, pins, exported);
    pins->root = ol_py_incref_shared(root); // `setflags` can make a view drop its base
  }
  pins->weak = ol_py_create_weak_pin(root);
  return pins->weak ? 0 : -1;
}

static inline void ol_py_unpin(ol_py_pins *pins) {
  if (pins->buffer.obj) PyBuffer_Release(&pins->buffer);
  ol_py_decref_shared(pins->holders);
  if (pins->weak) ol_py_release_weak_pin(pins->weak);
  ol_py_decref_shared(pins->root);
}

#endif
