// The weak reference that makes an owning array's resize(refcheck=False) raise. Allocating one is a
// quarter of a borrow's cost, so they are reused on the CPythons whose layout is known.
#ifndef OL_PYBIND_NUMPY_ALLOCATOR_WEAK_PIN_H
#define OL_PYBIND_NUMPY_ALLOCATOR_WEAK_PIN_H

#include "pybind/support/free_list.h"

extern ol_py_free_list ol_py_free_pins;

enum { OL_PY_REUSES_PINS = OL_PY_HAS_FREE_LISTS && PY_VERSION_HEX < 0x030F0000 };

// The array's one plain weak reference, as PyWeakref_NewRef gives it.
static inline PyObject *ol_py_create_weak_pin(PyObject *array) {
  PyObject **list = &((PyArrayObject_fields *)array)->weakreflist;
  if (!OL_PY_REUSES_PINS || *list || !ol_py_free_pins.count) return PyWeakref_NewRef(array, NULL);
  // A cleared reference has no neighbours and no callback, so these three fields revive it.
  PyWeakReference *pin = (PyWeakReference *)ol_py_free_pins.objects[--ol_py_free_pins.count];
  pin->wr_object = array;
  pin->hash = -1;
  *list = (PyObject *)pin;
  return (PyObject *)pin;
}

static inline void ol_py_release_weak_pin(PyObject *pin) {
  if (OL_PY_REUSES_PINS && Py_REFCNT(pin) == 1 &&
      ol_py_free_pins.count < OL_COUNT_OF(ol_py_free_pins.objects)) {
    _PyWeakref_ClearRef((PyWeakReference *)pin);
    ol_py_free_pins.objects[ol_py_free_pins.count++] = pin;
  } else {
    Py_DECREF(pin);
  }
}

#endif
