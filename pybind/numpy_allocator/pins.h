// Finding what really owns borrowed memory, and keeping it from moving or freeing that memory.
#pragma once

#include "pybind/numpy_allocator/resize_pin.h"
#include "pybind/numpy_allocator/weak_pin.h"
#include "pybind/peers/types.h"

// Strong references, any of which may be NULL.
typedef struct ol_py_pins {
  PyObject *root; // the owner under a view
  // On an owning array, which makes its resize(refcheck=False) raise. The collector must never be
  // shown it, since it clears the weak references that it finds in a cycle.
  PyObject *weak;
  PyObject *holders; // a list of unusual objects on the way to the owner, and the pins on them
  ol_py_resize_pin *resize;
  ol_allocation *exported; // if onloan itself exported the memory; the pins keep it alive
  bool are_missing;        // the owner may free the memory, so it must be copied now
  Py_buffer buffer; // on an mmap or a bytearray, which then can't close or grow; `obj` may be NULL
} ol_py_pins;

// How to see into objects that hold memory in C. The folders that define those objects set these.
extern struct ol_py_pin_hooks {
  // The allocation that `object` keeps alive, if it is a Variable or an export's base; or NULL.
  ol_allocation *(*exported_allocation)(PyObject *object);
  void (*look_inside_capsule)(PyObject *capsule, PyObject **array, ol_allocation **allocation);
} ol_py_pin_hooks;

static inline void ol_py_init_pins(ol_py_pins *pins) {
  pins->root = pins->weak = pins->holders = pins->buffer.obj = NULL;
  pins->resize = NULL;
  pins->exported = NULL;
  pins->are_missing = false;
}

static inline bool ol_py_is_plain_buffer(PyObject *value) {
  return ol_py_is(value, OL_PY_PLAIN_BUFFER);
}

// Each of these adds to `pins`, which are to be unpinned even after a failure.

// Pins the owner of `address`, to which `holder` leads.
int ol_py_search_for_owner(PyObject *holder, const void *address, ol_py_pins *pins);

int ol_py_pin_slowly(PyArrayObject *array, ol_py_pins *pins);

static inline int ol_py_pin(PyArrayObject *array, ol_py_pins *pins) {
  PyObject *root = (PyObject *)array;
  if (!PyArray_CHKFLAGS(array, NPY_ARRAY_OWNDATA)) root = PyArray_BASE(array);
  if (OL_UNLIKELY(!root || !PyArray_CheckExact(root) ||
                  !PyArray_CHKFLAGS((PyArrayObject *)root, NPY_ARRAY_OWNDATA)))
    return ol_py_pin_slowly(array, pins);
  // `setflags` can make a view drop its base.
  if (root != (PyObject *)array) pins->root = ol_py_incref_shared(root);
  pins->weak = ol_py_create_weak_pin(root);
  return pins->weak ? 0 : -1;
}

static inline void ol_py_unpin(ol_py_pins *pins) {
  if (pins->buffer.obj) PyBuffer_Release(&pins->buffer);
  if (OL_UNLIKELY(pins->resize)) ol_py_release_resize_pin(pins->resize);
  ol_py_decref_shared(pins->holders);
  if (pins->weak) ol_py_release_weak_pin(pins->weak);
  ol_py_decref_shared(pins->root);
}

// The last array in the chain of bases, which may be `array` itself.
static inline PyArrayObject *ol_py_root_array(PyArrayObject *array) {
  while (!PyArray_CHKFLAGS(array, NPY_ARRAY_OWNDATA) && PyArray_BASE(array) &&
         PyArray_Check(PyArray_BASE(array)))
    array = (PyArrayObject *)PyArray_BASE(array);
  return array;
}
